"""A thread's turns. Each is a task for the runner, and ends in exactly one `turn_ended`, whatever ended the task."""

import zlib
from collections.abc import Iterator
from itertools import islice
from typing import Annotated

from pydantic import Field

from felix_broker.core import claims, limits
from felix_broker.core.artifacts import text_fields, text_names
from felix_broker.core.attention import is_awaited
from felix_broker.core.commands import Command, Count, InlineText, Ref, Timeout, WaitingCommand
from felix_broker.core.errors import Refused
from felix_broker.core.money import UNITS
from felix_broker.core.records import LogRecord, Outcome, ThreadOpened, TurnAccepted, TurnEnded, TurnStarted
from felix_broker.core.rules import (
    CARRIED,
    FROM_RECORDS,
    Answer,
    Decision,
    Turn,
    Wait,
    decides,
    folds,
    follows,
    present,
)
from felix_broker.core.runs import LOG
from felix_broker.core.state import Budget, State, Thread, ThreadTurn

CARRIED["turn_accepted"] = text_names("request")
CARRIED["turn_ended"] = ("code", "reason", *text_names("remarks"))

ANSWERS_NOTHING = 0
"""As a turn's `follows`: it comes after the last, and is no answer to a question that the last may end in."""

_TURNS_PER_PAGE = 100
_OPEN = ("blocked", "ready", "claimed")

Code = Annotated[str, Field(pattern=r"^[a-z_]{1,64}$")]


class AboutTurn(Command):
    turn: Count

    def resource(self) -> str:
        return f"turn {self.turn}"


class FollowTurn(AboutTurn, WaitingCommand):
    status: Code | None = None
    """What the caller last heard. It is answered as soon as that no longer holds."""
    chars: Count | None = None
    """How much of the answer the caller has, if it wants the rest as it is written."""
    checksum: Count = 0
    """The CRC-32 of that much, in UTF-8."""
    while_asking: bool = False
    """Go on waiting after its end, for as long as its question is open."""


class CancelTurn(AboutTurn):
    unless_followed_s: Timeout | None = None
    """Do nothing if somebody has begun to follow the thread in this time."""
    question: bool = False
    """If it has ended in a question that is still open, withdraw that."""


class ListTurns(Command):
    cursor: Count = 0


class SendDelta(claims.AboutClaim):
    at: Count
    """The text takes the place of all from this character on."""
    text: str


class FinishTurn(claims.CompleteTask):
    remarks: InlineText = ""
    remarks_ref: Ref | None = None
    approval: Count | None = None
    """The result is the question of this approval."""
    code: Code | None = None
    """The turn has failed, and the result says why."""


def find_turn(state: State, number: int) -> ThreadTurn:
    if state.thread is None:
        raise Refused("invalid", f"Run {state.name} is not a thread, so it has no turns.")
    if not 0 < number <= len(state.thread.turns):
        raise Refused("not_found", f"This thread has no turn {number}. Its last is {len(state.thread.turns)}.")
    return state.thread.turns[number - 1]


def spent_by(state: State, turn: ThreadTurn) -> dict[str, int]:
    """For the turn that started last."""
    spent = (state.budgets.get("run") or Budget()).spent
    return {unit: max(spent[unit] - turn.spent_before[unit], 0) for unit in UNITS}


def status_of(state: State, turn: ThreadTurn) -> str:
    if turn.outcome or not turn.root:
        return turn.outcome or "waiting"
    return "approval" if state.awaited["approval"] else "running"


def is_asking(state: State, turn: ThreadTurn) -> bool:
    """Whether it ended in a question which the next turn can still answer."""
    assert state.thread is not None
    return turn is state.thread.turns[-1] and turn.approval is not None and is_awaited(state, turn.approval)


