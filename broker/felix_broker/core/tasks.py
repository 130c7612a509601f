"""Posting, cancelling and requeueing tasks."""

import hashlib
import json
import sys
from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import Field

from felix_broker.core import claims, limits
from felix_broker.core.agents import can_claim, find_agent
from felix_broker.core.artifacts import find_artifact, text_fields, text_names
from felix_broker.core.commands import (
    AnyCase,
    Command,
    InlineText,
    Key,
    Line,
    Meta,
    Name,
    OneOrMany,
    Ref,
    Timeout,
    WithBudget,
)
from felix_broker.core.errors import Refused
from felix_broker.core.leases import LeaseKeys, require_grant
from felix_broker.core.lifecycle import enter, find_task, move, starting_status
from felix_broker.core.names import RUNNER
from felix_broker.core.ordering import dependency_order, missing_dependency
from felix_broker.core.records import LogRecord, TaskMoved, TaskPosted, TaskRequeued
from felix_broker.core.rules import CARRIED, Decision, Turn, decides, folds
from felix_broker.core.state import State, Task
from felix_broker.core.task_reads import why

CARRIED["task_posted"] = ("by", "title", "queue", "priority", "meta", "leases", "redo_of", *text_names("body"))

Priority = Annotated[Literal["high", "normal", "low"], AnyCase]
Dependencies = Annotated[tuple[Key, ...], Field(max_length=limits.DEPENDENCIES_PER_TASK), OneOrMany]


class TaskSpec(WithBudget):
    title: Line
    body: InlineText = ""
    body_ref: Ref | None = None
    id: Key | None = None
    queue: Name = "default"
    priority: Priority = "normal"
    after: Dependencies = ()
    leases: LeaseKeys = ()
    max_attempts: Annotated[int, Field(ge=1, le=limits.ATTEMPTS_PER_TASK)] = 3
    timeout_s: Timeout = 3_600
    meta: Meta | None = None
    assignee: Name | None = None


class PostTasks(Command):
    tasks: Annotated[list[TaskSpec], Field(max_length=limits.TASKS_PER_POST)]
    check_only: bool = False
    """For a list that takes several posts: refuse what would be refused, and post nothing."""
    must_exist: frozenset[Key] = frozenset()
    """With `check_only`, the dependencies that are nowhere in that list."""

    def resource(self) -> str | None:
        return self.tasks[0].title if self.tasks else None


class AboutTask(Command):
    task: Key

    def resource(self) -> str:
        return self.task


@decides("task.post")
def task_post(turn: Turn, command: PostTasks) -> Decision:
    state, specs = turn.state, command.tasks
    require_queues(turn, {spec.queue for spec in specs})
    listed = {spec.id for spec in specs if spec.id}
    new = list(_new_tasks(turn, command, listed))
    if command.check_only:
        return Decision([], {"new": len(new), "room": _room(state)})
    require_room(state, len(new))
    ids, records, budgets = [spec.id for spec in specs], list[LogRecord](), list[LogRecord]()
    for offset, index in enumerate(new, state.offset + 1):
        spec = specs[index]
        ids[index] = task_id = spec.id or new_id(state, offset, listed)
        records.append(posted_record(state, task_id, spec))
        if spec.budget_microusd is not None or spec.budget_tokens is not None:
            budgets += spec.budget_records(f"task/{task_id}")
    return Decision(records + budgets, {"tasks": ids})


def _new_tasks(turn: Turn, command: PostTasks, listed: set[str]) -> Iterator[int]:
    """Checks each task, and gives the indexes of those that the run does not have yet, in dependency order."""
    state, specs = turn.state, command.tasks
    for index in dependency_order([(spec.id, spec.after) for spec in specs]):
        spec = specs[index]
        if spec.id in state.tasks:
            _require_same(state.tasks[spec.id], spec)
            continue
        for needed in spec.after:
            to_come = needed not in command.must_exist if command.check_only else needed in listed
            if needed not in state.tasks and not to_come:
                raise missing_dependency(spec.id or spec.title, needed)
        if spec.body_ref:
            find_artifact(state, spec.body_ref)
        if spec.leases:
            require_grant(turn, spec.leases)
        if spec.assignee:
            require_taker(state, spec.assignee, spec.queue)
        yield index


def require_queues(turn: Turn, queues: set[str]) -> None:
    for queue in sorted(queues):
        turn.require("task.post", queue)
    if len(queues | turn.state.movable.keys()) > limits.QUEUES:
        raise Refused("too_large", f"A run may have at most {limits.QUEUES} queues. Use one that it has.")


def require_taker(state: State, name: str, queue: str) -> None:
    """A task that its assignee cannot claim would wait for ever."""
    agent = find_agent(state, name)
    if not can_claim(agent, queue):
        hindrance = "was revoked" if agent.revoked else f"({agent.role}) may not claim from the queue {queue!r}"
        raise Refused("invalid", f"assignee: {name} {hindrance}. Choose another agent.", {"agent": name})


def _room(state: State) -> int:
    return limits.OPEN_TASKS - sum(state.counts[status] for status in ("blocked", "ready", "claimed"))


