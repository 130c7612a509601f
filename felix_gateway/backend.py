"""What the gateway's routes stand on: the home's keys, and the broker as one of its clients finds it."""

import time
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace
from typing import Any

from agents_run.serving.statuses import blaming_the_token
from felix_broker.client.agent import Agent, connect
from felix_broker.core.roles import OPERATOR
from felix_broker.wire.signing import Keys
from felix_broker.wire.tokens import read_token
from felix_gateway.auth import Principal

_PATIENCE_S = 10
# `/join` hashes the key that it is given, so no window can ask for this slot.
_PROXY_SLOT = "f" * 64


@dataclass(frozen=True)
class Backend:
    keys: Keys
    nats_url: str
    """Where the gateway reaches NATS. The address in a token is never dialled."""

    def connect(self, token: str) -> AbstractAsyncContextManager[Agent]:
        """As that agent and under its grants, without taking its session."""
        return connect(token, join=False, url=self.nats_url, patience_s=_PATIENCE_S)

    async def redeem(self, invite: Principal, slot: str) -> dict[str, Any]:
        """The agent in that slot. Its token lasts no longer than the invite."""
        life_s = None if invite.expires_at_s is None else max(invite.expires_at_s - time.time() - 1, 1)
        arguments = {"invite": invite.identity.credential, "slot": slot, "expires_s": life_s}
        return await self._as_operator(invite, "invite_redeem", arguments)

    async def runtime_token(self, caller: Principal) -> str:
        """What the spend proxy pays with. It never leaves this process."""
        agent = caller.identity
        if caller.kind == "invite":
            agent = read_token((await self.redeem(caller, _PROXY_SLOT))["token"])
        found = await self._as_operator(caller, "agent_runtime", {"credential": agent.credential})
        return self.keys.token(replace(agent, kind="runtime", credential=found["credential"]))

    async def _as_operator(self, caller: Principal, command: str, arguments: dict[str, Any]) -> dict[str, Any]:
        operator = replace(caller.identity, kind="agent", credential=OPERATOR, name=OPERATOR)
        token = self.keys.token(operator, expires_s=2 * _PATIENCE_S)
        async with blaming_the_token(), self.connect(token) as client:
            return await client.call(command, **arguments)
