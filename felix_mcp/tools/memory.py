"""Remembering across runs."""

import time
from collections.abc import Sequence

from felix_broker.core.records import RecalledItem
from felix_broker.core.wording import counted
from felix_mcp.answers import CONTENT_BYTES, Answer, as_data, leading_items, leading_text, shared_out, size
from felix_mcp.arguments import Text
from felix_mcp.caller import Caller
from felix_mcp.definitions import tool

_HOUR_MS = 3_600_000


@tool("memory.read", "reads")
async def memory_recall(caller: Caller, space: str, query: str, limit: int = 5) -> Answer:
    """Search what was remembered, in earlier runs too. status names your spaces."""
    items = await caller.agent.memory_recall(space, query, limit)
    page = leading_items(shared_out(shown(items), _shortened, CONTENT_BYTES), CONTENT_BYTES)
    answer = as_data("text", "author") | {"items": page} if items else {"items": []}
    if len(page) < len(items) or any("text_preview" in each for each in page):
        answer["more"] = "Not all of it fits. Ask with a closer query and a lower limit."
    return answer


@tool("memory.write", "adds")
async def memory_remember(caller: Caller, space: str, text: Text, replaces: str | None = None) -> Answer:
    """Keep a fact for later runs, in words that stand alone. It may replace an item, by id."""
    return dict(await caller.agent.memory_remember(space, text, replaces=replaces))


@tool("memory.write", "destroys")
async def memory_forget(caller: Caller, space: str, id: str) -> Answer:
    """Erase an item for good."""
    return dict(await caller.agent.memory_forget(space, id))


def shown(items: Sequence[RecalledItem]) -> list[Answer]:
    """As a model reads them."""
    now_ms = round(time.time() * 1000)
    return [
        {"id": each["id"], "author": each["author"], "age": _age(each["time_ms"], now_ms), "text": each["text"]}
        | ({"warning": "Its author had read untrusted text."} if each["untrusted"] else {})
        for each in items
    ]


def _age(time_ms: int, now_ms: int) -> str:
    """With the day, since a model does not know today's."""
    days, hours = divmod(max(now_ms - time_ms, 0) // _HOUR_MS, 24)
    old = counted(days, "day") if days else counted(hours, "hour") if hours else "less than an hour"
    return f"{old} ago, on {time.strftime('%Y-%m-%d', time.gmtime(time_ms // 1000))}"


def _shortened(item: Answer, room_bytes: int) -> Answer:
    if size(item) <= room_bytes:
        return item
    rest = {name: value for name, value in item.items() if name != "text"}
    return rest | {"text_preview": leading_text(item["text"], room_bytes - size(rest | {"text_preview": ""}))}


TOOLS = (memory_recall, memory_remember, memory_forget)
