"""The fastmcp app behind `/mcp` for a key: each of its services is a tool. Importing this loads fastmcp."""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from importlib.metadata import version
from typing import Annotated

import mcp_types
from fastmcp import FastMCP
from fastmcp.server.dependencies import get_http_request
from fastmcp.server.middleware import CallNext, Middleware, MiddlewareContext
from fastmcp.tools import Tool, ToolResult
from pydantic import Field
from starlette.applications import Starlette

from felix_broker.core.commands import parse
from felix_broker.core.errors import Refused, Unavailable
from felix_gateway.api.turns import Exchange
from felix_gateway.auth import Principal
from felix_gateway.backend import Backend
from felix_mcp.arguments import Arguments, lean_schema
from felix_mcp.http_server import EndWhenGivenUp, http_app

_INSTRUCTIONS = "Each tool is a team of agents. Its answer may be a question: answer it in the same `thread`."


class _Ask(Arguments):
    input: Annotated[str, Field(description="What you ask, with all that it needs to know.")]
    thread: Annotated[str | None, Field(description="Any id. Calls with the same one are one conversation.")] = None


class _Services(Middleware):
    """The list differs from key to key, so no tool is registered."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    async def on_list_tools(
        self,
        context: MiddlewareContext[mcp_types.ListToolsRequest],
        call_next: CallNext[mcp_types.ListToolsRequest, Sequence[Tool]],
    ) -> Sequence[Tool]:
        async with self._backend.admin(_caller()) as admin:
            return [
                Tool(
                    name=each["service"],
                    description=each["goal"] or f"Ask {each['service']}.",
                    parameters=lean_schema(_Ask),
                )
                for each in await admin.service_list()
            ]

    async def on_call_tool(
        self,
        context: MiddlewareContext[mcp_types.CallToolRequestParams],
        call_next: CallNext[mcp_types.CallToolRequestParams, ToolResult],
    ) -> ToolResult:
        try:
            asked = parse(_Ask, context.message.arguments or {})
            async with AsyncExitStack() as parts:
                exchange = Exchange(self._backend, parts, get_http_request().headers)
                await exchange.begin(
                    _caller(), context.message.name, {"input": asked.input}, thread=asked.thread or None
                )
                turn = await exchange.finished()
        except Refused as refusal:
            return ToolResult(content=str(refusal), is_error=True)
        except Unavailable as outage:
            return ToolResult(content=f"unavailable: {outage}", is_error=True)
        return ToolResult(content=turn["output"], meta={"felix": {"run": turn["run"], "status": turn["status"]}})


def _caller() -> Principal:
    caller: Principal = get_http_request().scope["principal"]
    return caller


def create_app(path: str, backend: Backend) -> Starlette:
    middleware = [EndWhenGivenUp(), _Services(backend)]
    server = FastMCP(
        "felix", _INSTRUCTIONS, version=version("felix-agents"), middleware=middleware, mask_error_details=True
    )
    return http_app(server, path)
