"""`/a2a/NAME`. The SDK is an extra and slow to import, so it is loaded at the first request, in a thread."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import get_args

from starlette.requests import Request
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from agents_run.serving.a2a import CARD_PATH, INSTALL, has_sdk, quiet_sdk
from agents_run.serving.requests import limited, tokens_in
from felix_broker.core.errors import Refused
from felix_gateway.backend import Backend
from felix_gateway.routing import Accepts

PREFIX = "/a2a/"
AGENT = PREFIX + "{service}"
CARD = AGENT + CARD_PATH
"""The one route that needs no token. Without one it is the same for every name, so it tells nothing."""
_PUSH = AGENT + "/tasks/{id}/pushNotificationConfigs"

ROUTES = [
    ("GET", CARD),
    ("POST", AGENT),
    ("POST", AGENT + "/"),
    ("POST", AGENT + "/message:send"),
    ("POST", AGENT + "/message:stream"),
    ("POST", AGENT + "/tasks/{id}:cancel"),
    ("GET", AGENT + "/tasks/{id}:subscribe"),
    ("POST", AGENT + "/tasks/{id}:subscribe"),
    ("GET", AGENT + "/tasks/{id}"),
    ("GET", AGENT + "/tasks"),
    ("GET", AGENT + "/extendedAgentCard"),
    ("GET", _PUSH),
    ("POST", _PUSH),
    ("GET", _PUSH + "/{push_id}"),
    ("DELETE", _PUSH + "/{push_id}"),
]
"""Each method and path. Nothing else reaches the SDK."""

Serve = Callable[[tuple[str, str], Request, Send], Awaitable[None]]


class A2AMount:
    def __init__(self, backend: Backend, http_url: str) -> None:
        paths = dict.fromkeys(path for _, path in ROUTES)
        self.routes = [
            Route(path, _Endpoint(self, path), methods=[method for method, each in ROUTES if each == path])
            for path in paths
        ]
        self._backend, self._http_url = backend, http_url
        self._loading: asyncio.Task[tuple[Accepts, Serve]] | None = None

    async def serve(self, path: str, request: Request, send: Send) -> None:
        if self._loading is None and not has_sdk():
            raise Refused("not_found", f"This broker lacks the extra for A2A. {INSTALL}")
        self._loading = self._loading or asyncio.create_task(asyncio.to_thread(self._load))
        accepts, serve = await asyncio.shield(self._loading)
        if path != CARD or tokens_in(request, api_key=True):
            await accepts(request)
        request = limited(request, 0 if path == CARD else accepts.body_bytes)
        await request.body()
        await serve(("GET" if request.method == "HEAD" else request.method, path), request, send)

    def _load(self) -> tuple[Accepts, Serve]:
        quiet_sdk()
        from felix_gateway.a2a.bindings import Bindings
        from felix_gateway.api.callers import Caller

        return get_args(Caller)[1].dependency, Bindings(self._backend, self._http_url).serve


class _Endpoint:
    def __init__(self, mount: A2AMount, path: str) -> None:
        self._mount, self._path = mount, path

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._mount.serve(self._path, Request(scope, receive), send)
