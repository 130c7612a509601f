"""What happens to a claim: it ends with a result, a failure, a release or a lapse. The first result wins."""

import sys
from collections.abc import Iterator
from typing import Annotated

from pydantic import Field

from felix_broker.core import budgets, limits
from felix_broker.core.artifacts import preview, text_fields, text_names
from felix_broker.core.commands import Command, Count, InlineText, Key, Line, Ref, Timeout
from felix_broker.core.errors import Refused
from felix_broker.core.holds import Hold
from felix_broker.core.lifecycle import find_task, move
from felix_broker.core.records import (
    ClaimEnded,
    LogRecord,
    OnClaim,
    TaskClaimed,
    TaskDead,
    TaskExtended,
    TaskFailed,
    TaskFinished,
    TaskUnfunded,
)
from felix_broker.core.rules import (
    CARRIED,
    FROM_RECORDS,
    Answer,
    Decision,
    Record,
    Turn,
    decides,
    folds,
    present,
    ticks,
)
from felix_broker.core.state import Agent, Attempt, State, Task

CARRIED["task_done"] = text_names("result")
CARRIED["task_failed"] = text_names("reason")

_FIRST_BACK_OFF_MS = 1_000
_LONGEST_BACK_OFF_MS = 60_000
_PREVIOUS_ATTEMPTS = 10
_GIST_START_CHARS = 40
_ENDINGS = {
    "lost": "its holder was not heard from for a whole TTL",
    "timeout": "it ran past the task's timeout",
    "failed": "it was reported as failed",
    "released": "it was released",
    "cancelled": "the task was cancelled",
}


class AboutClaim(Command):
    task: Key
    fence: Count | None = None
    """Absent when the sender has only the task's id, and means its latest claim."""

    def resource(self) -> str:
        return self.task


class CompleteTask(AboutClaim):
    result: InlineText = ""
    result_ref: Ref | None = None


class CompleteTasks(Command):
    results: Annotated[list[CompleteTask], Field(max_length=limits.CLAIMS_PER_CALL)]

    def resource(self) -> str | None:
        return self.results[0].task if self.results else None


class FailTask(AboutClaim):
    reason: InlineText = ""
    reason_ref: Ref | None = None
    retry: bool = True


class ReleaseTask(AboutClaim):
    needs: dict[Annotated[str, Field(pattern=r"^(microusd|tokens)$")], Count] | None = None
    """What a budget refused. If the task's own has no room for it, the task waits for a raise."""


class ExtendTask(AboutClaim):
    seconds: Timeout | None = None
    note: Line | None = None


def held_fences(agent: Agent) -> set[int]:
    """Of its claims, and of the leases that came with none."""
    leases = {fence for fence, lease in agent.leases.items() if lease.task is None}
    return leases.union(task.fence for task in agent.claims.values())


@decides(None, "closes")
def task_complete(turn: Turn, command: CompleteTask) -> Decision:
    task, fence = _own_claim(turn, command)
    result = text_fields(turn.state, "result", command.result, command.result_ref)
    done: TaskFinished = {"kind": "task_done", "task": task.id, "fence": fence, **result}
    if fence == task.fence and task.status != "done":
        return Decision([done], {"task": task.id, "status": "done"})
    # One late result is kept for each claim, so that a lost claim is no way to fill the log.
    return Decision([] if fence in task.duplicates else [{**done, "kind": "task_duplicate"}], _claim_lost(task, fence))


@decides(None, "closes")
def task_complete_many(turn: Turn, command: CompleteTasks) -> Decision:
    """All or nothing, so a late result is not kept: its sender can still hand it in alone."""
    done: dict[str, LogRecord] = {}
    for index, each in enumerate(command.results):
        records, answer = task_complete(turn, each)
        if isinstance(answer, Refused):
            raise answer
        if each.task in done:
            raise Refused("invalid", f"results[{index}].task: {each.task!r} is in this list twice.")
        done[each.task] = records[0]
    return Decision(list(done.values()), {"done": len(done)})


