"""Agents and their credentials. A token is valid for as long as the log says that its credential is."""

import hashlib
from typing import Annotated, Literal

from pydantic import Field

from felix_broker.core import limits
from felix_broker.core.commands import AnyCase, Command, Name, WithBudget
from felix_broker.core.errors import Refused
from felix_broker.core.names import suggest
from felix_broker.core.records import AgentAdded, AgentGone, AgentRotated, LogRecord
from felix_broker.core.roles import OPERATOR, PERSON, starting_grants
from felix_broker.core.rules import TOKENS, Answer, Decision, Turn, decides, folds, may
from felix_broker.core.state import EVERYTHING, Agent, Credential, State

Expiry = Annotated[float, Field(ge=1, le=100 * 365 * 86_400)]
Role = Annotated[Literal["worker", "planner", "viewer", "operator"], AnyCase]


class AboutAgent(Command):
    name: Name

    def resource(self) -> str:
        return self.name


class RotateAgent(AboutAgent):
    expires_s: Expiry | None = None


class AddAgent(RotateAgent, WithBudget):
    role: Role


class AboutCredential(Command):
    credential: Name


def find_agent(state: State, name: str) -> Agent:
    if name not in state.agents:
        raise Refused("not_found", f"This run has no agent {name!r}.{suggest(name, state.agents)}", {"agent": name})
    return state.agents[name]


def can_claim(agent: Agent, queue: str) -> bool:
    return not agent.revoked and may(agent, "task.claim", queue)


def describe_agent(agent: Agent) -> Answer:
    return {
        "name": agent.name,
        "role": agent.role,
        "state": agent.state,
        "revoked": agent.revoked,
        "tasks": [task for task, _ in zip(agent.claims, range(3), strict=False)],
        "claims": len(agent.claims),
        "leases": len(agent.leases),
        "unread": len(agent.unread),
    }


def added(name: str, role: str, credentials: dict[str, str]) -> AgentAdded:
    grants = starting_grants(role, name)
    return {"kind": "agent_added", "agent": name, "role": role, "grants": grants, "credentials": credentials}


@decides("run.manage")
def agent_add(turn: Turn, command: AddAgent) -> Decision:
    if command.name in turn.state.agents and turn.state.agents[command.name].role == PERSON:
        raise Refused("conflict", f"{command.name} is the name of a person in this run. Give the agent another.")
    if command.name in turn.state.agents:
        raise Refused(
            "conflict",
            f"This run already has an agent {command.name!r}. Pick another name, "
            f"or get a new token with `{turn.state.command_line('agent rotate', command.name)}`.",
        )
    require_room(turn.state)
    credentials = new_credentials(turn)
    records = [added(command.name, command.role, credentials), *command.budget_records(f"agent/{command.name}")]
    return Decision(records, _tokens(command, command.role, credentials))


@decides("run.manage", "closes")
def agent_rotate(turn: Turn, command: RotateAgent) -> Decision:
    agent = managed(turn, command.name)
    credentials = new_credentials(turn)
    return Decision(rotation(agent, credentials), _tokens(command, agent.role, credentials))


@decides("run.manage", "closes")
def agent_revoke(turn: Turn, command: AboutAgent) -> Decision:
    agent = managed(turn, command.name)
    return Decision(revocation(agent), {"name": agent.name, "revoked": True})


@decides(None, "reads")
def agent_list(turn: Turn, command: Command) -> Decision:
    return Decision([], {"agents": [describe_agent(each) for each in members(turn.state)]})


@decides("run.manage", "reads")
def agent_runtime(turn: Turn, command: AboutCredential) -> Decision:
    """The id of the runtime credential that goes with an agent's. Only a holder of the keys can make it a token."""
    given = turn.state.credentials.get(command.credential)
    if given is None or not given.valid:
        raise Refused("denied", "This token was revoked or replaced. Ask an operator for a new one.")
    if (runtime := credentials_of(turn.state, given.agent).get("runtime")) is None:
        raise Refused("denied", f"{given.agent} cannot spend. Use a token from `agents-tool agent add`.")
    return Decision([], {"name": given.agent, "credential": runtime})


def members(state: State) -> list[Agent]:
    return [agent for agent in state.agents.values() if agent.name != OPERATOR and agent.role != PERSON]


def managed(turn: Turn, name: str) -> Agent:
    if name == OPERATOR:
        raise Refused("invalid", "name: `operator` is the command line's own identity, which cannot be changed.")
    if (agent := find_agent(turn.state, name)).role == PERSON:
        raise Refused("invalid", f"name: {name} is a person, whose role decides. See `agents-tool user --help`.")
    return agent


def require_room(state: State) -> None:
    if len(state.agents) > limits.AGENTS:
        raise Refused("too_large", f"A run may have at most {limits.AGENTS:,} agents.")


def credentials_of(state: State, name: str) -> dict[str, str]:
    return {each.kind: key for key, each in state.credentials.items() if each.agent == name and each.valid}


def rotation(agent: Agent, credentials: dict[str, str]) -> list[LogRecord]:
    return [{"kind": "agent_rotated", "agent": agent.name, "credentials": credentials}, *_eviction(agent, "rotated")]


def revocation(agent: Agent) -> list[LogRecord]:
    return [] if agent.revoked else [{"kind": "agent_revoked", "agent": agent.name}, *_eviction(agent, "revoked")]


def _eviction(agent: Agent, cause: str) -> list[LogRecord]:
    return [{"kind": "agent_left", "agent": agent.name, "cause": cause}] if agent.session else []


def new_credentials(turn: Turn) -> dict[str, str]:
    # Not secret, but never repeated: a run restored from a backup must not give an old token a new owner.
    seed = f"{turn.state.offset} {turn.now_ms} {turn.command_id}"
    return {kind: hashlib.sha256(f"{kind} {seed}".encode()).hexdigest()[:12] for kind in ("agent", "runtime")}


def _tokens(command: RotateAgent, role: str, credentials: dict[str, str]) -> Answer:
    return {"name": command.name, "role": role, TOKENS: {"credentials": credentials, "expires_s": command.expires_s}}


def _void_credentials(state: State, name: str) -> None:
    for key, credential in state.credentials.items():
        if credential.agent == name:
            state.credentials[key] = credential._replace(valid=False)
    state.live.wake(EVERYTHING)


def _admit_credentials(state: State, record: AgentAdded | AgentRotated) -> None:
    for kind, key in record["credentials"].items():
        state.credentials[key] = Credential(record["agent"], kind, valid=True)


@folds
def agent_added(state: State, record: AgentAdded) -> None:
    grants = {action: list(patterns) for action, patterns in record["grants"].items()}
    state.agents[record["agent"]] = Agent(record["agent"], record["role"], grants, changed=record["offset"])
    _admit_credentials(state, record)
    if "invite" in record:
        state.agents[record["agent"]].invite = record["invite"]
        state.invites[record["invite"]].slots[record["slot"]] = record["agent"]


@folds
def agent_rotated(state: State, record: AgentRotated) -> None:
    _void_credentials(state, record["agent"])
    _admit_credentials(state, record)
    agent = state.agents[record["agent"]]
    agent.revoked, agent.changed = False, record["offset"]


@folds
def agent_revoked(state: State, record: AgentGone) -> None:
    _void_credentials(state, record["agent"])
    agent = state.agents[record["agent"]]
    agent.revoked, agent.changed = True, record["offset"]
