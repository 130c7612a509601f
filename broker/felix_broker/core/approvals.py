"""People in the loop: an approval of a tool call, or a question. Each is a record, and is decided once."""

import hashlib
import json
from itertools import islice
from typing import Annotated

from pydantic import Field

from felix_broker.core import limits
from felix_broker.core.artifacts import text_fields, text_names
from felix_broker.core.attention import is_awaited
from felix_broker.core.commands import Command, Count, InlineText, Key, Line, Ref, WaitingCommand
from felix_broker.core.errors import Refused
from felix_broker.core.lifecycle import find_task
from felix_broker.core.names import suggest
from felix_broker.core.records import ApprovalAsked, ApprovalDecided
from felix_broker.core.rules import CARRIED, FROM_RECORDS, Answer, Decision, Turn, Wait, decides, folds, present
from felix_broker.core.state import Agent, Approval, State

CARRIED["approval_asked"] = ("time_ms", "tool", "why", "options", *text_names("question"))
CARRIED["approval_decided"] = ("answer", "note")

VERDICTS = ("approve", "deny")


class Ask(Command):
    key: Key
    """Asking the same under the same key gives the same approval, which is how a later attempt finds it again."""
    question: InlineText = ""
    question_ref: Ref | None = None
    tool: Key | None = None
    """Set for a tool call, whose arguments are then the question."""
    options: Annotated[tuple[Line, ...], Field(max_length=limits.OPTIONS_PER_QUESTION)] = ()
    task: Key | None = None
    why: Line | None = None
    """Which rule wants a person, if it is not the manifest's `approvals`."""


class AwaitDecision(WaitingCommand):
    approval: Count


class Decide(Command):
    approval: Count
    answer: InlineText
    note: Line | None = None

    def resource(self) -> str:
        return str(self.approval)


class ListApprovals(Command):
    pending: bool = False
    cursor: Count = 0


def _describe(approval: Approval) -> Answer:
    facts = present(id=approval.id, agent=approval.agent, task=approval.task, decided_by=approval.decided_by)
    return facts | {FROM_RECORDS: [approval.id, approval.decided] if approval.decided else [approval.id]}


def has_asked(agent: Agent, approval: Approval) -> bool:
    """Whoever has taken over the task is waiting for the same approval, and so counts as having asked."""
    return agent.name == approval.agent or approval.task in agent.claims


def _find(state: State, approval: int) -> Approval:
    if approval not in state.approvals:
        advice = f"`{state.command_line('approval list')}` shows them."
        raise Refused("not_found", f"This run has no approval {approval}. {advice}")
    return state.approvals[approval]


@decides("spend.write", tokens=("runtime",))
def approval_ask(turn: Turn, command: Ask) -> Decision:
    state = turn.state
    # The content is part of the key, so that a decision can never be taken for one on something else.
    content = command.model_dump(exclude_defaults=True, exclude={"why"})
    digest = hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
    if digest in state.approval_keys:
        return Decision([], _describe(state.approvals[state.approval_keys[digest]]))
    if command.task is not None:
        find_task(state, command.task)
    options = list(VERDICTS if command.tool else command.options)
    about = present(task=command.task, tool=command.tool, why=command.why)
    question = text_fields(state, "question", command.question, command.question_ref)
    asked: ApprovalAsked = {"kind": "approval_asked", "digest": digest, **about, "options": options, **question}
    return Decision([asked], _describe(Approval(state.offset + 1, turn.agent.name, command.task, ())))


@decides("task.read", "reads", tokens=("agent", "runtime"))
def approval_get(turn: Turn, command: AwaitDecision) -> Decision | Wait:
    approval = _find(turn.state, command.approval)
    if not approval.decided and turn.may_wait and not turn.state.ended:
        return Wait(("approval", approval.id))
    return Decision([], _describe(approval))


@decides("task.read", "reads")
def approval_list(turn: Turn, command: ListApprovals) -> Decision:
    later = (each for each in turn.state.approvals.values() if each.id > command.cursor)
    wanted = (each for each in later if not command.pending or is_awaited(turn.state, each.id))
    page = list(islice(wanted, limits.PAGE_ITEMS + 1))
    cursor = page[-2].id if len(page) > limits.PAGE_ITEMS else None
    return Decision([], {"approvals": [_describe(each) for each in page[: limits.PAGE_ITEMS]], "cursor": cursor})


@decides("approval.decide", "closes")
def approval_decide(turn: Turn, command: Decide) -> Decision:
    approval, name = _find(turn.state, command.approval), turn.agent.name
    if has_asked(turn.agent, approval):
        raise Refused("denied", f"{name} asked for this, so somebody else must decide.", {"resource": str(approval.id)})
    if approval.decided:
        raise Refused("conflict", f"{approval.decided_by} has already decided this.", _describe(approval))
    answer = _choice(approval.options, command.answer)
    about = present(task=approval.task, note=command.note)
    decided: ApprovalDecided = {"kind": "approval_decided", "approval": approval.id, "answer": answer, **about}
    return Decision([decided], {"id": approval.id, "answer": answer, "decided_by": name})


def _choice(options: tuple[str, ...], answer: str) -> str:
    if not answer.strip():
        raise Refused("invalid", "answer: it must not be empty.", {"field": "answer"})
    if not options or answer in options:
        return answer
    for option in options:
        if option.casefold() == answer.strip().casefold():
            return option
    message = f"answer: the options are {', '.join(map(repr, options))}.{suggest(answer, options)}"
    raise Refused("invalid", message, {"field": "answer"})


@folds
def approval_asked(state: State, record: ApprovalAsked) -> None:
    offset = state.approval_keys[record["digest"]] = record["offset"]
    state.approvals[offset] = Approval(offset, record["by"], record.get("task"), tuple(record["options"]))


@folds
def approval_decided(state: State, record: ApprovalDecided) -> None:
    approval = state.approvals[record["approval"]]
    approval.decided, approval.decided_by = record["offset"], record["by"]
    state.live.wake(("approval", approval.id))
