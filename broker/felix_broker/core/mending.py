"""Changing a plan while it runs: editing a task that nobody holds, and sending a result back as a new task."""

import re
import sys
from collections.abc import Collection, Iterator
from typing import Annotated, Any

from pydantic import AfterValidator

from felix_broker.core import limits
from felix_broker.core.artifacts import text_fields, text_names
from felix_broker.core.commands import InlineText, Line, Meta, Name, Ref
from felix_broker.core.errors import Refused
from felix_broker.core.leases import require_grant
from felix_broker.core.lifecycle import find_task, move, set_dependencies, set_queue, starting_status
from felix_broker.core.names import check_name
from felix_broker.core.ordering import chain_between, cycle_refusal
from felix_broker.core.records import LogRecord, TaskRelinked, TaskUpdated
from felix_broker.core.rules import CARRIED, Answer, Decision, Turn, decides, folds, follows, present
from felix_broker.core.state import State, Task
from felix_broker.core.tasks import (
    AboutTask,
    Dependencies,
    Priority,
    TaskSpec,
    managed_task,
    new_id,
    not_started,
    posted_record,
    redo_advice,
    require_queues,
    require_room,
    require_taker,
)
from felix_broker.core.wording import listed

# `by` goes with the body, so that nobody can put words under another's name.
CARRIED["task_updated"] = ("by", *text_names("body"))

_IDS_NAMED = 100
_ANYBODY = "*"
_REDO_NUMBER = re.compile(r"-redo-([0-9]{1,9})$")
_WHAT_IS_ASKED = {"title", "body", "body_ref", "after", "queue"}
_WHERE_IT_WAITS = {"after", "queue", "priority", "assignee", "unassigned"}

Assignee = Annotated[str, AfterValidator(lambda name: _ANYBODY if name in ("", _ANYBODY) else check_name(name))]


class UpdateTask(AboutTask):
    title: Line | None = None
    body: InlineText | None = None
    body_ref: Ref | None = None
    after: Dependencies | None = None
    add_after: Dependencies = ()
    drop_after: Dependencies = ()
    priority: Priority | None = None
    queue: Name | None = None
    assignee: Assignee | None = None


class RedoTask(AboutTask):
    """The state holds no texts, so the client brings the new task's."""

    body: InlineText = ""
    body_ref: Ref | None = None
    meta: Meta | None = None
    check_only: bool = False


@decides("task.manage")
def task_update(turn: Turn, command: UpdateTask) -> Decision:
    state, task = turn.state, managed_task(turn, command.task)
    if task.status in ("claimed", "done"):
        advice = redo_advice(turn, task) if task.status == "done" else " Cancel it, update it, and then requeue it."
        message = f"Task {task.id!r} is {task.status} by {task.holder}, so it cannot be changed.{advice}"
        raise Refused("conflict", message, {"status": task.status})
    if not command.model_dump(exclude={"task"}, exclude_defaults=True):
        raise Refused("invalid", "Give at least one of title, body, after, priority, queue and assignee.")
    changes = _changes(state, task, command)
    queue, after = changes.get("queue", task.queue), changes.get("after", task.after)
    if changes.keys() & {"title", "body", "body_ref", "queue"}:
        # That is as good as posting a task, and takes the same grants.
        require_queues(turn, {queue})
        require_grant(turn, task.leases)
    assignee = None if "unassigned" in changes else changes.get("assignee", task.assignee)
    if assignee and changes.keys() & {"assignee", "queue"}:
        require_taker(state, assignee, queue)
    if "after" in changes and (chain := _chain(state, after, [task.id])):
        raise cycle_refusal([task.id, *chain])
    stays = task.status in ("dead", "cancelled") or not changes.keys() & _WHERE_IT_WAITS
    status: Any = task.status if stays else starting_status(state, after)
    updated: TaskUpdated = {"kind": "task_updated", "task": task.id, "status": status, **changes}
    return Decision([updated] if changes else [], {"task": task.id, "status": status, "after": [*after[:_IDS_NAMED]]})


def _changes(state: State, task: Task, command: UpdateTask) -> dict[Any, Any]:
    given = present(title=command.title, priority=command.priority, queue=command.queue, assignee=command.assignee)
    changes = {name: value for name, value in given.items() if value != (getattr(task, name) or _ANYBODY)}
    if changes.get("assignee") == _ANYBODY:
        changes["unassigned"] = bool(changes.pop("assignee"))
    if (after := _new_dependencies(state, task, command)) != task.after:
        changes["after"] = list(after)
    if command.body is not None or command.body_ref:
        changes |= text_fields(state, "body", command.body or "", command.body_ref)
    return changes


def _new_dependencies(state: State, task: Task, command: UpdateTask) -> tuple[str, ...]:
    after = dict.fromkeys([*(task.after if command.after is None else command.after), *command.add_after])
    for needed in after:
        find_task(state, needed)
    for needed in dict.fromkeys(command.drop_after):
        if needed not in after:
            message = f"drop_after: {task.id!r} does not need {needed!r}. It needs {listed([*after]) or 'nothing'}."
            raise Refused("not_found", message, {"task": needed})
        del after[needed]
    if len(after) > limits.DEPENDENCIES_PER_TASK:
        raise Refused("too_large", f"after: it may have at most {limits.DEPENDENCIES_PER_TASK:,} items.")
    return tuple(after)


