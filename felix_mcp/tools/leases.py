"""Taking and releasing leases. The client makes paths relative to the repository, and keeps the leases alive."""

from felix_mcp.answers import CONTENT_BYTES, Answer, leading_items, size
from felix_mcp.arguments import Strings, Text
from felix_mcp.caller import Caller
from felix_mcp.definitions import tool


@tool("lease.take", "adds")
async def lease_take(
    caller: Caller, keys: Strings, shared: bool = False, reason: Text | None = None, wait_s: float = 0
) -> Answer:
    """Reserve paths or globs (src/**) before editing. Release them after."""
    lease = await caller.agent.lease_take(keys, shared, reason, wait_s)
    return with_leading_keys({"fence": lease.fence, "keys": lease.keys, "shared": lease.shared}, "keys", CONTENT_BYTES)


@tool("lease.take", "adds")
async def lease_release(caller: Caller, keys: Strings | None = None) -> Answer:
    """Release leased keys (default all but a task's)."""
    released = await caller.agent.lease_release(keys)
    if not released:
        return {"released": [], "why": "You took no such lease. `status` shows yours; a task's go with its claim."}
    return with_leading_keys({"released": released}, "released", CONTENT_BYTES)


def with_leading_keys(answer: Answer, field: str, room_bytes: int) -> Answer:
    """If not all of the keys in `field` fit, `key_count` says how many there are."""
    if size(answer) <= room_bytes:
        return answer
    bare = answer | {field: [], "key_count": len(answer[field])}
    return bare | {field: leading_items(answer[field], room_bytes - size(bare))}


TOOLS = (lease_take, lease_release)
