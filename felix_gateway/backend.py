"""What the gateway's routes stand on: the home's keys, and the broker as one of its clients finds it."""

import asyncio
import time
from collections.abc import AsyncIterator, Coroutine
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import replace
from typing import Any, TypeVar

from agents_run.serving.statuses import blaming_the_token
from felix_broker.client.admin import Admin
from felix_broker.client.agent import Agent, connect
from felix_broker.client.connection import Connection
from felix_broker.client.shared_link import SharedLink
from felix_broker.core.errors import Unavailable
from felix_broker.core.passes import GATEWAY
from felix_broker.core.roles import OPERATOR
from felix_broker.wire.signing import Keys
from felix_broker.wire.tokens import Identity, read_token, unsigned
from felix_gateway.oidc.people import People
from felix_gateway.oidc.settings import OidcSettings
from felix_gateway.principal import Principal
from felix_gateway.rates import TenantRates
from felix_gateway.revoking import Revoked
from felix_mcp.http_callers import HttpCallers

C = TypeVar("C", bound=Connection)

_PATIENCE_S = 10
_FAILOVER_S = 45
"""A request sits out the loss of a broker or of a NATS node."""
# `/join` hashes the key that it is given, so no window can ask for this slot.
_PROXY_SLOT = "f" * 64
_TAKE_SCOPES = ("turn_submit", "service_list")


class _Vouching(Admin):
    """Tells the broker the scopes of a JWT, which only the gateway has seen."""

    scopes: tuple[str, ...] = ()

    async def call(self, op: str, /, **arguments: Any) -> dict[str, Any]:
        return await super().call(op, **arguments | ({"scopes": self.scopes} if op in _TAKE_SCOPES else {}))


class Backend:
    def __init__(
        self, keys: Keys, nats_url: str, revoked: Revoked, rates: TenantRates, oidc: OidcSettings | None
    ) -> None:
        self.keys, self.revoked, self.rates = keys, revoked, rates
        self.people: People | None = None
        if oidc is not None:
            from felix_gateway.oidc.provider import Provider

            self.people = People(Provider(oidc), self.own_admin, revoked.has)
        self.nats_url = nats_url
        """Where the gateway reaches NATS. The address in a token is never dialled."""
        self.callers = HttpCallers(nats_url)
        self._link: SharedLink | None = None
        self._linking = asyncio.Lock()
        self._clients: set[Connection] = set()
        self._background: set[asyncio.Task[None]] = set()
        self._is_stopping = False

    async def stop(self) -> None:
        """Every agent over HTTP leaves, and the calls that are waiting end."""
        self._is_stopping = True
        await asyncio.gather(self.callers.close(), *(each.close() for each in list(self._clients)))

    async def aclose(self) -> None:
        for task in self._background:
            task.cancel()
        if self._link is not None:
            await self._link.aclose()

    def in_background(self, work: Coroutine[Any, Any, None]) -> None:
        self._background.add(task := asyncio.create_task(work))
        task.add_done_callback(self._background.discard)

    def attached(self, token: str) -> AbstractAsyncContextManager[Agent]:
        """As `connect`, on the gateway's own connection. The token must have been verified."""
        return self._sharing(Agent(token, patience_s=_FAILOVER_S))

    def admin(self, caller: Principal) -> AbstractAsyncContextManager[Admin]:
        """For an admin, a person or a key. A key's is good only for the methods that tell the broker of the key."""
        identity = Identity("admin", caller.identity.tenant, (caller.held or GATEWAY).credential, self.nats_url)
        admin = _Vouching(unsigned(identity), patience_s=_FAILOVER_S)
        admin._api_key, admin.scopes = caller.api_key, caller.scopes
        return self._sharing(admin)

    def own_admin(self, tenant: str) -> AbstractAsyncContextManager[Admin]:
        """With every right, for what the gateway does on nobody's behalf or has narrowed itself."""
        identity = Identity("admin", tenant, GATEWAY.credential, self.nats_url)
        return self._sharing(Admin(unsigned(identity), patience_s=_FAILOVER_S))

    def operator_of_thread(self, caller: Principal, run: str) -> AbstractAsyncContextManager[Agent]:
        """Once the broker has said that the caller may reach it. A user is there under their own name and role."""
        held = caller.held if caller.held and caller.kind == "admin" else GATEWAY
        tenant, credential = caller.identity.tenant, held.credential_in_a_run
        return self.attached(unsigned(Identity("agent", tenant, credential, self.nats_url, None, run, run, held.name)))

    async def confirm(self, caller: Principal) -> None:
        """Raises `Refused` for a key that is not good."""
        if caller.api_key:
            async with self.admin(caller) as admin:
                await admin.call("key_check", api_key=caller.api_key)

    @asynccontextmanager
    async def _sharing(self, client: C) -> AsyncIterator[C]:
        if self._link is None:
            async with self._linking:
                if self._link is None:
                    await (link := SharedLink(self.nats_url, self.keys.broker_token())).open()
                    self._link = link
        if self._is_stopping:
            raise Unavailable("The gateway is stopping. Try again shortly.")
        self._clients.add(self._link.attach(client))
        try:
            yield client
        finally:
            self._clients.remove(client)
            await client.close()

    def connect(self, token: str) -> AbstractAsyncContextManager[Agent]:
        """As that agent and under its grants, without taking its session."""
        return connect(token, join=False, url=self.nats_url, patience_s=_PATIENCE_S)

    async def redeem(self, invite: Principal, slot: str) -> dict[str, Any]:
        """The agent in that slot. Its token lasts no longer than the invite."""
        life_s = None if invite.expires_at_s is None else max(invite.expires_at_s - time.time() - 1, 1)
        arguments = {"invite": invite.identity.credential, "slot": slot, "expires_s": life_s}
        return await self._as_operator(invite, "invite_redeem", arguments)

    async def runtime_token(self, caller: Principal) -> str:
        """What the spend proxy pays with. No caller is ever shown it."""
        agent = caller.identity
        if caller.kind == "invite":
            agent = read_token((await self.redeem(caller, _PROXY_SLOT))["token"])
        credential = agent.credential if agent.token_id is None else OPERATOR
        found = await self._as_operator(caller, "agent_runtime", {"credential": credential})
        return self.keys.token(replace(agent, kind="runtime", credential=found["credential"]))

    async def _as_operator(self, caller: Principal, command: str, arguments: dict[str, Any]) -> dict[str, Any]:
        operator = replace(caller.identity, kind="agent", credential=GATEWAY.credential_in_a_run, name=OPERATOR)
        token = self.keys.token(operator, expires_s=2 * _PATIENCE_S)
        async with blaming_the_token(), self.connect(token) as client:
            return await client.call(command, **arguments)
