"""The gateway's proxy pools a connection for each token in use. The broker checks it afresh at every reservation."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from urllib.parse import unquote

from starlette.requests import Request

from agents_run.serving.requests import tokens_in
from agents_run.serving.statuses import BadToken
from agents_run.spend.meter import Meter
from agents_run.spend.proxy.app import Account, Caller, Proxy
from agents_run.spend.proxy.endpoint import TASK_HEADER
from agents_run.spend.proxy.price_file import PriceFile
from felix_broker.client.agent import Agent
from felix_gateway.auth import Principal, authenticate
from felix_gateway.backend import Backend

_POOLED = 256
_PATIENCE_S = 20
_ADVICE = "The API key must be an invite or a token from `agents-tool agent add`, not the provider's key."


class GatewayProxy(Proxy):
    def __init__(self, backend: Backend, prices_file: Path) -> None:
        super().__init__(self._caller, PriceFile(prices_file).current, "broker")
        self._backend = backend
        self._pool: dict[str, Account] = {}

    @asynccontextmanager
    async def _caller(self, request: Request) -> AsyncIterator[Caller]:
        payer = await authenticate(self._backend, tokens_in(request, api_key=True), ("agent", "invite"), _ADVICE)
        if (token := payer.token) not in self._pool:
            await self._open(payer)
        # Put last, so that the pool is in order of use.
        account = self._pool[token] = self._pool.pop(token)
        account.users += 1
        try:
            yield Caller(account, unquote(request.headers.get(TASK_HEADER, "")) or None)
        except BadToken:
            # An invite outlives its agent's credentials, if those are rotated.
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

    async def _open(self, payer: Principal) -> None:
        while len(self._pool) >= _POOLED and (idle := next((k for k, v in self._pool.items() if not v.users), None)):
            await _close(self._pool.pop(idle))
        client = Agent(await self._backend.runtime_token(payer), url=self._backend.nats_url, patience_s=_PATIENCE_S)
        try:
            await client.open()
        except BaseException:
            await client.close()
            raise
        if self._pool.setdefault(payer.token, Account(Meter(client))).meter.runtime is not client:
            await client.close()


async def _close(account: Account) -> None:
    await account.meter.runtime.close()
    await account.meter.aclose()
