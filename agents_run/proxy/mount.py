"""`/proxy` on the gateway. The broker shares this loop, so the rest is loaded at the first request, in a thread."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from starlette.routing import Route
from starlette.types import Receive, Scope, Send

if TYPE_CHECKING:
    from agents_run.proxy.app import Proxy


class Issuer(Protocol):
    """The gateway's side, which has the keys. Both raise `Refused`."""

    nats_url: str

    def verify(self, token: str) -> None: ...

    def runtime_token(self, token: str) -> Awaitable[str]: ...


@asynccontextmanager
async def open_proxy(issuer: Issuer, prices_file: Path) -> AsyncIterator[Route]:
    def load() -> "Proxy":
        from agents_run.proxy.app import Proxy

        return Proxy(issuer, prices_file)

    endpoint = _Endpoint(load)
    try:
        yield Route("/proxy/{path:path}", endpoint)
    finally:
        if endpoint.loading is not None:
            await (await endpoint.loading).close()


class _Endpoint:
    def __init__(self, load: Callable[[], "Proxy"]) -> None:
        self._load = load
        self.loading: asyncio.Task[Proxy] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.loading = self.loading or asyncio.create_task(asyncio.to_thread(self._load))
        await (await asyncio.shield(self.loading))(scope, receive, send)
