"""The gateway's proxy pools a connection for each runtime token in use."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from urllib.parse import unquote

from starlette.requests import Request

from agents_run.serving.statuses import BadToken
from agents_run.spend.meter import Meter
from agents_run.spend.proxy.app import Account, Caller, Proxy
from agents_run.spend.proxy.endpoint import TASK_HEADER
from agents_run.spend.proxy.price_file import PriceFile
from felix_broker.client.agent import Agent

_POOLED = 256
_PATIENCE_S = 20


class GatewayProxy(Proxy):
    def __init__(self, nats_url: str, prices_file: Path) -> None:
        super().__init__(self._caller, PriceFile(prices_file).current, "broker")
        self._nats_url = nats_url
        self._pool: dict[str, Account] = {}

    @asynccontextmanager
    async def _caller(self, request: Request) -> AsyncIterator[Caller]:
        if (token := request.scope["runtime_token"]) not in self._pool:
            await self._open(token)
        # Put last, so that the pool is in order of use.
        account = self._pool[token] = self._pool.pop(token)
        account.users += 1
        try:
            yield Caller(account, unquote(request.headers.get(TASK_HEADER, "")) or None)
        except BadToken:
            if self._pool.get(token) is account:
                del self._pool[token]
            raise
        finally:
            account.users -= 1
            if not account.users and self._pool.get(token) is not account:
                await _close(account)

    async def close(self) -> None:
        await super().close()
        while self._pool:
            await _close(self._pool.popitem()[1])

    async def _open(self, token: str) -> None:
        while len(self._pool) >= _POOLED and (idle := next((k for k, v in self._pool.items() if not v.users), None)):
            await _close(self._pool.pop(idle))
        client = Agent(token, url=self._nats_url, patience_s=_PATIENCE_S)
        try:
            await client.open()
        except BaseException:
            await client.close()
            raise
        if self._pool.setdefault(token, Account(Meter(client))).meter.runtime is not client:
            await client.close()


async def _close(account: Account) -> None:
    await account.meter.runtime.close()
    await account.meter.aclose()
