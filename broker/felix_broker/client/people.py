"""An admin's methods for users, tokens and the audit trail."""

from __future__ import annotations

from collections.abc import Sequence

from felix_broker.client import typed
from felix_broker.client.answers import Page
from felix_broker.client.connection import Connection


class PeopleMethods(Connection):
    async def user_add(
        self, name: str, role: str, *, scopes: Sequence[str] = (), expires_s: float | None = None
    ) -> typed.NewUser:
        """With their first token. `role` is `admin`, `operator` or `viewer`."""
        return await self._ask("user_add", name=name, role=role, scopes=scopes, expires_s=expires_s)

    async def user_list(self) -> list[typed.UserSummary]:
        return list((await self.call("user_list"))["users"])

    async def user_revoke(self, name: str) -> typed.UserSummary:
        """Revokes all their tokens and cancels their turns under way. The provider's JWTs for them are refused too."""
        return await self._ask("user_revoke", name=name)

    async def token_create(
        self, user: str | None = None, *, note: str | None = None, expires_s: float | None = None
    ) -> typed.NewToken:
        """Another for a user. With none named it is like this client's own, and is revoked with that."""
        return await self._ask("token_create", user=user, note=note, expires_s=expires_s)

    async def token_list(self, user: str | None = None) -> list[typed.TokenSummary]:
        """Those that have not expired, oldest first. All but an admin get only their own."""
        page = await self.call("token_list", user=user)
        found = list(page["tokens"])
        while page["cursor"] is not None:
            page = await self.call("token_list", user=user, cursor=page["cursor"])
            found += page["tokens"]
        return sorted(found, key=lambda each: each["created_ms"] or 0)

    async def token_revoke(self, token: str) -> typed.TokenSummary:
        """Takes its id or the token itself, and closes its connections. What was made from it goes too."""
        if len(parts := token.strip().split(".")) == 3:
            return await self._ask("token_revoke", parts=parts)
        return await self._ask("token_revoke", id=token.strip())

    async def audit_list(
        self, cursor: int | None = None, *, by: str | None = None, since_ms: int | None = None, limit: int | None = None
    ) -> Page[typed.AuditEntry]:
        """One page, the newest first. It may be empty and still have a cursor."""
        answer = await self.call("audit_list", cursor=cursor, by=by, since_ms=since_ms, limit=limit)
        return Page.of(answer["entries"], answer["cursor"])