@decides(None, "closes")
def task_fail(turn: Turn, command: FailTask) -> Decision:
    task = _held(turn, command)
    reason = text_fields(turn.state, "reason", command.reason, command.reason_ref)
    failed: TaskFailed = {"kind": "task_failed", **_about(task), **reason}
    if not command.retry or task.used + 1 >= task.max_attempts:
        return Decision([failed, _dead(task)], {"task": task.id, "status": "dead"})
    failed["retry_ms"] = turn.now_ms + min(_FIRST_BACK_OFF_MS << task.used, _LONGEST_BACK_OFF_MS)
    return Decision([failed], {"task": task.id, "status": "blocked", "retry_ms": failed["retry_ms"]})


@decides(None, "closes")
def task_release(turn: Turn, command: ReleaseTask) -> Decision:
    task = _held(turn, command)
    records: list[LogRecord] = [released(task, "released" if command.needs is None else "budget")]
    if command.needs and budgets.never_fits(turn.state, f"task/{task.id}", command.needs):
        unfunded: TaskUnfunded = {"kind": "task_unfunded", "task": task.id, **present(**command.needs)}
        return Decision([*records, unfunded], {"task": task.id, "status": "blocked"})
    return Decision(records, {"task": task.id, "status": "ready"})


@decides("task.claim")
def task_extend(turn: Turn, command: ExtendTask) -> Decision:
    task = _held(turn, command)
    more_ms = task.timeout_ms if command.seconds is None else round(command.seconds * 1000)
    due, note = turn.now_ms + more_ms, present(note=command.note)
    extended: TaskExtended = {"kind": "task_extended", "task": task.id, "deadline_ms": due, "fence": task.fence, **note}
    return Decision([extended], {"task": task.id, "deadline_ms": due})


@decides(None, "reads")
def claim_check(turn: Turn, command: AboutClaim) -> Decision:
    """Why a claim that a heartbeat reported as lost has ended, and whether finishing the work is still worth it."""
    task, fence = _own_claim(turn, command)
    if fence == task.fence and task.status == "claimed":
        return Decision([], {"worth_finishing": True})
    refusal = _claim_lost(task, fence)
    worth_finishing = fence == task.fence and refusal.details["cause"] == "lost"
    return Decision([], {"worth_finishing": worth_finishing, "message": refusal.message})


def previous_attempts(task: Task) -> list[Answer]:
    """For its next claim. One that was handed back without a note has nothing to tell."""
    telling = [each for each in task.attempts if each.note or each.cause not in ("released", "cancelled")]
    return [
        {"agent": each.agent, "cause": each.cause, "note": each.note}
        | ({FROM_RECORDS: [each.ended]} if each.cause == "failed" else {"reason": _ENDINGS.get(each.cause, each.cause)})
        for each in telling[-_PREVIOUS_ATTEMPTS:]
    ]


def released(task: Task, cause: str) -> ClaimEnded:
    return {"kind": "task_released", **_about(task), "cause": cause}


def lapsed(task: Task, cause: str) -> list[LogRecord]:
    lapse: ClaimEnded = {"kind": "task_lapsed", **_about(task), "cause": cause}
    return [lapse, _dead(task)] if task.used + 1 >= task.max_attempts else [lapse]


def _about(task: Task) -> OnClaim:
    assert task.holder is not None
    return {"task": task.id, "agent": task.holder, "attempt": task.used + 1, "fence": task.fence}


def _dead(task: Task) -> TaskDead:
    return {"kind": "task_dead", "task": task.id, "attempts": task.used + 1}


def _own_claim(turn: Turn, command: AboutClaim) -> tuple[Task, int]:
    """The sender's claim on the task, whether or not it still holds."""
    task, name = find_task(turn.state, command.task), turn.agent.name
    if task.holder == name and task.fence and command.fence in (None, task.fence):
        return task, task.fence
    for attempt in reversed(task.attempts):
        if attempt.agent == name and command.fence in (None, attempt.fence):
            return task, attempt.fence
    message = f"{name} has no claim on {task.id!r}, which is {task.status}. Only the agent that claimed it may do this."
    raise Refused("denied", message, {"resource": task.id})


def _held(turn: Turn, command: AboutClaim) -> Task:
    task, fence = _own_claim(turn, command)
    if task.status != "claimed" or fence != task.fence:
        raise _claim_lost(task, fence)
    return task


