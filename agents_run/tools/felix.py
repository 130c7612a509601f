"""The set `felix`: the tools of felix-mcp, called in this process under the agent's own token."""

import json
from functools import partial

from agents_run.tools.registry import TaskContext, ToolContext, ToolSet, tool_set
from agents_run.tools.tool import Call, Tool, ToolError
from felix_mcp import calls
from felix_mcp.answers import to_json
from felix_mcp.caller import Caller
from felix_mcp.definitions import Definition
from felix_mcp.tools import TOOLS, claims, memory

_LEFT_OUT = {each.name for each in (*claims.TOOLS, *memory.TOOLS)}
"""The runner claims and finishes, and memory is a set of its own."""


class _MaskedCaller(Caller):
    def __init__(self, context: ToolContext) -> None:
        super().__init__(context.agent)
        self.mask = context.mask

    async def artifact(self, ref: str) -> str:
        # Masked before it is cut into pages, since half of a secret has no shape to find it by.
        return self.mask(await super().artifact(ref))


@tool_set("felix")
class FelixTools(ToolSet):
    """The `Callers` of felix-mcp, for one agent that has already joined."""

    names = tuple(name for name in TOOLS if name not in _LEFT_OUT)
    stays_in_the_run = True

    async def open(self, context: ToolContext) -> None:
        self._caller = _MaskedCaller(context)

    def tools(self, task: TaskContext) -> list[Tool]:
        return [self._tool(TOOLS[name]) for name in self.names]

    def _tool(self, each: Definition) -> Tool:
        run, reads = partial(self._run, each), each.hints.get("readOnlyHint", False)
        return Tool(each.name, each.description, each.schema, run, each.action, check=each.parse, repeatable=reads)

    async def caller(self) -> Caller:
        return self._caller

    async def grants(self) -> None:
        """The adapter learns them for itself."""

    def cancelled(self, request: str) -> None:
        self._caller.receipts.cancelled(request)

    async def _run(self, definition: Definition, call: Call) -> str:
        # What these tools are given ends up on the log.
        arguments = json.loads(self._caller.mask(to_json(call.arguments)))
        reply = await calls.call(definition, self, arguments)
        if reply.is_error:
            raise ToolError.from_broker(reply.text)
        return reply.text
