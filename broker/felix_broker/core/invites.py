"""Invites: one token from which many processes each get an agent of their own, under one role and one budget."""

import itertools
from typing import Annotated

from pydantic import Field

from felix_broker.core import agents, limits
from felix_broker.core.agents import Expiry, Role
from felix_broker.core.commands import Command, Name, Ref, WithBudget
from felix_broker.core.errors import Refused
from felix_broker.core.records import InviteAdded, InviteRevoked, LogRecord
from felix_broker.core.rules import TOKENS, Answer, Decision, Turn, decides, folds
from felix_broker.core.state import Invite, State

_NUMBER_CHARS = 5


class AddInvite(WithBudget):
    role: Role
    max_agents: Annotated[int, Field(ge=1, le=limits.AGENTS)] = 64
    prefix: Annotated[Name, Field(max_length=limits.NAME_CHARS - _NUMBER_CHARS)] | None = None
    expires_s: Expiry | None = None


class AboutInvite(Command):
    invite: Name

    def resource(self) -> str:
        return self.invite


class RedeemInvite(AboutInvite):
    slot: Ref
    """The SHA-256 of the slot's key, which itself never enters the log."""
    expires_s: Expiry | None = None


def find_invite(state: State, invite: str) -> Invite:
    if invite not in state.invites:
        raise Refused(
            "not_found", f"This run has no invite {invite!r}. `{state.command_line('agent invites')}` lists them."
        )
    return state.invites[invite]


def _describe(invite: Invite) -> Answer:
    terms = {"invite": invite.id, "role": invite.role, "prefix": invite.prefix, "max_agents": invite.max_agents}
    return terms | {"agents": list(invite.slots.values()), "revoked": invite.revoked}


@decides("run.manage")
def invite_add(turn: Turn, command: AddInvite) -> Decision:
    if len(turn.state.invites) >= limits.AGENTS:
        raise Refused("too_large", f"A run may have at most {limits.AGENTS:,} invites.")
    invite, role, most = agents.new_credentials(turn)["agent"], command.role, command.max_agents
    prefix = command.prefix or role
    added: InviteAdded = {"kind": "invite_added", "invite": invite, "role": role, "prefix": prefix, "max_agents": most}
    token = {"credentials": {"invite": invite}, "expires_s": command.expires_s}
    answer = {"invite": invite, "role": role, "prefix": prefix, "max_agents": most, TOKENS: token}
    return Decision([added, *command.budget_records(f"invite/{invite}")], answer)


@decides("run.manage", "reads")
def invite_list(turn: Turn, command: Command) -> Decision:
    return Decision([], {"invites": [_describe(invite) for invite in turn.state.invites.values()]})


@decides("run.manage", "closes")
def invite_revoke(turn: Turn, command: AboutInvite) -> Decision:
    """Its agents go with it."""
    invite = find_invite(turn.state, command.invite)
    records: list[LogRecord] = [] if invite.revoked else [{"kind": "invite_revoked", "invite": invite.id}]
    for name in invite.slots.values():
        records += agents.revocation(turn.state.agents[name])
    return Decision(records, _describe(invite) | {"revoked": True})


@decides("run.manage")
def invite_redeem(turn: Turn, command: RedeemInvite) -> Decision:
    """Sent by the gateway, once it has verified the invite's token. The same slot gives the same agent again."""
    state, invite = turn.state, find_invite(turn.state, command.invite)
    if invite.revoked:
        raise Refused("denied", "This invite was revoked. Ask an operator for a new one.", {"resource": invite.id})
    if name := invite.slots.get(command.slot):
        if state.agents[name].revoked:
            raise Refused("denied", f"{name} was revoked.", {"resource": name, "slot_revoked": True})
        records, credentials = list[LogRecord](), agents.credentials_of(state, name)
    elif len(invite.slots) >= invite.max_agents:
        message = f"This invite's {invite.max_agents:,} agents are all taken. Close a window, or make a larger invite."
        raise Refused("too_large", message)
    else:
        agents.require_room(state)
        name = next(each for n in itertools.count(1) if (each := f"{invite.prefix}-{n}") not in state.agents)
        credentials = agents.new_credentials(turn)
        records = [{**agents.added(name, invite.role, credentials), "invite": invite.id, "slot": command.slot}]
    token = {"credentials": {"agent": credentials["agent"]}, "expires_s": command.expires_s}
    return Decision(records, {"name": name, "role": invite.role, TOKENS: token})


@folds
def invite_added(state: State, record: InviteAdded) -> None:
    state.invites[record["invite"]] = Invite(record["invite"], record["role"], record["prefix"], record["max_agents"])


@folds
def invite_revoked(state: State, record: InviteRevoked) -> None:
    state.invites[record["invite"]].revoked = True