def _claim_lost(task: Task, fence: int) -> Refused:
    cause = next((attempt.cause for attempt in task.attempts if attempt.fence == fence), "done")
    ending = _ENDINGS.get(cause, "it already has a result")
    holder = task.holder if task.status in ("claimed", "done") else None
    now = f"{task.status} by {holder}" if holder else task.status
    return Refused(
        "claim_lost",
        f"Your claim on {task.id!r} ended: {ending}. The task is now {now}. Stop working on it and claim another.",
        present(task=task.id, status=task.status, cause=cause, holder=holder),
    )


@ticks
def end_timeouts_and_back_offs(state: State, now_ms: int) -> Iterator[list[LogRecord]]:
    in_grace = now_ms < state.live.resumed_ms + state.ttl_ms
    for task in [task for task in state.timed.values() if task.due_ms <= now_ms]:
        if task.status == "blocked":
            yield [{"kind": "task_ready", "task": task.id}]
        elif not (in_grace and task.changed <= state.live.resumed_offset):
            yield lapsed(task, "timeout")


def end_claim(state: State, task: Task, record: LogRecord, cause: str | None) -> None:
    assert task.holder is not None
    agent = state.agents[task.holder]
    del agent.claims[task.id]
    agent.changed = record["offset"]
    state.live.granted_ms.pop(task.fence, None)
    state.live.confirmed.discard(task.fence)
    if task.lease in state.leases:
        state.live.loose_leases[task.lease] = cause or "done"
    if cause is not None:
        attempt = Attempt(task.fence, task.holder, cause, _gist(record), task.note, record["offset"])
        task.attempts = (*task.attempts[-2 * limits.ATTEMPTS_PER_TASK :], attempt)
        agent.failed_in_a_row += attempt.failed
    else:
        agent.failed_in_a_row, agent.finished_ms = 0, record["time_ms"]
    task.note = None


def _gist(record: Record) -> str:
    """A program says what went wrong at the end."""
    if len(reason := str(record.get("reason", ""))) <= limits.PREVIEW_CHARS:
        return preview(record, "reason")
    return f"{reason[:_GIST_START_CHARS]} ... {reason[_GIST_START_CHARS + 5 - limits.PREVIEW_CHARS :]}"


@folds
def task_claimed(state: State, record: TaskClaimed) -> None:
    task, agent = state.tasks[record["task"]], state.agents[record["by"]]
    task.holder = agent.name
    task.fence = agent.changed = record["offset"]
    agent.claims[task.id] = task
    move(state, task, "claimed", record["offset"], due_ms=record["deadline_ms"])


@folds
def task_extended(state: State, record: TaskExtended) -> None:
    task = state.tasks[record["task"]]
    task.due_ms, task.note = record["deadline_ms"], record.get("note", task.note)


@folds
def task_done(state: State, record: TaskFinished) -> None:
    task = state.tasks[record["task"]]
    if task.status == "claimed":
        end_claim(state, task, record, None)
    move(state, task, "done", record["offset"])
    state.steps.pop(task.id, None)


@folds
def task_duplicate(state: State, record: TaskFinished) -> None:
    task = state.tasks[record["task"]]
    task.duplicates += (record["fence"],)


@folds
def task_failed(state: State, record: TaskFailed) -> None:
    task = state.tasks[record["task"]]
    end_claim(state, task, record, "failed")
    task.used, task.fence = record["attempt"], 0
    move(state, task, "blocked", record["offset"], due_ms=record.get("retry_ms", 0))


@folds
def task_released(state: State, record: ClaimEnded) -> None:
    task = state.tasks[record["task"]]
    end_claim(state, task, record, "released")
    task.fence = 0
    move(state, task, "ready", record["offset"])


@folds
def task_lapsed(state: State, record: ClaimEnded) -> None:
    """The fence stays: until something else happens to the task, this claim may still finish."""
    task = state.tasks[record["task"]]
    end_claim(state, task, record, sys.intern(record["cause"]))
    task.used = record["attempt"]
    move(state, task, "ready", record["offset"])
    if task.leases:
        index_lapsed(state, task)


def index_lapsed(state: State, task: Task) -> None:
    state.live.holds.add(Hold("lapsed", task.id, task.fence, task.holder or "", task.leases, task=task.id))


@folds
def task_dead(state: State, record: TaskDead) -> None:
    move(state, state.tasks[record["task"]], "dead", record["offset"])
