"""Looking at tasks, and waiting for them."""

import math
from contextlib import suppress
from typing import Annotated, Literal

from pydantic import Field

from felix_broker.core import limits
from felix_broker.core.agents import can_claim
from felix_broker.core.budgets import raise_advice
from felix_broker.core.commands import AnyCase, Command, Count, Key, Name, OneOrMany, WaitingCommand
from felix_broker.core.globs import OutOfSteps, Steps
from felix_broker.core.holds import Hold
from felix_broker.core.lease_conflicts import overlapping
from felix_broker.core.leases import who_holds
from felix_broker.core.lifecycle import SETTLED, find_task
from felix_broker.core.names import STATUSES
from felix_broker.core.rules import FROM_RECORDS, Answer, Decision, Turn, Wait, decides, denial, may, present
from felix_broker.core.state import Agent, State, Task

# A filter that matches nothing must not hold up the writer, so one page looks at no more tasks than this.
_SCAN_TASKS = 20_000
# For the same reason, one answer spends no more than this on comparing keys for its explanations.
_EXPLAINING_STEPS = 5_000
_WHOLE_REASONS = 3

TaskIds = Annotated[list[Key], Field(max_length=limits.PAGE_ITEMS), OneOrMany]


class ListTasks(Command):
    status: Annotated[Literal["blocked", "ready", "claimed", "done", "dead", "cancelled"] | None, AnyCase] = None
    queue: Name | None = None
    tasks: TaskIds | None = None
    cursor: Count = 0
    limit: Annotated[int, Field(ge=1, le=limits.PAGE_ITEMS)] = limits.PAGE_ITEMS
    brief: bool = False
    """Leave out bodies and results."""
    retrying: bool = False
    """Only the tasks that are backing off, the soonest first."""


class WaitForTasks(WaitingCommand):
    tasks: TaskIds | None = None


class ListDependencies(Command):
    task: Key
    cursor: Count = 0


def task_counts(state: State) -> dict[str, int]:
    return {status: state.counts[status] for status in STATUSES}


def retry_ms(state: State, task: Task) -> int | None:
    """When a task that is backing off becomes ready."""
    return task.due_ms if task.status == "blocked" and task.due_ms and not state.ended else None


def retrying_tasks(state: State) -> list[Task]:
    return sorted((task for task in state.timed.values() if retry_ms(state, task)), key=lambda task: task.due_ms)


def why(state: State, task: Task, now_ms: int = 0, reader: Agent | None = None) -> str | None:
    """Why no claim can get an open task, as of `now_ms` or else of the latest record. Its advice suits `reader`."""
    if task.status == "ready" and task.assignee and not can_claim(state.agents[task.assignee], task.queue):
        advice = _advice(state, reader, task, "Update it to another assignee.", "give it another assignee")
        return f"It is assigned to {task.assignee}, which can no longer claim it.{advice}"
    if task.status != "blocked":
        return None
    if task.stuck_on is not None:
        culprit = state.tasks[task.stuck_on]
        if culprit.status == "blocked":
            return f"It needs {culprit.id!r}, which is stuck behind {culprit.stuck_on!r}."
        advice = _advice(state, reader, culprit, "Requeue that task to let this one run.", "requeue that task")
        return f"It needs {culprit.id!r}, which is {culprit.status}.{advice}"
    if task.unfunded:
        return f"Its own budget is too small. {raise_advice(state, f'task/{task.id}', task.unfunded)}"
    if task.due_ms:
        left_s = max(math.ceil((task.due_ms - max(now_ms, state.time_ms)) / 1000), 1)
        ending = "the run has ended" if state.ended else f"will be retried in {left_s} s"
        return f"It is backing off after attempt {task.used} failed, and {ending}."
    first = next(each for each in reversed(task.after) if state.tasks[each].status != "done")
    return f"It waits for {first!r}" + (f" and {task.unmet - 1:,} more." if task.unmet > 1 else ".")


def _advice(state: State, reader: Agent | None, task: Task, to_a_manager: str, errand: str) -> str:
    if state.ended:
        return ""
    if reader is None or may(reader, "task.manage", task.queue):
        return f" {to_a_manager}"
    return f" Only an agent with task.manage on its queue, such as an operator, can {errand}."


def why_passed_over(state: State, task: Task, blocker: Hold) -> str:
    """Why a claim did not get a task that is ready."""
    named = _lease_in_the_way(state, task, Steps(_EXPLAINING_STEPS), blocker)
    return named or f"{blocker.agent} has a lease that task {task.id!r} needs."


def _lease_in_the_way(state: State, task: Task, steps: Steps, blocker: Hold | None = None) -> str | None:
    """Names `blocker`, or else any lease that is held."""
    with suppress(OutOfSteps):
        for hold, key, theirs in overlapping(state, task.leases, steps):
            if hold is blocker or (blocker is None and hold.kind == "held"):
                return f"Task {task.id!r} needs {key!r}, and {who_holds(state, hold, theirs)}."
    return None


