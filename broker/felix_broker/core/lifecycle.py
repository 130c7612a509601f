"""Every change of a task's status goes through here, which keeps the counts, queues and dependents in step."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from typing import Literal

from felix_broker.core.errors import Refused
from felix_broker.core.records import LogRecord, TaskMoved, TaskStuck, TaskUnfunded
from felix_broker.core.rules import folds, follows
from felix_broker.core.state import State, Task

CLAIMABLE = "claimable"
"""The topic for claims that wait."""
SETTLED = "settled"
"""The topic for waits on a whole run."""


def find_task(state: State, task_id: str) -> Task:
    if task_id not in state.tasks:
        raise Refused(
            "not_found", f"This run has no task {task_id!r}. List the tasks to see their ids.", {"task": task_id}
        )
    return state.tasks[task_id]


def starting_status(state: State, after: Iterable[str]) -> Literal["blocked", "ready"]:
    done = all(each in state.tasks and state.tasks[each].status == "done" for each in after)
    return "ready" if done else "blocked"


def enter(state: State, task: Task) -> None:
    """Adds a task that is still blocked."""
    state.tasks[task.id] = task
    state.posted.append(task)
    state.counts["blocked"] += 1
    state.movable[task.queue] += 1
    _link(state, task)


def set_dependencies(state: State, task: Task, after: tuple[str, ...]) -> None:
    """A `move` must follow, since the task may now be free, or no longer."""
    _unlink(state, task)
    task.after, task.unmet, task.hopeless = after, 0, 0
    _link(state, task)


def set_queue(state: State, task: Task, queue: str) -> None:
    """Not for a task that is ready, which is listed under its queue."""
    _count_movable(state, task, -task.movable)
    task.queue = queue
    _count_movable(state, task, task.movable)


def _link(state: State, task: Task) -> None:
    for needed in map(state.tasks.__getitem__, task.after):
        state.dependents.setdefault(needed.id, {})[task.id] = None
        task.unmet += needed.status != "done"
        task.hopeless += needed.failed


def _unlink(state: State, task: Task) -> None:
    for needed in task.after:
        del state.dependents[needed][task.id]
        if not state.dependents[needed]:
            del state.dependents[needed]


def move(state: State, task: Task, status: str, offset: int, *, due_ms: int = 0, stuck_on: str | None = None) -> None:
    has_dependents = task.id in state.dependents
    was_movable, had_failed = task.movable, has_dependents and task.failed
    if task.status == "ready":
        _leave_line(state, task)
        if task.leases and status != "claimed":
            # A claim that names this task may be waiting for its leases.
            state.live.wake(CLAIMABLE)
    if task.due_ms:
        del state.timed[task.id]
    state.counts[task.status] -= 1
    state.counts[status] += 1
    task.status, task.changed, task.due_ms, task.stuck_on = status, offset, due_ms, stuck_on
    task.unfunded = None

    state.live.wake(("status", task.id))
    if task.leases and (status in ("claimed", "done") or not task.fence):
        state.live.holds.remove("lapsed", task.id)
    if due_ms:
        state.timed[task.id] = task
    if status == "ready":
        _join_line(state, task)
    elif status == "blocked" and not due_ms:
        state.live.unsettled[task.id] = None
    elif status == "done" and task.after:
        _unlink(state, task)
    if task.movable != was_movable:
        _count_movable(state, task, -1 if was_movable else 1)
    if has_dependents:
        _tell_dependents(state, task, task.failed - had_failed)


def _join_line(state: State, task: Task) -> None:
    if task.assignee is not None:
        line = state.assigned.setdefault((task.queue, task.priority, task.assignee), OrderedDict())
    elif (task.queue, task.priority) in state.ready:
        line = state.ready[task.queue, task.priority]
    else:
        line = state.ready[task.queue, task.priority] = OrderedDict()
    line[task.id] = task
    state.live.wake(CLAIMABLE)


def _leave_line(state: State, task: Task) -> None:
    if task.assignee is None:
        del state.ready[task.queue, task.priority][task.id]
    else:
        del state.assigned[key := (task.queue, task.priority, task.assignee)][task.id]
        if not state.assigned[key]:
            del state.assigned[key]


def _count_movable(state: State, task: Task, change: int) -> None:
    state.movable[task.queue] += change
    if not state.movable[task.queue]:
        state.live.wake(SETTLED)
        state.live.wake(CLAIMABLE)


def _tell_dependents(state: State, task: Task, change_in_hope: int) -> None:
    done = task.status == "done"
    if not done and not change_in_hope:
        return
    for dependent in map(state.tasks.__getitem__, state.dependents[task.id]):
        dependent.unmet -= done
        dependent.hopeless += change_in_hope
        if dependent.status == "blocked":
            state.live.unsettled[dependent.id] = None


@follows
def settle_blocked_tasks(state: State, now_ms: int) -> Iterator[list[LogRecord]]:
    while state.live.unsettled:
        task = state.tasks[state.live.unsettled.popitem(last=False)[0]]
        if task.status != "blocked" or task.due_ms or task.unfunded:
            continue
        if not task.unmet:
            yield [{"kind": "task_ready", "task": task.id}]
        elif task.hopeless and (task.stuck_on is None or not state.tasks[task.stuck_on].failed):
            culprit = next(each for each in task.after if state.tasks[each].failed)
            yield [{"kind": "task_stuck", "task": task.id, "on": culprit}]
        elif task.stuck_on is not None and not task.hopeless:
            yield [{"kind": "task_unstuck", "task": task.id}]


@folds
def task_ready(state: State, record: TaskMoved) -> None:
    move(state, state.tasks[record["task"]], "ready", record["offset"])


@folds
def task_unfunded(state: State, record: TaskUnfunded) -> None:
    task = state.tasks[record["task"]]
    move(state, task, "blocked", record["offset"])
    task.unfunded = {"microusd": record.get("microusd", 0), "tokens": record.get("tokens", 0)}


@folds
def task_stuck(state: State, record: TaskStuck) -> None:
    move(state, state.tasks[record["task"]], "blocked", record["offset"], stuck_on=record["on"])


@folds
def task_unstuck(state: State, record: TaskMoved) -> None:
    move(state, state.tasks[record["task"]], "blocked", record["offset"])
