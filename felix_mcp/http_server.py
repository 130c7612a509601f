"""The fastmcp app behind `/mcp`. Importing this is what loads fastmcp into the gateway."""

import asyncio
import logging
from collections.abc import Container
from typing import Any

import mcp_types
from fastmcp import FastMCP
from fastmcp.server.dependencies import get_http_request
from fastmcp.server.middleware import CallNext, Middleware, MiddlewareContext
from fastmcp.tools import ToolResult
from starlette.applications import Starlette

from felix_mcp.caller import Caller
from felix_mcp.exchange import SCOPE_KEY, Exchange
from felix_mcp.http_callers import IDLE_S, HttpCaller
from felix_mcp.server import INSTRUCTIONS, create_server

_OVER_HTTP = (
    f" Call any tool at least every {IDLE_S // 60} minutes, or you lose what you hold."
    " Give paths relative to the repository's root."
)


def create_app(path: str) -> Starlette:
    server = create_server(_CallerOfTheRequest(), INSTRUCTIONS + _OVER_HTTP)
    server.add_middleware(EndWhenGivenUp())
    return http_app(server, path)


def http_app(server: FastMCP, path: str) -> Starlette:
    # At INFO the SDK would add a line to the broker's log for every request.
    logging.getLogger("mcp").setLevel(logging.WARNING)
    # The gateway has checked Host and Origin already.
    return server.http_app(path, json_response=True, stateless_http=True, host_origin_protection=False)


def _exchange() -> Exchange:
    exchange: Exchange = get_http_request().scope[SCOPE_KEY]
    return exchange


def _held() -> HttpCaller:
    held = _exchange().held
    assert isinstance(held, HttpCaller)
    return held


class _CallerOfTheRequest:
    async def caller(self) -> Caller:
        return await _held().caller()

    async def grants(self) -> Container[str] | None:
        return await _held().grants()

    def cancelled(self, request: str) -> None:
        """The exchange has heard it already, since the SDK may drop a notification that has no session."""


class EndWhenGivenUp(Middleware):
    async def on_call_tool(
        self,
        context: MiddlewareContext[mcp_types.CallToolRequestParams],
        call_next: CallNext[mcp_types.CallToolRequestParams, ToolResult],
    ) -> ToolResult:
        running, given_up = asyncio.ensure_future(call_next(context)), _exchange().given_up
        either: list[asyncio.Future[Any]] = [running, given_up]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        finally:
            was_running = running.cancel()
        if was_running:
            return ToolResult(content=given_up.result(), is_error=True)
        return running.result()
