"""The way into the core: a call becomes a decision, and records become state.

The caller supplies the time, and puts each list of records on the log in the order in which it applies them.
"""

import dataclasses
import math
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from felix_broker.core import (
    approvals,
    attention,
    board,
    claims,
    dispatch,
    grants,
    guarding,
    invites,
    leases,
    ledgers,
    limits,
    marks,
    memory,
    mending,
    needs,
    people,
    refusals,
    runs,
    sessions,
    steps,
    tasks,
    turns,
)
from felix_broker.core.agents import require_room
from felix_broker.core.commands import Command, WaitingCommand, parse
from felix_broker.core.errors import Refused
from felix_broker.core.names import suggest
from felix_broker.core.records import LogRecord
from felix_broker.core.rules import (
    FOLDS,
    FOLLOW_UPS,
    RULES,
    TICKS,
    Answer,
    Decision,
    Record,
    Rule,
    Turn,
    Visit,
    Wait,
    denial,
)
from felix_broker.core.state import Agent, Credential, State

# Importing a concern registers its rules and folds. The others come in through these.
CONCERNS = (
    approvals, board, dispatch, grants, guarding, invites, ledgers, memory, mending, needs, runs, sessions, steps,
    tasks, turns,
)  # fmt: skip


@dataclass(slots=True)
class Call:
    """One command from one credential. The transport vouches for `credential`; the rest is the sender's word."""

    credential: str
    id: str
    op: str
    arguments: Any
    session: str | None = None
    command: Command | None = None
    """The arguments once checked, kept for a call that waits."""


def fold(state: State, records: Iterable[Record]) -> None:
    """Applies logged records. Kinds from a later version are skipped."""
    for record in records:
        state.offset, state.time_ms = record["offset"], record["time_ms"]
        if record["by"] is not None:
            state.agents[record["by"]].records += 1
            state.active_ms = state.time_ms
        if apply := FOLDS.get(kind := record["kind"]):
            apply(state, record)
        if kind in attention.MOVES:
            state.moved_ms = state.time_ms
        if note := attention.NOTES.get(kind):
            note(state, record)
        if state.marked and (spread := marks.NOTES.get(kind)):
            spread(state, record)
    state.live.wake(runs.LOG)


def stamp(state: State, records: list[LogRecord], by: str | None, now_ms: int) -> list[Any]:
    """Gives records their place in the log."""
    time_ms = max(now_ms, state.time_ms)
    return [{"offset": n, "time_ms": time_ms, "by": by, **record} for n, record in enumerate(records, state.offset + 1)]


def hear(state: State, call: Call, now_ms: int) -> list[Record]:
    """Notes a call's arrival as a sign of life. Apply the records, which reopen a lapsed session, before deciding.

    They also add a person who is new to the run.
    """
    credential, agent = people.sender(state, call.credential)
    if agent.name not in state.agents:
        may_write = not people.only_looks(call.op) and (not state.ended or call.op in _AFTER_THE_END)
        return stamp(state, people.entry(state, agent), None, now_ms) if may_write else []
    if call.session is None or call.session != agent.session or not credential.valid or state.ended:
        return []
    state.live.heard_ms[agent.name] = now_ms
    if agent.presence == "present" or call.op == "leave":
        return []
    return stamp(state, [sessions.joined(agent, call.session)], agent.name, now_ms)


def decide(
    state: State, call: Call, now_ms: int, *, patient: bool = True, offered: Container[int] | None = None
) -> Decision | Wait | Visit:
    """What a call leads to. With `patient` false its time is up, and it waits for nothing but an offer."""
    credential, agent = people.sender(state, call.credential)
    try:
        rule, command = _admit(state, call, credential, agent)
        may_wait = patient and isinstance(command, WaitingCommand) and command.wait_s > 0
        turn = Turn(state, now_ms, agent, call.session, call.id, may_wait, offered)
        outcome = rule.decide(turn, command)
    except Refused as refusal:
        return refuse(state, call, refusal, now_ms)
    if isinstance(outcome, Wait | Visit):
        return outcome
    forget(state, call)
    return Decision(stamp(state, outcome.records, agent.name, now_ms), outcome.answer) if outcome.records else outcome


def conclude(state: State, call: Call, visit: Visit, found: Answer, now_ms: int) -> Decision:
    """What a call leads to, once the store has given what it went for."""
    if state.ended:
        return Decision([], Refused("run_ended", f"Run {state.name} ended while this {call.op} was under way."))
    records, answer = visit.conclude(state, found)
    return Decision(stamp(state, records, people.sender(state, call.credential)[1].name, now_ms), answer)


