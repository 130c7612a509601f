"""`/proxy`. The broker shares this loop, so the proxy itself is loaded at the first request, in a thread."""

import asyncio
from pathlib import Path
from typing import Protocol

from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from felix_gateway.backend import Backend


class _Proxy(Protocol):
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None: ...

    async def stop(self) -> None: ...

    async def close(self) -> None: ...


class ProxyMount:
    def __init__(self, backend: Backend, prices_file: Path) -> None:
        self.route = Route("/proxy/{path:path}", self)
        self._backend, self._prices_file = backend, prices_file
        self._loading: asyncio.Task[_Proxy] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._loading = self._loading or asyncio.create_task(asyncio.to_thread(self._load))
        proxy = await asyncio.shield(self._loading)
        await proxy(scope, receive, send)

    async def stop(self) -> None:
        if self._loading is not None:
            await (await self._loading).stop()

    async def aclose(self) -> None:
        if self._loading is not None:
            await (await self._loading).close()

    def _load(self) -> _Proxy:
        from felix_gateway.proxy_accounts import GatewayProxy

        return GatewayProxy(self._backend, self._prices_file)
