"""One of a manifest's `peers` as a set with one tool, which has the peer's name."""

import asyncio
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from agents_run.serving.a2a import HOPS, INSTALL, has_sdk, quiet_sdk
from agents_run.tools.registry import TaskContext, ToolContext, ToolSet, attempt_of
from agents_run.tools.tool import Call, Tool, ToolError, typed_tool
from felix_broker.core.errors import Refused
from felix_mcp.arguments import Arguments

if TYPE_CHECKING:
    from agents_run.tools.peer_client import PeerClient

_DESCRIPTION_CHARS = 1_000


class _Message(Arguments):
    """Send a message to another agent, and wait for its answer. It knows only what you tell it in this task. If it asks
    a question, your next message answers that. With `new`, it begins another conversation."""

    message: Annotated[str, Field(min_length=1)]
    new: bool = False


class PeerTools(ToolSet):
    reads_outside = True

    def __init__(self, name: str) -> None:
        if not has_sdk():
            raise ValueError(f"the peer {name} needs the A2A SDK. {INSTALL}")
        self._name = name
        self._client: PeerClient | None = None
        self._leaving: set[asyncio.Task[None]] = set()

    @property
    def names(self) -> tuple[str]:
        return (self._name,)

    async def open(self, context: ToolContext) -> None:
        quiet_sdk()
        # Off the loop, whose heartbeats would otherwise stop for the import.
        await asyncio.to_thread(import_module, "agents_run.tools.peer_client")
        from agents_run.tools.credentials import variable_problem
        from agents_run.tools.peer_client import PeerClient

        self._context, spec = context, context.manifest.peers[self._name]
        if problem := variable_problem((), context.manifest, "peer", spec.secret_variables):
            raise Refused("invalid", f"peers.{self._name}: {problem}.")
        self._client = PeerClient(spec)
        try:
            if spec.description is None:
                await self._client.connect()
        except ToolError as error:
            cause = " ".join(context.mask(str(error).partition(": ")[2]).split()).rstrip(".")
            cause = "".join(filter(str.isprintable, cause))
            advice = "Check its URL and its token."
            raise Refused("invalid", f"peers.{self._name}: it gave no card to use ({cause}). {advice}") from None
        self._about = spec.description or context.mask(self._client.description)[:_DESCRIPTION_CHARS]

    def tools(self, task: TaskContext) -> list[Tool]:
        from agents_run.tools.peer_call import PeerCall

        async def send(asked: _Message, call: Call) -> str:
            assert self._client is not None
            if self._context.hops >= HOPS:
                raise ToolError("permission_denied", f"This work has made all {HOPS} of its hops. Answer it yourself.")
            earlier = [] if asked.new else attempt_of(task).trail.calls
            metas = [each.meta for each in earlier if each.meta.get("peer") == self._name]
            making = PeerCall(self._name, self._client, self._context, task.claim, call, self._leaving)
            return await making.make(self._context.mask(asked.message), metas[-1] if metas else {})

        tool = typed_tool(self._name, _Message, send, repeatable=True, times_itself=True)
        return [replace(tool, description=f"{tool.description} The agent: {self._about}")]

    async def close(self) -> None:
        if self._leaving:
            await asyncio.wait(self._leaving)
        if self._client:
            await self._client.aclose()
