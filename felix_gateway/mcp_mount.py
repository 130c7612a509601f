"""`/mcp`. A request is known by its bearer token alone: there are no MCP sessions.

fastmcp is slow to import and large, and the broker shares this process and its loop. So it is loaded only when an agent
first calls, and in a thread.
"""

import asyncio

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
from felix_mcp.http_callers import HttpCallers
from felix_mcp.offline import keep_fastmcp_offline

_PATH = "/mcp"
_BODY_BYTES = 4 * limits.MIB
_ADVICE = "Send `Authorization: Bearer TOKEN`, with the `token` that `agents-tool agent add` printed."


class McpMount:
    def __init__(self, backend: Backend) -> None:
        self.route = Route(_PATH, self)
        self._keys, self._callers = backend.keys, HttpCallers(backend.nats_url)
        self._app = asyncio.Future[Starlette]()
        self._serving: asyncio.Task[None] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        agent = await authenticate(self._keys, tokens_in(request), ("agent",), _ADVICE)
        async with blaming_the_token():
            held = await self._callers.admit(agent.token)
        body = await limited(request, _BODY_BYTES).body()
        self._serving = self._serving or asyncio.create_task(self._serve())
        await Exchange(held, scope, receive, send).serve(await asyncio.shield(self._app), body)

    async def stop(self) -> None:
        """Every agent leaves, and calls that are waiting end."""
        await self._callers.close()

    async def aclose(self) -> None:
        if self._serving is not None:
            self._serving.cancel()
            await asyncio.wait([self._serving])

    async def _serve(self) -> None:
        """A task of its own, because the app's lifespan must end in the task that began it."""
        keep_fastmcp_offline()
        try:
            app = await asyncio.to_thread(_load)
        except Exception as failure:
            self._app.set_exception(failure)
            return
        async with app.router.lifespan_context(app):
            self._app.set_result(app)
            await asyncio.Future()


def _load() -> Starlette:
    from felix_mcp.http_server import create_app

    return create_app(_PATH)
