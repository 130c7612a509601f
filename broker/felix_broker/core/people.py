"""People in a run. One is added to it by their first command that may write, and has the grants of their pass."""

import itertools
from dataclasses import replace

from felix_broker.core import limits
from felix_broker.core.passes import IN_A_RUN, read_pass
from felix_broker.core.records import LogRecord
from felix_broker.core.roles import OPERATOR, PERSON, starting_grants
from felix_broker.core.rules import RULES
from felix_broker.core.state import Agent, Credential, State

_VIEWERS_GRANTS = starting_grants("viewer", "")


def sender(state: State, credential: str) -> tuple[Credential, Agent]:
    """Who sends with this credential. A person's `Agent` is a copy, and may be of somebody who is not in the run."""
    if not credential.startswith(IN_A_RUN):
        found = state.credentials[credential]
        return found, state.agents[found.agent]
    held, operator = read_pass(credential), state.agents[OPERATOR]
    if not held.person:
        return state.credentials[OPERATOR], operator
    name = _name_in(state, held.person)
    role, grants = ("operator", operator.grants) if held.is_at_least("operator") else ("viewer", _VIEWERS_GRANTS)
    agent = replace(state.agents.get(name) or Agent(name, PERSON, {}, 0), role=role, grants=grants, changed=0)
    return Credential(name, "agent", valid=True), agent


def entry(state: State, agent: Agent) -> list[LogRecord]:
    """What must be on the log before any record of this sender's. Nothing if they are in the run, or it is full."""
    return [] if agent.name in state.agents or len(state.agents) > limits.AGENTS else [added(agent.name)]


def only_looks(op: str) -> bool:
    """That leaves no trace, unless it is refused."""
    return op not in RULES or (RULES[op].effect == "reads" and op != "join")


def added(name: str) -> LogRecord:
    return {"by": None, "kind": "agent_added", "agent": name, "role": PERSON, "grants": {}, "credentials": {}}


def is_person(state: State, name: str) -> bool:
    return name not in state.agents or state.agents[name].role == PERSON


def is_in_charge(state: State, name: str | None) -> bool:
    """The built-in operator or a person, and so no agent, whatever it has been granted."""
    return name == OPERATOR or (name is not None and is_person(state, name))


def mailboxes(state: State, agent: Agent) -> list[Agent]:
    """Agents ask `operator` for a person, so whoever operates the run reads and answers that mail too."""
    return [agent, state.agents[OPERATOR]] if agent.role == "operator" and is_person(state, agent.name) else [agent]


def _name_in(state: State, person: str) -> str:
    """Their own, unless an agent had it first. No user's name has this ending."""
    others = (f"{person}-person{number if number > 1 else ''}" for number in itertools.count(1))
    return next(name for name in itertools.chain([person], others) if is_person(state, name))
