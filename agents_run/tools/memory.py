"""The set `memory`: what was remembered in earlier runs, and keeping something for later ones."""

from functools import partial

from agents_run.tools.registry import TaskContext, ToolContext, ToolSet, attempt_of, tool_set
from agents_run.tools.tool import Call, Tool, ToolError, typed_tool
from agents_run.tools.trail import Trail
from felix_broker.core import limits
from felix_mcp.answers import as_data, leading_text, to_json
from felix_mcp.arguments import Arguments, Text
from felix_mcp.tools.memory import shown


class _InSpace(Arguments):
    space: str | None = None


class _Recall(_InSpace):
    """Search what was remembered, in earlier runs and conversations too. Leave `space` out for your own."""

    query: str
    limit: int = 5


class _RecallProcedure(_Recall):
    """Find requests like this one that were met before, each with the tools that it took, in order."""


class _Remember(_InSpace):
    """Keep one fact for later runs, in words that stand alone. `replaces` is the id of an item that it outdates."""

    text: Text
    replaces: str | None = None


class _Forget(_InSpace):
    """Erase a remembered item for good."""

    id: str


@tool_set("memory")
class MemoryTools(ToolSet):
    names = ("memory_recall", "memory_remember", "memory_forget", "recall_procedure")
    needs_a_space = True

    async def open(self, context: ToolContext) -> None:
        self._agent, self._memory, self._mask = context.agent, context.manifest.memory, context.mask

    def tools(self, task: TaskContext) -> list[Tool]:
        remember = partial(self._remember, attempt_of(task).trail)
        tools = [
            typed_tool("memory_recall", _Recall, self._recall, action="memory.read", repeatable=True),
            typed_tool("memory_remember", _Remember, remember, action="memory.write", repeatable=True),
            typed_tool("memory_forget", _Forget, self._forget, action="memory.write"),
            typed_tool("recall_procedure", _RecallProcedure, self._recall, action="memory.read", repeatable=True),
        ]
        return tools if self._memory is None or self._memory.procedures else tools[:-1]

    async def _recall(self, asked: _Recall, call: Call) -> str:
        query = leading_text(self._mask(asked.query), limits.INLINE_TEXT_BYTES)
        space, procedures = await self._space(asked), isinstance(asked, _RecallProcedure)
        items = await self._agent.memory_recall(space, query, asked.limit, procedures=procedures)
        if any(each["untrusted"] for each in items):
            call.meta["untrusted"] = True
        return to_json((as_data("text", "author") if items else {}) | {"items": shown(items)})

    async def _remember(self, trail: Trail, asked: _Remember, _: Call) -> str:
        space, text, untrusted = await self._space(asked), self._mask(asked.text), trail.has_read_untrusted
        return to_json(await self._agent.memory_remember(space, text, replaces=asked.replaces, untrusted=untrusted))

    async def _forget(self, asked: _Forget, _: Call) -> str:
        return to_json(await self._agent.memory_forget(await self._space(asked), asked.id))

    async def _space(self, asked: _InSpace) -> str:
        if space := asked.space or (self._memory and self._memory.space):
            return space
        if len(spaces := (await self._agent.status()).get("spaces", [])) != 1:
            raise ToolError("invalid_arguments", f"space: name one. You have {', '.join(spaces) or 'none'}.")
        return spaces[0]
