"""One of a manifest's `mcp_servers` as a set of tools, over stdio or HTTP."""

import asyncio
import contextlib
import json
import os
import re
from functools import partial
from typing import Any

from fastmcp import Client
from fastmcp.client.transports import StdioTransport, StreamableHttpTransport
from fastmcp.exceptions import McpError
from httpx2 import AsyncClient, Timeout

from agents_run.loopback import direct_to_loopback
from agents_run.tools.credentials import Credentials, variable_problem
from agents_run.tools.registry import TaskContext, ToolContext, ToolSet
from agents_run.tools.secrets import NoToken
from agents_run.tools.tool import Call, Code, Tool, ToolError
from felix_broker.core.errors import Refused
from felix_mcp.answers import to_json

_START_S = 60
_NAME_CHARS = 64
"""The most that providers accept."""
_RPC_CODES: dict[int, Code] = {-32602: "invalid_arguments", -32001: "timeout"}
_CONNECTION_CLOSED = -32000


class McpTools(ToolSet):
    """A server that went away is started or reached again at the next call."""

    names: list[str] | None = None
    reads_outside = True

    def __init__(self, name: str) -> None:
        self._name = name
        self._client: Client[Any] | None = None
        self._connection = contextlib.AsyncExitStack()

    async def open(self, context: ToolContext) -> None:
        self._spec, self._folder = context.manifest.mcp_servers[self._name], context.folder
        if problem := variable_problem(
            [*self._spec.env, *self._spec.secret_variables],
            context.manifest,
            "server",
            self._spec.secret_variables if self._spec.oauth else (),
        ):
            raise self._refusal(problem)
        self._credentials = Credentials(self._spec, self._spec.url or "")
        try:
            async with asyncio.timeout(_START_S):
                listed = await (await self._connected()).list_tools()
        except NoToken as error:
            raise self._refusal(f"{error}. Check its `oauth`") from None
        except Exception as error:
            cause = context.mask(str(error) or type(error).__name__).rstrip(".")
            raise self._refusal(f"it gave no list of tools ({cause}). Check its command or URL") from None
        self._tools = [
            Tool(
                re.sub(r"[^A-Za-z0-9_-]", "_", f"{self._name}_{each.name}")[:_NAME_CHARS],
                context.mask(each.description or ""),
                each.input_schema,
                partial(self._run, each.name),
                repeatable=bool(each.annotations and each.annotations.read_only_hint),
            )
            for each in listed
        ]
        self.names = [tool.name for tool in self._tools]

    def tools(self, task: TaskContext) -> list[Tool]:
        return self._tools

    async def close(self) -> None:
        self._client = None
        # A connection that broke raises its failure once more as it closes.
        with contextlib.suppress(Exception):
            await self._connection.aclose()

    async def _connected(self) -> Client[Any]:
        # Here a provider's refusal can be told. Inside the transport it would only break the connection.
        await self._credentials.token()
        if self._client is None:
            self._client = await self._connection.enter_async_context(Client(self._transport(), init_timeout=_START_S))
        return self._client

    def _transport(self) -> StdioTransport | StreamableHttpTransport:
        spec = self._spec
        if spec.command:
            env = {name: os.environ[name] for name in spec.env}
            return StdioTransport(spec.command[0], spec.command[1:], env, str(self._folder), keep_alive=False)
        return StreamableHttpTransport(spec.url or "", httpx_client_factory=self._http_client)

    def _http_client(self, headers: Any = None, timeout: Any = None, auth: Any = None, **more: Any) -> AsyncClient:
        return AsyncClient(
            headers=headers,
            timeout=timeout or Timeout(_START_S, read=None),
            auth=self._credentials,
            mounts=direct_to_loopback(self._spec.url),
            event_hooks={"response": [Credentials.scrub]},
            **more,
        )

    async def _run(self, tool: str, call: Call) -> str:
        try:
            result = await (await self._connected()).call_tool_mcp(tool, call.arguments)
        except NoToken as error:
            raise ToolError("transport_unavailable", f"The call was not made, since {error}.") from None
        except Exception as error:
            if isinstance(error, McpError) and error.code != _CONNECTION_CLOSED:
                raise ToolError(_RPC_CODES.get(error.code, "provider_error"), str(error)) from None
            await self.close()
            raise ToolError("transport_unavailable", f"The server {self._name} went away: {error}") from None
        parts = [
            getattr(getattr(part, "resource", part), "text", f"[A part of type {part.type} is left out.]")
            for part in result.content
        ]
        text, data = "\n".join(parts), result.structured_content
        if not text:
            text = to_json(data)
        elif data is not None and not _already_says(parts, data):
            text += f"\n{to_json(data)}"
        if result.is_error:
            raise ToolError("provider_error", text)
        return text

    def _refusal(self, problem: str) -> Refused:
        return Refused("invalid", f"mcp_servers.{self._name}: {problem}.")


def _already_says(parts: list[str], data: Any) -> bool:
    """Servers wrap what is no object as `{"result": ...}`, and some give each item of a list a part of its own."""
    meant = [data, data["result"]] if isinstance(data, dict) and data.keys() == {"result"} else [data]
    return any(
        any(_spells(part, value) for part in parts)
        or (isinstance(value, list) and len(value) == len(parts) and all(map(_spells, parts, value)))
        for value in meant
    )


def _spells(text: str, value: Any) -> bool:
    try:
        # Compared as JSON, since to Python `true` equals `1`.
        return text == value or json.dumps(json.loads(text), sort_keys=True) == json.dumps(value, sort_keys=True)
    except (ValueError, RecursionError):
        return False
