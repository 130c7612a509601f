"""Makes whom the provider vouches for a user of the broker's."""

import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter, ValidationError

from felix_broker.client.admin import Admin
from felix_broker.core import limits
from felix_broker.core.passes import Pass
from felix_broker.core.services import Scope
from felix_gateway.oidc.settings import Person

if TYPE_CHECKING:
    from felix_gateway.oidc.provider import Provider

_REMEMBERED = 10_000
_LONGEST_S = 366 * 86_400
_SCOPE = TypeAdapter[str](Scope)


class People:
    def __init__(
        self,
        provider: "Provider",
        admin_of: Callable[[str], AbstractAsyncContextManager[Admin]],
        is_revoked: Callable[[str, str], bool],
    ) -> None:
        """`admin_of` gives the gateway's own client for a tenant."""
        self.provider = provider
        self._admin_of, self._is_revoked = admin_of, is_revoked
        self._known: dict[tuple[str, str, str], dict[str, Any]] = {}

    async def bearing(self, token: str) -> tuple[Person, Pass]:
        """Callers may be millions, so the broker is told only of those who have another role."""
        claims = await self.provider.bearer_claims(token)
        person, expires_at_s = self.provider.settings.person(claims), min(claims["exp"], time.time() + _LONGEST_S)
        if person.role == "caller":
            return person, Pass(person.role, person.name, person.name, int(expires_at_s))
        known = self._known.get(key := (person.tenant, person.subject, person.role))
        if known is None or self._is_revoked(person.tenant, known["id"]):
            if len(self._known) >= _REMEMBERED:
                self._known.clear()
            known = self._known[key] = await self._sign_in(person)
        return person, Pass(person.role, known["user"], known["id"], int(expires_at_s))

    async def session(self, person: Person) -> dict[str, Any]:
        """A token of the broker's own, which NATS takes too and which can be revoked."""
        scopes = [each for each in person.scopes if _is_scope(each)][: limits.SCOPES]
        made = await self._sign_in(person, scopes=scopes, session_s=self.provider.settings.session)
        return made | {"tenant": person.tenant}

    async def _sign_in(self, person: Person, **terms: Any) -> dict[str, Any]:
        about = {"subject": person.subject, "claimed_name": person.name[:200], "role": person.role}
        async with self._admin_of(person.tenant) as admin:
            return await admin.call("user_sign_in", **about, **terms)


def _is_scope(text: str) -> bool:
    try:
        return bool(_SCOPE.validate_python(text))
    except ValidationError:
        return False