def describe_turn(state: State, turn: ThreadTurn, *, whole: bool = False) -> Answer:
    """With `whole` it has the `body` and `request` that were asked, beside how it ended."""
    task, status = state.tasks[turn.task], status_of(state, turn)
    texts = [task.posted, turn.accepted] * whole
    texts += [task.changed] * turn.is_answered + [turn.ended] * bool(turn.outcome)
    return {
        FROM_RECORDS: texts,
        "run": state.name,
        "turn": turn.number,
        "status": status,
        "version": turn.version,
        "variant": turn.variant,
        "created_ms": turn.accepted_ms,
        "usage": dict(turn.usage),
        **present(follows=turn.follows, root=turn.root if whole else None),
        **({"approvals": list(state.awaited["approval"])} if status == "approval" else {}),
    }


def ended(turn: ThreadTurn, outcome: Outcome, code: str | None = None, reason: str | None = None) -> TurnEnded:
    return {"kind": "turn_ended", "task": turn.task, "outcome": outcome, **present(code=code, reason=reason)}


def stopped(turn: ThreadTurn, outcome: Outcome, code: str, reason: str) -> list[LogRecord]:
    """Ends a turn that is open, from outside its runner."""
    return [{"kind": "task_cancelled", "task": turn.task}, ended(turn, outcome, code, reason)]


@decides("log.read", "reads")
def turn_follow(turn: Turn, command: FollowTurn) -> Decision | Wait:
    state, followed = turn.state, find_turn(turn.state, command.turn)
    assert state.thread is not None
    news: Answer = {}
    if command.status is None:
        state.live.followed_ms = turn.now_ms
    if command.chars is not None and followed is state.thread.running and len(state.live.streamed) > command.chars:
        had, more = state.live.streamed[: command.chars], state.live.streamed[command.chars :]
        news = {"text": more} if zlib.crc32(had.encode()) == command.checksum else {"diverged": True}
    is_over = followed.outcome and not (command.while_asking and is_asking(state, followed))
    if turn.may_wait and not (news or is_over) and command.status == status_of(state, followed):
        return Wait(LOG)
    return Decision([], describe_turn(state, followed) | news)


@decides("log.read", "reads")
def turn_list(turn: Turn, command: ListTurns) -> Decision:
    turns, end = turn.state.thread.turns if turn.state.thread else [], command.cursor + _TURNS_PER_PAGE
    page = [
        describe_turn(turn.state, each, whole=True)
        | {"key": each.key, "accepted": each.accepted, "ended": each.ended, "ended_ms": each.ended_ms}
        | {"asking": is_asking(turn.state, each)}
        for each in islice(turns, command.cursor, end)
    ]
    return Decision([], {"turns": page, "cursor": end if end < len(turns) else None})


@decides("run.manage", "closes")
def turn_cancel(turn: Turn, command: CancelTurn) -> Decision:
    found = find_turn(turn.state, command.turn)
    if command.unless_followed_s and turn.now_ms - turn.state.live.followed_ms < command.unless_followed_s * 1000:
        raise Refused("conflict", f"Somebody follows turn {found.number} again.")
    if command.question and is_asking(turn.state, found):
        return Decision(leftovers(turn.state), {"run": turn.state.name, "turn": found.number, "status": "question"})
    if found.outcome not in (None, "cancelled"):
        message = f"Turn {found.number} has already ended, and that stands."
        raise Refused("conflict", message, {"status": found.outcome})
    records = [] if found.outcome else stopped(found, "cancelled", "cancelled", "The turn was cancelled.")
    return Decision(records, {"run": turn.state.name, "turn": found.number, "status": "cancelled"})


@decides(None, "closes")
def turn_delta(turn: Turn, command: SendDelta) -> Decision:
    """Nothing is logged, so the answer says how much this writer has. After a restart that is nothing."""
    _running(turn, command)
    live = turn.state.live
    if command.at <= len(live.streamed) and command.at + len(command.text) <= limits.STREAMED_CHARS:
        live.streamed = live.streamed[: command.at] + command.text
        live.wake(LOG)
    return Decision([], {"chars": len(live.streamed)})