def refuse(state: State, call: Call, refusal: Refused, now_ms: int) -> Decision:
    """A refusal, with its record if it is of a kind that is logged."""
    _, agent = people.sender(state, call.credential)
    forget(state, call)
    entry = people.entry(state, agent) if refusals.is_logged(refusal) and not state.ended else []
    logged = not state.ended and (entry or agent.name in state.agents) and _has_records_left(state, agent)
    records = refusals.refused(state, agent.name, call.op, refusal, now_ms) if logged else []
    return Decision(stamp(state, entry + records, agent.name, now_ms), refusal)


def forget(state: State, call: Call) -> None:
    """Notes that a call waits no more."""
    if call.op == "lease_take":
        leases.stop_waiting(state, people.sender(state, call.credential)[1].name, call.id)


def follow_up(state: State, now_ms: int) -> Iterator[list[Record]]:
    """The records that the last change calls for. Apply each list before taking the next."""
    offset = None
    while offset != state.offset and has_follow_ups(state):
        offset = state.offset
        for step in FOLLOW_UPS:
            for records in step(state, now_ms):
                yield stamp(state, records, None, now_ms)


def has_follow_ups(state: State) -> bool:
    """False after nearly every command, which then need not ask each follow-up in turn."""
    live = state.live
    return bool(live.unsettled or live.outdated or live.departed or live.loose_leases or state.ended or state.thread)


def tick(state: State, now_ms: int) -> Iterator[list[Record]]:
    """The records that the passing of time calls for. Apply each list before taking the next."""
    if not state.ended:
        for step in TICKS:
            for records in step(state, now_ms):
                yield stamp(state, records, None, now_ms)
            yield from follow_up(state, now_ms)


def first_due_ms(state: State) -> float:
    """Unless a call changes something, no tick before this time has anything to do."""
    live = state.live
    if state.ended:
        return math.inf
    if state.reservations or live.refusals or live.retry_passed_over:
        return 0
    heard_ms = (live.heard_ms.get(each.name, 0) for each in state.agents.values() if each.presence == "present")
    silent_ms = max(min(heard_ms, default=math.inf), live.resumed_ms) + state.ttl_ms
    return min([silent_ms, *(task.due_ms for task in state.timed.values())])


def restore(state: State, saved: State) -> None:
    """Makes a new state that of a snapshot, and works out again what folding would have left in `live`."""
    for field in dataclasses.fields(State):
        if field.name != "live":
            setattr(state, field.name, getattr(saved, field.name))
    for lease in state.leases.values():
        leases.index(state, lease)
    for task in state.posted:
        if task.leases and task.fence and task.status not in ("claimed", "done"):
            claims.index_lapsed(state, task)


def resume(state: State, now_ms: int) -> None:
    """Gives everything live a fresh TTL, since its holder could not be heard while the writer was away."""
    state.live.resumed_ms, state.live.resumed_offset = now_ms, state.offset
    state.live.granted_ms = dict.fromkeys(state.live.granted_ms, now_ms)


def _admit(state: State, call: Call, credential: Credential, agent: Agent) -> tuple[Rule, Command]:
    rule = RULES.get(call.op)
    if not credential.valid:
        raise Refused("denied", f"This token of {agent.name} was revoked or replaced. Ask an operator for a new one.")
    if rule is None:
        raise Refused("invalid", f"There is no command {call.op!r}.{suggest(call.op, RULES)}")
    if credential.kind not in rule.tokens:
        raise Refused("denied", f"{call.op} needs the {rule.tokens[0]} token, and this is the {credential.kind} token.")
    if rule.action is not None and rule.action not in agent.grants:
        raise denial(agent, rule.action, _aim(rule, call))
    if call.command is None:
        call.command = parse(rule.model, call.arguments)
    if state.ended:
        if rule.effect != "reads" and call.op not in _AFTER_THE_END:
            raise Refused("run_ended", f"Run {state.name} has ended. It can be read, but not changed.")
    elif call.session is not None and call.op not in ("join", "leave"):
        sessions.require_open(agent, call.session)
    if agent.name not in state.agents and not (people.only_looks(call.op) or (state.ended and call.op == "join")):
        require_room(state)
    if rule.effect == "opens" and not _has_records_left(state, agent):
        message = f"A run may have at most {limits.RECORDS:,} records, and {agent.name} has used its share."
        raise Refused("too_large", f"{message} Carry on in a new run.")
    return rule, call.command


_AFTER_THE_END = (
    "leave",
    "run_end",
    "agent_revoke",
    "agent_rotate",
    "agent_add",
    "invite_revoke",
    "message_mark_read",
    "spend_hold",
    "spend_settle",
    "model_call_log",
)


def _aim(rule: Rule, call: Call) -> str | None:
    try:
        return parse(rule.model, call.arguments).resource()
    except Refused:
        return None


def _has_records_left(state: State, agent: Agent) -> bool:
    # An agent may never have used more than remains, so no one agent can use up the run.
    return limits.RECORDS - state.offset > (0 if "run.manage" in agent.grants else agent.records)