def require_room(state: State, count: int) -> None:
    if count > _room(state):
        raise Refused("too_large", f"A run may have at most {limits.OPEN_TASKS:,} open tasks. Wait for some to end.")


def new_id(state: State, offset: int, listed: set[str]) -> str:
    task_id = f"t-{offset}"
    while task_id in state.tasks or task_id in listed:
        task_id += "x"
    return task_id


def _digest(spec: TaskSpec) -> str:
    # Defaults are left out, so that a field added later does not change the digest of an older task.
    content = json.dumps(spec.model_dump(exclude_defaults=True), sort_keys=True)
    return hashlib.sha256(content.encode()).hexdigest()[:16]


def _require_same(task: Task, spec: TaskSpec) -> None:
    if task.digest != _digest(spec):
        message = f"Task {task.id!r} exists with other content. Give the new task another id."
        raise Refused("conflict", message, {"task": task.id})


def posted_record(state: State, task_id: str, spec: TaskSpec) -> TaskPosted:
    record: TaskPosted = {
        "kind": "task_posted",
        "task": task_id,
        "title": spec.title,
        "queue": spec.queue,
        "priority": spec.priority,
        "max_attempts": spec.max_attempts,
        "timeout_ms": round(spec.timeout_s * 1000),
        "status": starting_status(state, spec.after) if spec.after else "ready",
        **text_fields(state, "body", spec.body, spec.body_ref),
    }
    if spec.after:
        record["after"] = list(dict.fromkeys(spec.after))
    if spec.leases:
        record["leases"] = list(spec.leases)
    if spec.meta:
        record["meta"] = spec.meta
    if spec.assignee:
        record["assignee"] = spec.assignee
    if spec.id:
        record["digest"] = _digest(spec)
    return record


@decides("task.manage", "closes")
def task_cancel(turn: Turn, command: AboutTask) -> Decision:
    task = managed_task(turn, command.task, cancelling=True)
    if task.status == "done":
        message = f"Task {task.id!r} is already done, and its result stands.{redo_advice(turn, task)}"
        raise Refused("conflict", message, {"status": "done"})
    records: list[LogRecord] = [] if task.status == "cancelled" else [{"kind": "task_cancelled", "task": task.id}]
    return Decision(records, {"task": task.id, "status": "cancelled"})


@decides("task.manage")
def task_requeue(turn: Turn, command: AboutTask) -> Decision:
    task = managed_task(turn, command.task)
    if task.status not in ("dead", "cancelled") and not task.unfunded:
        message = f"Task {task.id!r} is {task.status}. Only a dead or cancelled task can be requeued."
        advice = f" {why(turn.state, task, reader=turn.agent)}" if task.stuck_on else redo_advice(turn, task)
        raise Refused("conflict", message + advice, {"status": task.status})
    require_room(turn.state, 1)
    status = starting_status(turn.state, task.after)
    requeued: TaskRequeued = {"kind": "task_requeued", "task": task.id, "status": status}
    return Decision([requeued], {"task": task.id, "status": status})


def managed_task(turn: Turn, task_id: str, *, cancelling: bool = False) -> Task:
    task = find_task(turn.state, task_id)
    turn.require("task.manage", task.queue)
    if turn.state.thread and task.assignee == RUNNER and not (cancelling and "run.manage" in turn.agent.grants):
        message = f"{task.id!r} is one of this thread's turns, which only an operator can cancel and nobody can change."
        raise Refused("denied", message, {"resource": task.id})
    return task


def redo_advice(turn: Turn, task: Task) -> str:
    if task.id in turn.state.redone:
        return f" It was sent back as {turn.state.redone[task.id]!r}."
    can_redo = task.status == "done" and turn.may("task.post", task.queue)
    return " To send it back, redo it with your feedback." if can_redo else ""


@folds
def task_posted(state: State, record: TaskPosted) -> None:
    offset = record["offset"]
    task = Task(
        record["task"],
        record["title"],
        sys.intern(record["queue"]),
        sys.intern(record["priority"]),
        tuple(record.get("after", ())),
        record["max_attempts"],
        record["timeout_ms"],
        record.get("digest"),
        posted=offset,
        changed=offset,
        leases=tuple(record.get("leases", ())),
        assignee=record.get("assignee"),
    )
    enter(state, task)
    move(state, task, sys.intern(record["status"]), offset)
    if old := record.get("redo_of"):
        state.redone[old] = task.id
        state.live.outdated.update({(each, old): None for each in not_started(state, old)})


def not_started(state: State, task_id: str) -> list[str]:
    """Of the tasks that come after this one."""
    return [each for each in state.dependents.get(task_id, ()) if state.tasks[each].status != "claimed"]


@folds
def task_cancelled(state: State, record: TaskMoved) -> None:
    task = state.tasks[record["task"]]
    if task.status == "claimed":
        claims.end_claim(state, task, record, "cancelled")
    task.fence = 0
    move(state, task, "cancelled", record["offset"])


@folds
def task_requeued(state: State, record: TaskRequeued) -> None:
    task = state.tasks[record["task"]]
    task.used = task.fence = 0
    move(state, task, record["status"], record["offset"])