@decides(None, "closes")
def turn_finish(turn: Turn, command: FinishTurn) -> Decision:
    if command.code:
        running = _running(turn, command)
        failure = claims.FailTask(task=command.task, fence=command.fence, reason=command.result, retry=False)
        records = claims.task_fail(turn, failure).records
        return Decision([*records, ended(running, "failed", command.code, command.result)], {})
    done = claims.task_complete(turn, command)
    if isinstance(done.answer, Refused):
        return done
    ending = ended(_running(turn, command), "question" if command.approval else "done")
    more = present(approval=command.approval)
    if command.remarks or command.remarks_ref:
        more |= text_fields(turn.state, "remarks", command.remarks, command.remarks_ref)
    return Decision([*done.records, {**ending, **more}], {})


def _running(turn: Turn, command: claims.AboutClaim) -> ThreadTurn:
    running = turn.state.thread.running if turn.state.thread else None
    if running is not None and running.task == command.task:
        task = turn.state.tasks[running.task]
        if (task.holder, task.fence) == (turn.agent.name, command.fence):
            return running
    raise Refused("claim_lost", f"{command.task!r} is not a turn that {turn.agent.name} is running.")


@follows
def end_turns_with_their_tasks(state: State, now_ms: int) -> Iterator[list[LogRecord]]:
    for turn in list(state.thread.open.values()) if state.thread else ():
        status = state.tasks[turn.task].status
        if status == "done":
            yield [ended(turn, "done")]
        elif status == "dead":
            yield [ended(turn, "failed", "runner_lost", "Each runner that took this turn was lost before its end.")]
        elif status == "cancelled":
            yield [ended(turn, "cancelled", "cancelled", "The turn was cancelled.")]
        elif state.ended:
            yield stopped(turn, "cancelled", "cancelled", "The thread's run was ended.")


@follows
def stop_work_between_turns(state: State, now_ms: int) -> Iterator[list[LogRecord]]:
    """The tasks of a turn that ended in a question are kept, for the turn that answers it."""
    if state.thread is None or (last := state.thread.started) is None or not last.outcome:
        return
    if last.outcome != "question" and (left := leftovers(state)):
        yield left
    for agent in state.agents.values():
        if agent.presence == "present":
            yield [{"kind": "agent_left", "agent": agent.name}]


def leftovers(state: State) -> list[LogRecord]:
    """Cancels every open task that is not an open turn's own."""
    assert state.thread is not None
    if sum(state.counts[status] for status in _OPEN) <= len(state.thread.open):
        return []
    tasks = (task for task in state.posted if task.status in _OPEN and task.id not in state.thread.open)
    return [{"kind": "task_cancelled", "task": task.id} for task in islice(tasks, limits.PAGE_ITEMS)]


@folds
def thread_opened(state: State, record: ThreadOpened) -> None:
    state.thread = Thread(record["service"], record["service_id"], record["caller"], record.get("thread"))


@folds
def turn_accepted(state: State, record: TurnAccepted) -> None:
    assert state.thread is not None
    task, turns = state.tasks[record["task"]], state.thread.turns
    turn = ThreadTurn(
        number=len(turns) + 1,
        task=task.id,
        version=record["version"],
        variant=record["variant"],
        key=record["key"],
        digest=record["digest"],
        follows=record.get("follows"),
        accepted=record["offset"],
        accepted_ms=record["time_ms"],
    )
    turns.append(turn)
    state.thread.open[task.id] = turn


@folds
def turn_started(state: State, record: TurnStarted) -> None:
    assert state.thread is not None
    turn = state.thread.started = state.thread.open[record["task"]]
    if not turn.root:
        turn.root, turn.ledger = record["root"], record["ledger"]
        turn.spent_before = dict((state.budgets.get("run") or Budget()).spent)
    state.live.streamed = ""


@folds
def turn_ended(state: State, record: TurnEnded) -> None:
    assert state.thread is not None
    turn = state.thread.open.pop(record["task"])
    turn.outcome, turn.code, turn.approval = record["outcome"], record.get("code"), record.get("approval")
    turn.ended, turn.ended_ms = record["offset"], record["time_ms"]
    if turn is state.thread.started:
        state.live.streamed = ""
