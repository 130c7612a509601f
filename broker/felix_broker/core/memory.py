"""A run's use of spaces. Their items outlive it and can be erased, so the log holds only what was recalled."""

from typing import Annotated, NamedTuple

from pydantic import Field

from felix_broker.core import limits, marks
from felix_broker.core.commands import Command, InlineText, Key, Name
from felix_broker.core.errors import Refused
from felix_broker.core.items import Item, ItemText, Reach
from felix_broker.core.names import RUNNER
from felix_broker.core.records import (
    ItemKind,
    LogRecord,
    MemoryAttached,
    MemoryDetached,
    MemoryRecalled,
    MemoryRemembered,
    RecalledItem,
)
from felix_broker.core.roles import MEMORY_ACTIONS, OPERATOR
from felix_broker.core.rules import (
    CARRIED,
    FROM_RECORDS,
    Answer,
    Decision,
    Record,
    Turn,
    Visit,
    decides,
    folds,
    may,
    present,
)
from felix_broker.core.state import Agent, Attachment, State

CARRIED["memory_recalled"] = ("items",)


class AboutSpace(Command):
    space: Name

    def resource(self) -> str:
        return self.space


class Remember(AboutSpace):
    text: ItemText
    replaces: Key | None = None
    kind: ItemKind = "note"
    untrusted: bool = False


class Recall(AboutSpace):
    query: InlineText
    limit: Annotated[int, Field(ge=1, le=limits.ITEMS_PER_RECALL)] = 10
    procedures: bool = False


class Forget(AboutSpace):
    id: Key


class Storing(NamedTuple):
    command: Remember
    item: Item
    reach: Reach


class Finding(NamedTuple):
    command: Recall
    reach: Reach


class Erasing(NamedTuple):
    command: Forget
    reach: Reach


def attached(state: State, space: str, how: Attachment) -> list[LogRecord]:
    """No command of a run leads here. Only an admin attaches a space."""
    if state.ended:
        raise Refused("run_ended", f"Run {state.name} has ended. It can be read, but not changed.")
    if space not in state.spaces and len(state.spaces) >= limits.SPACES_PER_RUN:
        raise Refused("too_large", f"A run may have at most {limits.SPACES_PER_RUN} spaces. Detach one.")
    record: MemoryAttached = {"kind": "memory_attached", "space": space, "scope": how.scope}
    return [] if state.spaces.get(space) == how else [{**record, **present(caller=how.caller)}]


def detached(state: State, space: str) -> list[LogRecord]:
    return [{"kind": "memory_detached", "space": space}] if space in state.spaces and not state.ended else []


def detach(state: State, space: str) -> None:
    del state.spaces[space]
    _grant_the_operator(state)


def summary(state: State) -> Answer:
    return {"spaces": [{"space": name, **how._asdict()} for name, how in state.spaces.items()]} if state.spaces else {}


def spaces_of(state: State, agent: Agent) -> list[str]:
    return [space for space in state.spaces if any(may(agent, action, space) for action in MEMORY_ACTIONS)]


@decides(None)
def memory_remember(turn: Turn, command: Remember) -> Visit:
    name, how = turn.agent.name, _attachment(turn, "memory.write", command.space)
    if command.kind == "conversation" and not _is_a_threads_runner(turn):
        raise Refused("denied", "Only a thread's runner remembers its conversation.", {"resource": command.space})
    if turn.agent.remembered >= limits.ITEMS_PER_AGENT and not command.replaces:
        raise Refused("too_large", f"An agent may remember at most {limits.ITEMS_PER_AGENT:,} items in a run.")
    item = Item(
        **command.model_dump(include={"text", "kind"}),
        untrusted=command.untrusted or marks.carried_by(turn.state, turn.agent) is not None,
        author=name,
        run=turn.state.name,
        thread=turn.state.name if command.kind == "conversation" else None,
        # What a caller asked is kept from other callers, whatever the agents choose to share.
        caller=how.caller if how.scope == "caller" or command.kind != "note" else None,
    )

    def conclude(state: State, stored: Answer) -> Decision:
        record: MemoryRemembered = {
            "kind": "memory_remembered",
            "space": command.space,
            "item": stored["id"],
            "item_kind": command.kind,
            **present(known=stored["known"] or None, replaces=command.replaces),
        }
        return Decision([record], stored)

    return Visit(Storing(command, item, _reach(how)), conclude)


