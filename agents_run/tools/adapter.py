"""Presents one claim's governed tools to pydantic-ai, which is left nothing to check, retry or refuse by itself."""

from typing import Any

from pydantic_ai import RunContext, ToolDefinition
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.messages import ModelResponse
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool

from agents_run.tools.governor import Governor


class _Unchecked:
    """Hands the arguments on as they came, so that malformed ones are logged and refused like any other."""

    def validate_json(self, input: Any, **_: Any) -> dict[str, Any]:
        return {"given": input}

    validate_python = validate_json


class _WithStandIn(dict[str, ToolsetTool[Any]]):
    """Lists only the tools that the model is offered, but finds one for any name that it calls."""

    def __init__(self, listed: dict[str, ToolsetTool[Any]], toolset: "ClaimToolset") -> None:
        super().__init__(listed)
        self._toolset = toolset

    def get(self, name: str, _: object = None, /) -> ToolsetTool[Any]:
        return self[name] if name in self else self._toolset.stand_in(name)


class ClaimToolset(AbstractToolset[Any]):
    def __init__(self, governor: Governor) -> None:
        self._governor = governor

    @property
    def id(self) -> str:
        return "felix"

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        # A resumed run makes its unanswered calls first, with a table that is never shown to the model.
        last = ctx.messages[-1] if ctx.messages else None
        unanswered = last.tool_calls if isinstance(last, ModelResponse) else []
        return {call.tool_name: self.stand_in(call.tool_name) for call in unanswered} | {
            tool.name: self._tool(tool.name, description=tool.description, parameters_json_schema=tool.schema)
            for tool in await self._governor.offered()
        }

    async def get_instructions(self, ctx: RunContext[Any]) -> None:
        # pydantic-ai answers an unlisted name itself, unlogged, and ends the run at the second. It has no hook for
        # that, and this is the one moment at which a toolset meets the step's finished table of tools.
        if ctx.tool_manager is not None and ctx.tool_manager.tools is not None:
            ctx.tool_manager.tools = _WithStandIn(ctx.tool_manager.tools, self)

    async def call_tool(self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: object) -> str:
        outcome = await self._governor.call(name, ctx.tool_call_id or "", tool_args["given"])
        if outcome.code:
            raise ToolFailed(outcome.text)
        return outcome.text

    def stand_in(self, name: str) -> ToolsetTool[Any]:
        """It is refused while its arguments are checked, since the run's other toolsets cannot route a call to it."""

        async def refuse(ctx: RunContext[Any], given: object) -> None:
            raise ToolFailed((await self._governor.call(name, ctx.tool_call_id or "", given, listed=False)).text)

        tool = self._tool(name)
        tool.args_validator_func = refuse
        return tool

    def _tool(self, name: str, **fields: Any) -> ToolsetTool[Any]:
        # One call at a time and in the model's order: an edit may depend on the read before it.
        definition = ToolDefinition(name=name, sequential=True, strict=False, **fields)
        return ToolsetTool(toolset=self, tool_def=definition, max_retries=0, args_validator=_Unchecked())
