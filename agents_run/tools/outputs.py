"""Output that is too long for one result: it is stored whole, and the model pages through it."""

from agents_run.tools.tool import Call, Tool, ToolError, typed_tool
from felix_broker.client.agent import Agent
from felix_broker.client.channel import Answer
from felix_broker.core.errors import Refused, Unavailable
from felix_mcp.arguments import Arguments, Position

PAGE_CHARS = 12_000
PAGER = "output_page"
_HEAD_CHARS = 4_000


class _Page(Arguments):
    """Read on in a tool result that was cut short, with the ref and offset given at its end."""

    ref: str
    offset: Position = 0


class Outputs:
    def __init__(self, agent: Agent, earlier: list[Answer]) -> None:
        """`earlier` is the `meta` of each call that the task has already made."""
        self._agent = agent
        self._refs = {meta["output"] for meta in earlier if "output" in meta}

    def pager(self) -> Tool:
        return typed_tool(PAGER, _Page, self._read, repeatable=True)

    async def shortened(self, text: str, call: Call, *, keep_end: bool = False) -> str:
        if len(text) <= PAGE_CHARS:
            return text
        try:
            ref = call.meta["output"] = await self._agent.artifact_put(text)
        except (Refused, Unavailable) as error:
            if keep_end:
                return _ends(text, f"They could not be stored: {error}")
            return f"{text[:PAGE_CHARS]}\n[Cut short. The rest could not be stored: {error}]"
        self._refs.add(ref)
        return (
            _ends(text, f"Call {PAGER} with ref={ref} and offset={_HEAD_CHARS}.") if keep_end else _page(text, ref, 0)
        )

    async def _read(self, page: _Page, _: Call) -> str:
        if page.ref not in self._refs:
            raise ToolError("invalid_arguments", "ref: no result in this task was cut short under that ref.")
        text = await self._agent.artifact_get(page.ref)
        if page.offset >= len(text):
            raise ToolError("invalid_arguments", f"offset: the text has only {len(text):,} characters.")
        return _page(text, page.ref, page.offset)


def _ends(text: str, advice: str) -> str:
    gap = f"[{len(text) - PAGE_CHARS:,} characters are left out here. {advice}]"
    return f"{text[:_HEAD_CHARS]}\n{gap}\n{text[_HEAD_CHARS - PAGE_CHARS :]}"


def _page(text: str, ref: str, offset: int) -> str:
    end = offset + PAGE_CHARS
    more = f"\n[{len(text) - end:,} more characters. Call {PAGER} with ref={ref} and offset={end}.]"
    return text[offset:end] + (more if end < len(text) else "")