def _describe_all(turn: Turn, tasks: list[Task], *, body: bool = False, result: bool = False) -> list[Answer]:
    state, steps = turn.state, Steps(_EXPLAINING_STEPS)
    described = [describe_task(state, task, turn.now_ms, turn.agent, body=body, result=result) for task in tasks]
    for task, fields in zip(tasks, described, strict=True):
        if task.status == "ready" and task.leases:
            fields |= present(why=_lease_in_the_way(state, task, steps))
    return described


def describe_task(
    state: State, task: Task, now_ms: int = 0, reader: Agent | None = None, *, body: bool = False, result: bool = False
) -> Answer:
    described: Answer = {
        "id": task.id,
        "title": task.title,
        "status": task.status,
        "queue": task.queue,
        "priority": task.priority,
    }
    if task.status in ("claimed", "done"):
        described["agent"] = task.holder
    elif task.status == "blocked":
        described |= present(why=why(state, task, now_ms, reader), stuck_on=task.stuck_on)
        described |= present(retry_ms=retry_ms(state, task), unfunded=True if task.unfunded else None)
    if task.assignee:
        described |= present(assignee=task.assignee, why=why(state, task, now_ms, reader))
    if task.id in state.redone:
        described["redone_as"] = state.redone[task.id]
    if task.attempts:
        described["attempts"] = [
            {"fence": each.fence, "agent": each.agent, "cause": each.cause, "reason": each.reason}
            | ({FROM_RECORDS: [each.ended]} if body and each.reason and each in task.attempts[-_WHOLE_REASONS:] else {})
            for each in task.attempts
        ]
    if body:
        # The records come first, since their title, queue and priority may be out of date.
        described = {"id": task.id} | as_it_stands(task) | described
        described |= {"after": list(task.after), "max_attempts": task.max_attempts}
    if result and task.status == "done":
        described[FROM_RECORDS] = [*described.get(FROM_RECORDS, ()), task.changed]
    return described


def as_it_stands(task: Task) -> Answer:
    """What a task was posted with, and over that whatever has been updated since."""
    if task.updated_by is None:
        return {FROM_RECORDS: [task.posted]}
    now = {"title": task.title, "queue": task.queue, "priority": task.priority, "updated_by": task.updated_by}
    return {FROM_RECORDS: [task.posted, task.rewritten] if task.rewritten else [task.posted], **now}


def describe_dependency(state: State, task_id: str) -> Answer:
    task = state.tasks[task_id]
    about = {"id": task.id, "title": task.title, "status": "done", "queue": task.queue, "priority": task.priority}
    return about | {"agent": task.holder, FROM_RECORDS: [task.changed]}


@decides("task.read", "reads")
def task_list(turn: Turn, command: ListTasks) -> Decision:
    state, named = turn.state, command.tasks is not None
    source = state.posted if command.tasks is None else _readable(turn, command.tasks)
    if command.retrying:
        source = [task for task in source if retry_ms(state, task)] if named else retrying_tasks(state)
    page: list[Task] = []
    cursor = command.cursor
    for task in source[cursor : cursor + _SCAN_TASKS]:
        wanted = command.status in (None, task.status) and command.queue in (None, task.queue)
        if wanted and turn.may("task.read", task.queue):
            if len(page) == command.limit:
                break
            page.append(task)
        cursor += 1
    described = _describe_all(turn, page, body=named and not command.brief, result=not command.brief)
    return Decision([], {"tasks": described, "cursor": cursor if cursor < len(source) else None})


@decides("task.read", "reads")
def task_wait(turn: Turn, command: WaitForTasks) -> Decision | Wait:
    state = turn.state
    may_wait = turn.may_wait and not state.ended
    if command.tasks is None:
        moving = any(count and turn.may("task.read", queue) for queue, count in state.movable.items())
        return Wait(SETTLED) if moving and may_wait else Decision([], {"settled": not moving})
    tasks = _readable(turn, command.tasks)
    # Tasks tend to end in the order given, so watching the last one wakes this call least often.
    last = next((task for task in reversed(tasks) if task.movable), None)
    if last is not None and may_wait:
        return Wait(("status", last.id))
    return Decision([], {"settled": last is None, "tasks": _describe_all(turn, tasks, result=True)})


@decides("task.claim", "reads")
def task_dependencies(turn: Turn, command: ListDependencies) -> Decision:
    """The results that a claim brings with it, for a task that has more than fit in the claim."""
    task = find_task(turn.state, command.task)
    if task.holder != turn.agent.name:
        raise denial(turn.agent, "task.claim", task.id)
    page = task.after[command.cursor : command.cursor + limits.PAGE_ITEMS]
    return Decision([], {"tasks": [describe_dependency(turn.state, each) for each in page]})


def _readable(turn: Turn, ids: list[str]) -> list[Task]:
    tasks = [find_task(turn.state, each) for each in ids]
    for queue in sorted({task.queue for task in tasks}):
        turn.require("task.read", queue)
    return tasks
