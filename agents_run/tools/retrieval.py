"""`tool_retrieval`: which of an agent's tools a turn carries, and the tool with which the model finds the others.

It only decides what the model is shown. The governor still decides what may be called.
"""

from collections import Counter
from collections.abc import Awaitable, Callable, Sequence

from agents_run.tools.outputs import PAGER
from agents_run.tools.tool import Call, Tool, typed_tool
from agents_run.tools.trail import Trail
from felix_broker import words
from felix_broker.core.wording import excerpt
from felix_mcp.arguments import Arguments

SEARCH = "search_tools"

_FOUND = 5
_NAME_WEIGHT = 3
_TEXT_CHARS = 4_000
_DESCRIPTION_CHARS = 200


class _Search(Arguments):
    """You have more tools than are listed. Say in a few words what you need to do, and those that fit are added."""

    query: str


class Retrieval:
    """For one attempt. What is carried follows from the task and its calls alone, so a resume carries the same."""

    def __init__(self, count: int, task: str, trail: Trail, offered: Callable[[], Awaitable[Sequence[Tool]]]) -> None:
        """`offered` gives the agent's own tools that it may call."""
        self._count, self._trail, self._offered = count, trail, offered
        self._task = words.query_terms(task[:_TEXT_CHARS])
        self._terms: dict[str, Counter[str]] = {}

    def tool(self) -> Tool:
        return typed_tool(SEARCH, _Search, self._search, repeatable=True)

    async def left_out(self) -> set[str]:
        """What was last found or used comes first, and then what best fits the task."""
        tools = await self._offered()
        names = dict.fromkeys(each.name for each in tools)
        if len(tools) <= self._count:
            return {SEARCH}
        recent = (name for made in reversed(self._trail.calls) for name in made.meta.get("found", [made.tool]))
        wanted = dict.fromkeys([*recent, *(each.name for each in self._best(self._task, tools)), *names])
        has_pages = any("output" in made.meta for made in self._trail.calls)
        return {*[name for name in wanted if name in names][self._count :], *[PAGER] * (not has_pages)}

    async def _search(self, asked: _Search, call: Call) -> str:
        tools = await self._offered()
        named = [each for each in tools if each.name == asked.query.strip()]
        best = self._best(words.query_terms(asked.query[:_TEXT_CHARS]), tools)
        found = [*named, *(each for each in best if each not in named)][: min(_FOUND, self._count)]
        call.meta["found"] = [each.name for each in found]
        lines = [f"- {each.name}: {excerpt(each.description, _DESCRIPTION_CHARS)}" for each in found]
        return "\n".join(["You can now call:", *lines]) if found else "No tool fits. Try other words."

    def _best(self, query: list[str], tools: Sequence[Tool]) -> list[Tool]:
        for tool in tools:
            if tool.name not in self._terms:
                self._terms[tool.name] = Counter(words.terms(_text_of(tool)[:_TEXT_CHARS]))
        return [tools[index] for index in words.best(query, [self._terms[each.name] for each in tools])]


def _text_of(tool: Tool) -> str:
    arguments = tool.schema.get("properties")
    described = [
        f"{name} {each.get('description', '') if isinstance(each, dict) else ''}"
        for name, each in (arguments.items() if isinstance(arguments, dict) else ())
    ]
    return " ".join([*[tool.name] * _NAME_WEIGHT, tool.description, *described])