@decides(None)
def memory_recall(turn: Turn, command: Recall) -> Visit:
    reach = _reach(_attachment(turn, "memory.read", command.space))
    if turn.agent.artifact_bytes > limits.ARTIFACT_BYTES_PER_AGENT:
        message = f"An agent may store and recall at most {limits.ARTIFACT_BYTES_PER_AGENT:,} bytes in a run."
        raise Refused("too_large", message)

    def conclude(state: State, found: Answer) -> Decision:
        items: list[RecalledItem] = found["items"]
        record: MemoryRecalled = {
            "kind": "memory_recalled",
            "space": command.space,
            "query": command.query,
            "items": items,
        }
        return Decision([record], {FROM_RECORDS: [state.offset + 1]})

    return Visit(Finding(command, reach._replace(procedures=command.procedures, without=turn.state.name)), conclude)


@decides(None)
def memory_forget(turn: Turn, command: Forget) -> Visit:
    def conclude(state: State, _: Answer) -> Decision:
        about = {"space": command.space, "id": command.id, "forgotten": True}
        return Decision([{"kind": "memory_forgotten", "space": command.space, "item": command.id}], about)

    return Visit(Erasing(command, _reach(_attachment(turn, "memory.write", command.space))), conclude)


def quoted_in(record: Record) -> list[str]:
    """The ids of the items that a record has written or recalled."""
    if record["kind"] == "memory_recalled":
        return [each["id"] for each in record["items"]]
    return [record["item"]] if record["kind"] == "memory_remembered" else []


def _attachment(turn: Turn, action: str, space: str) -> Attachment:
    if space not in turn.state.spaces:
        own = spaces_of(turn.state, turn.agent)
        advice = f"{turn.agent.name} has {', '.join(own)}." if own else "Only an admin can attach it."
        message = f"The space {space!r} is not attached to this run. {advice}"
        raise Refused("denied", message, {"action": action, "resource": space})
    if not _is_a_threads_runner(turn):
        turn.require(action, space)
    return turn.state.spaces[space]


def _is_a_threads_runner(turn: Turn) -> bool:
    return turn.state.thread is not None and turn.agent.name == RUNNER


def _reach(how: Attachment) -> Reach:
    return Reach((how.caller,) if how.scope == "caller" else tuple(dict.fromkeys((None, how.caller))))


def _grant_the_operator(state: State) -> None:
    grants = state.agents[OPERATOR].grants
    for action in MEMORY_ACTIONS:
        grants[action] = list(state.spaces)
        if not state.spaces:
            del grants[action]


@folds
def memory_attached(state: State, record: MemoryAttached) -> None:
    state.spaces[record["space"]] = Attachment(record["scope"], record.get("caller"))
    _grant_the_operator(state)


@folds
def memory_detached(state: State, record: MemoryDetached) -> None:
    detach(state, record["space"])


@folds
def memory_remembered(state: State, record: MemoryRemembered) -> None:
    is_one_more = record["item_kind"] != "conversation" and not record.get("known") and "replaces" not in record
    state.agents[record["by"]].remembered += is_one_more


@folds
def memory_recalled(state: State, record: MemoryRecalled) -> None:
    agent = state.agents[record["by"]]
    agent.artifact_bytes += sum(len(each["text"].encode()) for each in record["items"])
    if any(each["untrusted"] for each in record["items"]):
        for task in agent.claims.values():
            marks.mark(state, task, "memory")
