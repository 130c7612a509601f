"""Users, tokens and the audit trail in the REST API."""

from typing import Annotated

from fastapi import Query
from pydantic import Field
from typing_extensions import TypedDict

from felix_broker.client.people_dicts import AuditEntry, NewUser, TokenSummary, UserSummary
from felix_broker.core import limits
from felix_broker.core.agents import Expiry
from felix_broker.core.commands import MAX_SAFE_INTEGER
from felix_gateway.api.callers import AnAdmin, NameInPath, new_router
from felix_gateway.revoking import outlast_the_token
from felix_gateway.routing import JsonBody, TheBackend

router = new_router("/api/v1", "People")

Number = Annotated[int | None, Query(ge=0, le=MAX_SAFE_INTEGER)]


class UserTerms(JsonBody):
    name: str
    role: str
    """`admin`, `operator` or `viewer`."""
    scopes: list[str] = Field(default_factory=list)
    expires_s: Expiry | None = None


class AuditPage(TypedDict):
    entries: list[AuditEntry]
    cursor: int | None


@router.get("/users")
async def user_list(caller: AnAdmin, backend: TheBackend) -> list[UserSummary]:
    async with backend.admin(caller) as admin:
        return await admin.user_list()


@router.post("/users", status_code=201)
async def user_add(caller: AnAdmin, body: UserTerms, backend: TheBackend) -> NewUser:
    async with backend.admin(caller) as admin:
        return await admin.user_add(**body.model_dump())


@router.delete("/users/{name}")
async def user_revoke(caller: AnAdmin, name: NameInPath, backend: TheBackend) -> UserSummary:
    outlast_the_token()
    async with backend.admin(caller) as admin:
        return await admin.user_revoke(name)


@router.get("/tokens")
async def token_list(caller: AnAdmin, backend: TheBackend, user: str | None = None) -> list[TokenSummary]:
    """All but an admin get only their own."""
    async with backend.admin(caller) as admin:
        return await admin.token_list(user)


@router.delete("/tokens/{token_id}")
async def token_revoke(caller: AnAdmin, token_id: NameInPath, backend: TheBackend) -> TokenSummary:
    outlast_the_token()
    async with backend.admin(caller) as admin:
        return await admin.token_revoke(token_id)


@router.get("/audit")
async def audit_list(
    caller: AnAdmin,
    backend: TheBackend,
    by: str | None = None,
    since_ms: Number = None,
    cursor: Number = None,
    limit: Annotated[int, Query(ge=1, le=limits.PAGE_ITEMS)] = 100,
) -> AuditPage:
    """The newest first. Pass `cursor` back for the next page, even after an empty one."""
    async with backend.admin(caller) as admin:
        page = await admin.audit_list(cursor, by=by, since_ms=since_ms, limit=limit)
    return {"entries": page, "cursor": page.cursor}
