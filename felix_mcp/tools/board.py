"""Reading and writing the board."""

from collections.abc import Iterator
from contextlib import contextmanager

from felix_broker.core.errors import Refused
from felix_mcp.answers import CONTENT_BYTES, Answer, as_data, leading_items, shared_out, size
from felix_mcp.arguments import Text
from felix_mcp.caller import Caller
from felix_mcp.definitions import tool
from felix_mcp.refs import shrunk_entry

_PAGE_ENTRIES = 100
_DATA = as_data("value", "author")


@tool("board.read", "reads")
async def board_get(caller: Caller, key: str, after_version: int | None = None, wait_s: float = 0) -> Answer:
    """Read a shared entry, or wait for it to change."""
    return _shown(vars(await caller.agent.board_get(key, after_version, wait_s)), CONTENT_BYTES)


@tool("board.read", "reads")
async def board_list(caller: Caller, prefix: str = "", cursor: str | None = None) -> Answer:
    """List shared entries."""
    found = await caller.agent.board_list(prefix, cursor, limit=_PAGE_ENTRIES)
    entries = [vars(entry) for entry in found]
    if not entries:
        return {"entries": [], "cursor": None}
    room_bytes = CONTENT_BYTES - max(size(entry["key"]) for entry in entries)
    page = leading_items(shared_out(entries, shrunk_entry, room_bytes), room_bytes)
    answer = _DATA | {"entries": page, "cursor": None}
    if len(page) < len(entries) or found.cursor is not None:
        answer |= {"cursor": page[-1]["key"], "more": "Call board_list with the same prefix and this cursor."}
    return answer


@tool("board.write", "adds")
async def board_put(caller: Caller, key: str, value: Text, version: int = 0) -> Answer:
    """Write an entry, naming the version you read (0 creates). On conflict, merge and retry."""
    with _showing_a_conflict():
        entry = await caller.agent.board_put(key, value, version)
    return {"key": entry.key, "version": entry.version}


@tool("board.write", "destroys")
async def board_delete(caller: Caller, key: str, version: int) -> Answer:
    """Delete an entry at the version you read."""
    with _showing_a_conflict():
        return vars(await caller.agent.board_delete(key, version))


def _shown(entry: Answer, room_bytes: int) -> Answer:
    return _DATA | shrunk_entry(entry, room_bytes) if entry["version"] else entry


@contextmanager
def _showing_a_conflict() -> Iterator[None]:
    try:
        yield
    except Refused as refusal:
        if refusal.code == "conflict":
            refusal.details = _shown(refusal.details, CONTENT_BYTES - size(refusal.message))
        raise


TOOLS = (board_get, board_list, board_put, board_delete)
