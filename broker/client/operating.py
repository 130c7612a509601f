"""The client's methods for looking after a run."""

from collections.abc import AsyncIterator
from typing import Any

from broker.client.channel import Answer
from broker.client.connection import Connection

_FOLLOW_WAIT_S = 60


class OperatorMethods(Connection):
    async def run_show(self) -> Answer:
        return await self.call("run_show")

    async def run_end(self) -> Answer:
        """Ends the run for good. It can still be read."""
        return await self.call("run_end")

    async def agent_add(
        self,
        name: str,
        role: str,
        *,
        expires_s: float | None = None,
        budget_microusd: int | None = None,
        budget_tokens: int | None = None,
    ) -> Answer:
        """Returns the new agent's `name`, `role`, `token` and `runtime_token`."""
        budget = {"budget_microusd": budget_microusd, "budget_tokens": budget_tokens}
        return await self.call("agent_add", name=name, role=role, expires_s=expires_s, **budget)

    async def agent_rotate(self, name: str, *, expires_s: float | None = None) -> Answer:
        """Voids an agent's tokens and returns new ones. It also brings a revoked agent back."""
        return await self.call("agent_rotate", name=name, expires_s=expires_s)

    async def agent_revoke(self, name: str) -> Answer:
        return await self.call("agent_revoke", name=name)

    async def agent_list(self) -> list[Answer]:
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
    ) -> Answer:
        """Returns the `invite` id and its `token`. Its agents are `<prefix>-1` and so on, and share its budget."""
        terms = {"max_agents": max_agents, "budget_microusd": budget_microusd, "budget_tokens": budget_tokens}
        return await self.call("invite_add", role=role, prefix=prefix, expires_s=expires_s, **terms)

    async def invite_list(self) -> list[Answer]:
        return list((await self.call("invite_list"))["invites"])

    async def invite_revoke(self, invite: str) -> Answer:
        """Revokes an invite, and the agents that came from it."""
        return await self.call("invite_revoke", invite=invite)

    async def grant_add(self, name: str, action: str, pattern: str | None = None) -> Answer:
        """Returns the `patterns` that the agent now has for the action."""
        return await self.call("grant_add", name=name, action=action, pattern=pattern)

    async def grant_remove(self, name: str, action: str, pattern: str | None = None) -> Answer:
        """Removes one pattern, or with none given the whole action."""
        return await self.call("grant_remove", name=name, action=action, pattern=pattern)

    async def grant_list(self) -> list[Answer]:
        return list((await self.call("grant_list"))["grants"])

    async def log(self, start: int = 1, *, follow: bool = False) -> AsyncIterator[dict[str, Any]]:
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
