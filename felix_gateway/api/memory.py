"""Spaces in the REST API. An agent's token acts in its run, under its grants, and a key reaches only its own items."""

from typing import Annotated

from fastapi import Depends, Query
from typing_extensions import TypedDict

from felix_broker.client.memory_dicts import Forgotten, MemoryItem, Remembered, SpaceSummary
from felix_broker.core import limits
from felix_broker.core.commands import MAX_SAFE_INTEGER
from felix_broker.core.errors import Refused
from felix_broker.core.records import RecalledItem
from felix_gateway.api.callers import AnAdmin, NameInPath, new_router
from felix_gateway.auth import Principal
from felix_gateway.backend import Backend
from felix_gateway.routing import Accepts, JsonBody, TheBackend

router = new_router("/api/v1/memory", "Memory")

_ADVICE = "Send `Authorization: Bearer TOKEN`, with an admin's token, or that of an agent whose run has the space."

Reader = Annotated[Principal, Depends(Accepts(("admin", "agent", "key"), _ADVICE))]
Writer = Annotated[Principal, Depends(Accepts(("admin", "agent"), _ADVICE))]
Whose = Annotated[str | None, Query(alias="caller", description="For an admin: whose own items, not the shared ones.")]


class Items(TypedDict):
    items: list[MemoryItem] | list[RecalledItem]
    cursor: int | None


class Note(JsonBody):
    text: str
    replaces: str | None = None
    caller: str | None = None
    """For an admin: whose alone it is."""


@router.get("")
async def space_list(caller: AnAdmin, backend: TheBackend) -> list[SpaceSummary]:
    async with backend.admin(caller) as admin:
        return await admin.memory_spaces()


@router.get("/{space}")
async def item_search(
    caller: Reader,
    space: NameInPath,
    backend: TheBackend,
    q: str | None = None,
    limit: Annotated[int, Query(ge=1, le=limits.PAGE_ITEMS)] = 10,
    cursor: Annotated[int | None, Query(ge=0, le=MAX_SAFE_INTEGER)] = None,
    whose: Whose = None,
    procedures: bool = False,
) -> Items:
    """The items that best fit `q`, best first. Without `q`, an admin gets the newest, a page at a time."""
    _require_own(caller, whose)
    if q is None and caller.kind != "admin":
        raise Refused("invalid", "q: give what to search for. Only an admin can list a space.", {"field": "q"})
    if caller.kind == "agent":
        async with backend.attached(caller.token) as agent:
            return {"items": await agent.memory_recall(space, q or "", limit, procedures=procedures), "cursor": None}
    if caller.kind == "key":
        return {"items": await _own_items(caller, backend, space, q or "", limit), "cursor": None}
    async with backend.admin(caller) as admin:
        if q is None:
            page = await admin.memory_list(space, cursor, limit=limit, caller=whose)
            return {"items": list(page), "cursor": page.cursor}
        return {
            "items": await admin.memory_search(space, q, limit, caller=whose, procedures=procedures),
            "cursor": None,
        }


async def _own_items(caller: Principal, backend: Backend, space: str, query: str, limit: int) -> list[MemoryItem]:
    async with backend.admin(caller) as asking:
        whose = (await asking.call("key_check", api_key=caller.api_key))["caller"]
    try:
        async with backend.own_admin(caller.identity.tenant) as admin:
            return await admin.memory_search(space, query, limit, caller=whose)
    except Refused as refusal:
        # A caller is not told which spaces there are.
        if refusal.code != "not_found":
            raise
        return []


@router.post("/{space}")
async def item_add(caller: Writer, space: NameInPath, backend: TheBackend, body: Note) -> Remembered:
    _require_own(caller, body.caller)
    if caller.kind == "agent":
        async with backend.attached(caller.token) as agent:
            return await agent.memory_remember(space, body.text, replaces=body.replaces)
    async with backend.admin(caller) as admin:
        return await admin.memory_add(space, body.text, replaces=body.replaces, caller=body.caller)


@router.delete("/{space}")
async def item_forget(caller: Writer, space: NameInPath, id: str, backend: TheBackend) -> Forgotten:
    """Erases the item with this `id`. That is no part of the path, since an imported one may be any text."""
    async with backend.attached(caller.token) if caller.kind == "agent" else backend.admin(caller) as client:
        return await client.memory_forget(space, id)


def _require_own(caller: Principal, whose: str | None) -> None:
    if whose is not None and caller.kind != "admin":
        raise Refused("invalid", "caller: only an admin can name one.", {"field": "caller"})
