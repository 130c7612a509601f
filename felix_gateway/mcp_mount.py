"""`/mcp`. A request is known by its bearer token alone: there are no MCP sessions.

fastmcp is slow to import and large, and the broker shares this process and its loop. So it is loaded only when somebody
first calls, and in a thread.
"""

import asyncio
from collections.abc import Callable
from functools import partial
from weakref import WeakValueDictionary

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from agents_run.serving.requests import limited, tokens_in
from agents_run.serving.statuses import blaming_the_token
from felix_broker.core import limits
from felix_gateway.auth import authenticate
from felix_gateway.backend import Backend
from felix_mcp.exchange import Exchange
from felix_mcp.http_callers import OpenCalls
from felix_mcp.offline import keep_fastmcp_offline

PATH = "/mcp"
_BODY_BYTES = 4 * limits.MIB
_ADVICE = "Send `Authorization: Bearer TOKEN`, with the `token` that `agents-tool agent add` printed, or with a key."


class McpMount:
    def __init__(self, backend: Backend) -> None:
        self.route = Route(PATH, self)
        self._backend = backend
        self._apps = {"agent": _LazyApp(_load_for_agents), "key": _LazyApp(partial(_load_for_keys, backend))}
        self._of_keys = WeakValueDictionary[str, OpenCalls]()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, backend = Request(scope, receive), self._backend
        caller = scope["principal"] = await authenticate(backend, tokens_in(request), tuple(self._apps), _ADVICE)
        held: OpenCalls
        if caller.kind == "key":
            held = self._of_keys.setdefault(f"{caller.identity.tenant} {caller.identity.credential}", OpenCalls())
        else:
            async with blaming_the_token():
                held = await backend.callers.admit(caller.token)
        body = await limited(request, _BODY_BYTES).body()
        await Exchange(held, scope, receive, send).serve(await self._apps[caller.kind].get(), body)

    async def aclose(self) -> None:
        for app in self._apps.values():
            await app.aclose()


class _LazyApp:
    def __init__(self, load: Callable[[], Starlette]) -> None:
        self._load = load
        self._app = asyncio.Future[Starlette]()
        self._serving: asyncio.Task[None] | None = None

    async def get(self) -> Starlette:
        self._serving = self._serving or asyncio.create_task(self._serve())
        return await asyncio.shield(self._app)

    async def aclose(self) -> None:
        if self._serving is not None:
            self._serving.cancel()
            await asyncio.wait([self._serving])

    async def _serve(self) -> None:
        """A task of its own, because the app's lifespan must end in the task that began it."""
        keep_fastmcp_offline()
        try:
            app = await asyncio.to_thread(self._load)
        except Exception as failure:
            self._app.set_exception(failure)
            return
        async with app.router.lifespan_context(app):
            self._app.set_result(app)
            await asyncio.Future()


def _load_for_agents() -> Starlette:
    from felix_mcp.http_server import create_app

    return create_app(PATH)


def _load_for_keys(backend: Backend) -> Starlette:
    from felix_gateway.api.service_tools import create_app

    return create_app(PATH, backend)
