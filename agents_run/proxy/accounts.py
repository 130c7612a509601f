"""A pooled connection to the broker for each token in use. The broker checks it afresh at every reservation."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from agents_run.proxy.mount import Issuer
from agents_run.proxy.threads import Threads
from broker.client.agent import Agent
from broker.core.errors import Refused

_POOLED = 256
_PATIENCE_S = 20


@dataclass
class Account:
    client: Agent
    threads: Threads = field(default_factory=Threads)
    logging: asyncio.Lock = field(default_factory=asyncio.Lock)
    """A call is logged before the one that follows it."""
    users: int = 0


class Accounts:
    def __init__(self, issuer: Issuer) -> None:
        self._issuer = issuer
        self._pool: dict[str, Account] = {}

    @asynccontextmanager
    async def use(self, token: str) -> AsyncIterator[Account]:
        self._issuer.verify(token)
        if token not in self._pool:
            await self._open(token)
        # Put last, so that the pool is in order of use.
        account = self._pool[token] = self._pool.pop(token)
        account.users += 1
        try:
            yield account
        except Refused as refusal:
            # An invite outlives its agent's credentials, if those are rotated.
            if refusal.code in ("denied", "not_found") and self._pool.get(token) is account:
                del self._pool[token]
            raise
        finally:
            account.users -= 1
            if not account.users and self._pool.get(token) is not account:
                await account.client.close()

    async def close(self) -> None:
        while self._pool:
            await self._pool.popitem()[1].client.close()

    async def _open(self, token: str) -> None:
        while len(self._pool) >= _POOLED and (idle := next((k for k, v in self._pool.items() if not v.users), None)):
            await self._pool.pop(idle).client.close()
        client = Agent(await self._issuer.runtime_token(token), url=self._issuer.nats_url, patience_s=_PATIENCE_S)
        try:
            await client.open()
        except BaseException:
            await client.close()
            raise
        if self._pool.setdefault(token, Account(client)).client is not client:
            await client.close()
