"""`/v1`, `/api/v1` and `/openapi.json`. Their routes are many, so they are built at the first request, in a thread."""

import asyncio

from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from felix_gateway.backend import Backend

PATHS = ("/v1/", "/api/v1/", "/openapi.json")


class ApiMount:
    def __init__(self, backend: Backend) -> None:
        self.routes = [Route(f"{path}{{path:path}}" if path.endswith("/") else path, self) for path in PATHS]
        self._backend = backend
        self._loading: asyncio.Task[ASGIApp] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._loading = self._loading or asyncio.create_task(asyncio.to_thread(self._load))
        app = self._loading.result() if self._loading.done() else await asyncio.shield(self._loading)
        await app(dict(scope, path_params={}), receive, send)

    def _load(self) -> ASGIApp:
        from felix_gateway.api.app import create_api

        return create_api(self._backend)
