"""`/mcp` on the gateway. A request is known by its bearer token alone: there are no MCP sessions.

fastmcp is slow to import and large, and the broker shares this process and its loop. So it is loaded only when an agent
first calls, and in a thread.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from broker.core.errors import Refused, Unavailable
from felix_mcp.exchange import Exchange
from felix_mcp.held_seats import HeldSeats
from felix_mcp.offline import keep_fastmcp_offline

_PATH = "/mcp"


@asynccontextmanager
async def open_mcp(seats: HeldSeats) -> AsyncIterator[Route]:
    endpoint = _Endpoint(seats)
    try:
        yield Route(_PATH, endpoint)
    finally:
        await seats.close()
        await endpoint.close()


class _Endpoint:
    def __init__(self, seats: HeldSeats) -> None:
        self._seats = seats
        self._app = asyncio.Future[Starlette]()
        self._serving: asyncio.Task[None] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            held = await self._seats.admit(_bearer_token(Headers(scope=scope)))
        except Refused as refusal:
            response = _refusal(401, "invalid_token", refusal.message, {"WWW-Authenticate": 'Bearer realm="felix"'})
        except Unavailable as outage:
            response = _refusal(503, "temporarily_unavailable", str(outage), {"Retry-After": "5"})
        else:
            if self._serving is None:
                self._serving = asyncio.create_task(self._serve())
            return await Exchange(held, scope, receive, send).serve(await asyncio.shield(self._app))
        return await response(scope, receive, send)

    async def close(self) -> None:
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


def _bearer_token(headers: Headers) -> str:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not token.strip():
        raise Refused("denied", "Send `Authorization: Bearer TOKEN`, with a token from `agents-tool agent add`.")
    if "${" in token:
        raise Refused("denied", "The host did not expand the variable in the Authorization header. Is it set?")
    return token.strip()


def _refusal(status: int, error: str, sentence: str, headers: dict[str, str]) -> Response:
    """In the form of OAuth's errors, which is the one that MCP clients show."""
    return JSONResponse({"error": error, "error_description": sentence}, status, headers)