def _chain(state: State, later: Collection[str], earlier: Collection[str]) -> list[str] | None:
    def needs(task_id: str) -> tuple[str, ...]:
        return () if state.tasks[task_id].status == "done" else state.tasks[task_id].after

    return chain_between(later, earlier, needs, lambda task_id: state.dependents.get(task_id, ()))


@decides("task.manage")
def task_redo(turn: Turn, command: RedoTask) -> Decision:
    state, task = turn.state, managed_task(turn, command.task)
    require_queues(turn, {task.queue})
    require_grant(turn, task.leases)
    _require_redoable(state, task)
    require_room(state, 1)
    redo_id, waiting = _redo_id(state, task), not_started(state, task.id)
    after = tuple(_latest(state, each) for each in task.after)
    if chain := _chain(state, after, waiting):
        raise cycle_refusal([redo_id, *chain, redo_id])
    if command.check_only:
        return Decision([], {})
    terms: Answer = {name: getattr(task, name) for name in ("title", "queue", "priority", "leases", "max_attempts")}
    if budget := state.budgets.get(f"task/{task.id}"):
        terms |= {f"budget_{unit}": limit for unit, limit in budget.limit.items()}
    terms |= {"body": command.body, "body_ref": command.body_ref, "meta": command.meta, "assignee": task.assignee}
    spec = TaskSpec.model_construct(**terms, after=after, timeout_s=task.timeout_ms / 1000)
    posted = posted_record(state, redo_id, spec)
    posted["redo_of"] = task.id
    started = [each for each in state.dependents.get(task.id, ()) if state.tasks[each].status == "claimed"]
    answer = {"task": redo_id, "status": posted["status"], "redo_of": task.id}
    dependants = {"waiting": waiting[:_IDS_NAMED], "started": started[:_IDS_NAMED]}
    return Decision([posted, *spec.budget_records(f"task/{redo_id}")], answer | dependants)


def _require_redoable(state: State, task: Task) -> None:
    latest = state.tasks[_latest(state, task.id)]
    advice = {"done": "Redo", "dead": "Requeue", "cancelled": "Requeue", "claimed": "Wait for"}.get(latest.status)
    if latest is not task:
        message = f"Task {task.id!r} was already sent back as {latest.id!r}, which is {latest.status}."
        raise Refused("conflict", f"{message} {advice or 'Update'} that one.", {"task": latest.id})
    if task.status != "done":
        message = f"Task {task.id!r} is {task.status}, and has no result to send back."
        raise Refused("conflict", f"{message} {advice or 'Update'} it instead.", {"status": task.status})


def _latest(state: State, task_id: str) -> str:
    while task_id in state.redone:
        task_id = state.redone[task_id]
    return task_id


def _redo_id(state: State, task: Task) -> str:
    stem, number, *_ = *_REDO_NUMBER.split(task.id), "0"
    redo_id = f"{stem}-redo-{int(number) + 1}"
    is_free = redo_id not in state.tasks and len(redo_id.encode()) <= limits.KEY_BYTES
    return redo_id if is_free else new_id(state, state.offset + 1, set())


@follows
def move_dependents_behind_redos(state: State, now_ms: int) -> Iterator[list[LogRecord]]:
    """Apart from the redo's own commit, which could not hold a record for each of very many."""
    while state.live.outdated:
        task_id, old = next(iter(state.live.outdated))
        status: Any = "blocked" if state.tasks[task_id].status == "ready" else state.tasks[task_id].status
        yield [{"kind": "task_relinked", "task": task_id, "old": old, "new": state.redone[old], "status": status}]


@folds
def task_relinked(state: State, record: TaskRelinked) -> None:
    task, old, new = state.tasks[record["task"]], record["old"], record["new"]
    del state.live.outdated[task.id, old]
    _start_afresh(state, task)
    set_dependencies(state, task, tuple(new if each == old else each for each in task.after))
    move(state, task, sys.intern(record["status"]), record["offset"])


@folds
def task_updated(state: State, record: TaskUpdated) -> None:
    task, offset = state.tasks[record["task"]], record["offset"]
    task.title, task.updated_by = record.get("title", task.title), record["by"]
    if "body" in record or "body_ref" in record:
        task.rewritten = offset
    _start_afresh(state, task, keep_steps=not record.keys() & _WHAT_IS_ASKED)
    if record.keys() & _WHERE_IT_WAITS:
        if task.status == "ready":
            move(state, task, "blocked", offset)
        set_queue(state, task, sys.intern(record.get("queue", task.queue)))
        task.priority = sys.intern(record.get("priority", task.priority))
        task.assignee = None if record.get("unassigned") else record.get("assignee", task.assignee)
        if "after" in record:
            set_dependencies(state, task, tuple(record["after"]))
        move(state, task, sys.intern(record["status"]), offset)


def _start_afresh(state: State, task: Task, *, keep_steps: bool = False) -> None:
    """A claim that lapsed may not finish the task as it was, nor a model carry on from the old prompt."""
    task.fence = 0
    state.live.holds.remove("lapsed", task.id)
    if not keep_steps:
        state.steps.pop(task.id, None)
