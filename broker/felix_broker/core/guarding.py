"""What a runner's policy and guardrails have done. A verdict stays known, so that none is paid or asked for twice."""

from typing import Annotated

from pydantic import Field

from felix_broker.core import limits
from felix_broker.core.commands import Command, Count, Key, Line, Name, Ref
from felix_broker.core.lifecycle import find_task
from felix_broker.core.policy import Stage
from felix_broker.core.records import GuardActed, GuardAction, PolicyApplied
from felix_broker.core.rules import FROM_RECORDS, Decision, Turn, decides, folds, present
from felix_broker.core.state import State

Digests = Annotated[list[Ref], Field(max_length=limits.PAGE_ITEMS)]


class NotePolicy(Command):
    serial: Count
    refuses: Line | None = None


class NoteGuard(Command):
    task: Key
    guard: Name
    on: Stage
    action: GuardAction
    reason: Line
    tool: Key | None = None
    digest: Ref
    """Of all that it is about. A later attempt that meets the same adds no record."""
    approved: Digests = Field(default_factory=list)


class FindVerdicts(Command):
    digests: Digests


@decides("task.claim", "closes", tokens=("runtime",))
def policy_note(turn: Turn, command: NotePolicy) -> Decision:
    applied: PolicyApplied = {"kind": "policy_applied", "serial": command.serial, **present(refuses=command.refuses)}
    return Decision([] if turn.state.policy == (command.serial, command.refuses) else [applied], {})


@decides("spend.write", tokens=("runtime",))
def guard_note(turn: Turn, command: NoteGuard) -> Decision:
    acted: GuardActed = {
        "kind": "guard_acted",
        "task": find_task(turn.state, command.task).id,
        "guard": command.guard,
        "on": command.on,
        "action": command.action,
        "reason": command.reason,
        "digest": command.digest,
        **present(tool=command.tool, approved=command.approved or None),
    }
    return Decision([] if command.digest in turn.state.verdicts else [acted], {})


@decides("spend.write", "reads", tokens=("runtime",))
def guard_verdicts(turn: Turn, command: FindVerdicts) -> Decision:
    """Those that are known. A judge's has its `response`."""
    known = turn.state.verdicts
    found = [
        {"digest": each, FROM_RECORDS: [known[each]] * bool(known[each])} for each in command.digests if each in known
    ]
    return Decision([], {"verdicts": found})


@folds
def policy_applied(state: State, record: PolicyApplied) -> None:
    state.policy = record["serial"], record.get("refuses")


@folds
def guard_acted(state: State, record: GuardActed) -> None:
    state.verdicts.update(dict.fromkeys([record["digest"], *record.get("approved", ())], 0))
