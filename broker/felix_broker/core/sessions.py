"""Sessions: one process speaks for an agent, and what it holds lasts as long as it is heard from."""

from collections.abc import Iterator
from typing import Annotated

from pydantic import Field

from felix_broker.core import budgets, claims, leases, limits
from felix_broker.core.commands import Command, Count, WaitingCommand
from felix_broker.core.errors import Refused
from felix_broker.core.lease_conflicts import wake_calls_of
from felix_broker.core.records import AgentGone, AgentJoined, AgentLeft, LogRecord
from felix_broker.core.rules import Decision, Turn, Wait, decides, folds, follows, ticks
from felix_broker.core.state import Agent, State


class Join(WaitingCommand):
    last: bool = False
    """Be refused if the session is still taken, rather than told how long its TTL is."""


class Heartbeat(Command):
    fences: Annotated[
        tuple[Count, ...], Field(max_length=2 * (limits.CLAIMS_PER_AGENT + limits.LEASE_KEYS_PER_AGENT))
    ] = ()
    """What the process knows it holds."""


def require_open(agent: Agent, session: str) -> None:
    if agent.session != session:
        raise Refused("session_lost", f"Another process has joined as {agent.name}, or this one left. Stop this one.")
    if agent.presence != "present":
        # Only a call that was waiting gets here: one that has just arrived has reopened its session.
        raise Refused("session_lost", "The session lapsed during this call. Send it again.", {"again": True})


def joined(agent: Agent, session: str) -> AgentJoined:
    return {"kind": "agent_joined", "agent": agent.name, "session": session}


@decides(None, "reads")
def join(turn: Turn, command: Join) -> Decision | Wait:
    state, agent = turn.state, turn.agent
    if turn.session is None:
        raise Refused("invalid", "A join needs a session id.")
    answer = {"ttl_ms": state.ttl_ms, "joined": not state.ended, "ended": state.ended}
    if state.ended or (agent.presence == "present" and agent.session == turn.session):
        return Decision([], answer)
    if agent.presence != "present":
        state.live.heard_ms[agent.name] = turn.now_ms
        return Decision([joined(agent, turn.session)], answer)
    if turn.may_wait:
        return Wait(("session", agent.name))
    if not command.last:
        return Decision([], answer | {"joined": False})
    raise Refused(
        "held",
        f"Another process is running as {agent.name}. Stop it, or give this one its own agent with "
        f"`{state.command_line('agent add', 'NAME', options=f'--role {agent.role}')}`.",
    )


@decides(None, "closes")
def leave(turn: Turn, command: Command) -> Decision:
    if turn.session is None or turn.agent.session != turn.session:
        return Decision([], {})
    return Decision([{"kind": "agent_left", "agent": turn.agent.name}], {})


@decides(None, "closes")
def confirm(turn: Turn, command: Heartbeat) -> Decision:
    """Says that a claim arrived. From then on a lapse counts against its task, which may be what killed the process."""
    waiting = turn.state.live.granted_ms.keys() & command.fences
    leased = waiting & turn.agent.leases.keys()
    _confirm(
        turn, leased if leased == waiting else waiting.intersection(task.fence for task in turn.agent.claims.values())
    )
    return Decision([], {})


@decides(None, "closes")
def heartbeat(turn: Turn, command: Heartbeat) -> Decision:
    state, named = turn.state, set(command.fences)
    if turn.session is None:
        raise Refused("invalid", "A heartbeat needs a session. Join first.")
    held = claims.held_fences(turn.agent)
    _confirm(turn, held & named)
    # The answer that granted an unnamed fence may still be on its way, so it gets a TTL to be named in.
    forgotten = {
        fence
        for fence in held - named
        if state.live.granted_ms.setdefault(fence, turn.now_ms) + state.ttl_ms <= turn.now_ms
    }
    records = [claims.released(task, "unnamed") for task in turn.agent.claims.values() if task.fence in forgotten]
    # Leases may be many and large, so the writer's own follow-ups release them.
    state.live.loose_leases.update(dict.fromkeys(sorted(forgotten & turn.agent.leases.keys()), "unnamed"))
    return Decision([*records[: limits.PAGE_ITEMS]], {"lost": sorted(named - held)})


def _confirm(turn: Turn, fences: set[int]) -> None:
    turn.state.live.confirmed |= fences
    for fence in fences:
        turn.state.live.granted_ms.pop(fence, None)


@ticks
def lose_silent_agents(state: State, now_ms: int) -> Iterator[list[LogRecord]]:
    live, silent_since_ms = state.live, now_ms - state.ttl_ms
    if live.resumed_ms > silent_since_ms:
        return
    for agent in state.agents.values():
        if agent.presence == "present" and live.heard_ms.get(agent.name, 0) <= silent_since_ms:
            yield [{"kind": "agent_lost", "agent": agent.name}]


@follows
def close_sessions_at_the_end(state: State, now_ms: int) -> Iterator[list[LogRecord]]:
    if state.ended:
        for agent in state.agents.values():
            if agent.presence == "present":
                yield [{"kind": "agent_left", "agent": agent.name, "cause": "run_ended"}]
        for reservation in list(state.reservations.values()):
            yield [budgets.estimated(reservation, "run_ended")]


@follows
def free_what_the_departed_held(state: State, now_ms: int) -> Iterator[list[LogRecord]]:
    while state.live.departed:
        name, _ = state.live.departed.popitem()
        agent = state.agents[name]
        if agent.presence == "present":
            continue
        for task in list(agent.claims.values()):
            if agent.presence == "left":
                yield [claims.released(task, "left")]
            elif task.fence in state.live.granted_ms and task.fence not in state.live.confirmed:
                yield [claims.released(task, "unnamed")]
            else:
                yield claims.lapsed(task, "lost")
        for lease in list(agent.leases.values()):
            yield [
                leases.ended(lease, "lease_lapsed" if agent.presence == "lost" else "lease_released", agent.presence)
            ]
        # One that left may still settle. The spend proxy may have reserved for a lost one since.
        for reservation in list(agent.reservations.values()) if agent.presence == "lost" else ():
            if reservation.id < agent.changed:
                yield [budgets.estimated(reservation, "lost")]


def _depart(state: State, record: AgentLeft | AgentGone, presence: str) -> Agent:
    agent = state.agents[record["agent"]]
    agent.presence, agent.changed = presence, record["offset"]
    state.live.departed[agent.name] = None
    state.live.wake(("session", agent.name))
    # Its calls that wait for a lease must look again, to find their session gone and leave the line.
    wake_calls_of(state, agent.name)
    return agent


@folds
def agent_joined(state: State, record: AgentJoined) -> None:
    agent = state.agents[record["agent"]]
    agent.presence, agent.session, agent.changed = "present", record["session"], record["offset"]


@folds
def agent_left(state: State, record: AgentLeft) -> None:
    _depart(state, record, "left").session = None


@folds
def agent_lost(state: State, record: AgentGone) -> None:
    _depart(state, record, "lost")
