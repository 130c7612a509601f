"""The client's methods for looking after a run."""

from __future__ import annotations

from collections.abc import AsyncIterator

from felix_broker.client import typed
from felix_broker.client.connection import Connection

_FOLLOW_WAIT_S = 60


class OperatorMethods(Connection):
    async def run_show(self) -> typed.RunSummary:
        return await self._ask("run_show")

    async def run_end(self) -> typed.RunEnding:
        """Ends the run for good. It can still be read."""
        return await self._ask("run_end")

    async def agent_add(
        self,
        name: str,
        role: str,
        *,
        expires_s: float | None = None,
        budget_microusd: int | None = None,
        budget_tokens: int | None = None,
    ) -> typed.AgentTokens:
        budget = {"budget_microusd": budget_microusd, "budget_tokens": budget_tokens}
        return await self._ask("agent_add", name=name, role=role, expires_s=expires_s, **budget)

    async def agent_rotate(self, name: str, *, expires_s: float | None = None) -> typed.AgentTokens:
        """Voids an agent's tokens and returns new ones. It also brings a revoked agent back."""
        return await self._ask("agent_rotate", name=name, expires_s=expires_s)

    async def agent_revoke(self, name: str) -> typed.Revocation:
        return await self._ask("agent_revoke", name=name)

    async def agent_list(self) -> list[typed.AgentSummary]:
        return list((await self.call("agent_list"))["agents"])

    async def invite_add(
        self,
        role: str,
        *,
        max_agents: int | None = None,
        prefix: str | None = None,
        budget_microusd: int | None = None,
        budget_tokens: int | None = None,
        expires_s: float | None = None,
    ) -> typed.NewInvite:
        """An invite's agents are `<prefix>-1` and so on, and share its budget."""
        terms = {"max_agents": max_agents, "budget_microusd": budget_microusd, "budget_tokens": budget_tokens}
        return await self._ask("invite_add", role=role, prefix=prefix, expires_s=expires_s, **terms)

    async def invite_list(self) -> list[typed.InviteSummary]:
        return list((await self.call("invite_list"))["invites"])

    async def invite_revoke(self, invite: str) -> typed.InviteSummary:
        """Revokes an invite, and the agents that came from it."""
        return await self._ask("invite_revoke", invite=invite)

    async def grant_add(self, name: str, action: str, pattern: str | None = None) -> typed.Grant:
        """Returns the `patterns` that the agent now has for the action."""
        return await self._ask("grant_add", name=name, action=action, pattern=pattern)

    async def grant_remove(self, name: str, action: str, pattern: str | None = None) -> typed.Grant:
        """Removes one pattern, or with none given the whole action."""
        return await self._ask("grant_remove", name=name, action=action, pattern=pattern)

    async def grant_list(self) -> list[typed.Grant]:
        return list((await self.call("grant_list"))["grants"])

    async def log(self, start: int = 1, *, follow: bool = False) -> AsyncIterator[typed.LogRecord]:
        """The run's records from offset `start`: to the present end, or with `follow` until the run ends."""
        end = None
        while True:
            answer = await self.call("log_read", start=start, wait_s=_FOLLOW_WAIT_S if follow else 0)
            for record in answer["records"]:
                start = record["offset"] + 1
                yield record
            if end is None and (not follow or answer["ended"]):
                end = answer["offset"]
            if end is not None and start > end:
                return
