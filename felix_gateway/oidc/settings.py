"""What the environment says about the provider, and how its claims become a tenant, a role and scopes."""

import hashlib
import ipaddress
import re
from contextlib import suppress
from typing import Annotated, Any, NamedTuple, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from felix_broker.core import limits
from felix_broker.core.errors import Refused
from felix_broker.core.names import check_name
from felix_broker.core.notifying import AsSeconds
from felix_broker.core.passes import RANKS
from felix_broker.core.wording import listed
from felix_broker.wire.subjects import DEFAULT_TENANT

_PREFIX = "FELIX_OIDC_"
_ANYBODY = "*"
_SUBJECT_CHARS = limits.NAME_CHARS - len("user-sub-")


def check_address(url: str) -> str:
    """Whoever can change what comes from there can sign in as anybody."""
    parts = urlsplit(url)
    is_local = parts.hostname == "localhost"
    with suppress(ValueError):
        is_local = is_local or ipaddress.ip_address(parts.hostname or "").is_loopback
    if not parts.hostname or not (parts.scheme == "https" or (parts.scheme == "http" and is_local)):
        raise ValueError("it must be an https:// address, or an http:// one on this machine")
    return url


def _roles(text: Any) -> Any:
    if not isinstance(text, str):
        return text
    roles = {}
    for pair in filter(str.strip, text.split(",")):
        value, _, role = map(str.strip, pair.rpartition("="))
        if not value or role.lower() not in RANKS:
            raise ValueError(f"{pair.strip()[:80]!r} is not VALUE=ROLE, where the roles are {', '.join(RANKS)}")
        roles[value] = role.lower()
    return roles


class Person(NamedTuple):
    """As the provider's claims have them."""

    tenant: str
    role: str
    scopes: list[str]
    subject: str
    """A digest, which unlike a name never changes."""
    name: str


class OidcSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=_PREFIX, env_ignore_empty=True, str_strip_whitespace=True)

    issuer: Annotated[str, AfterValidator(check_address)] | None = None
    audience: str | None = None
    client_id: str | None = None
    client_secret: SecretStr | None = None
    scope: str = "openid profile email"
    session: Annotated[float, Field(ge=1, le=366 * 86_400), AsSeconds] = 12 * 3_600
    role_claim: str = "roles"
    roles: Annotated[dict[str, str], NoDecode, BeforeValidator(_roles)] = {role: role for role in RANKS}
    tenant_claim: str | None = None
    scope_claim: str | None = None
    name_claim: str | None = None

    @classmethod
    def read(cls) -> Self | None:
        """None if there is no provider. Raises `Refused` rather than start with half of one."""
        try:
            found = cls()
        except ValidationError as error:
            problem = error.errors()[0]
            message = problem["msg"].removeprefix("Value error, ")
            raise Refused("invalid", f"{_PREFIX}{str(problem['loc'][0]).upper()}: {message}.") from None
        if found.issuer is None and found.model_fields_set:
            raise Refused("invalid", f"{_PREFIX}{min(found.model_fields_set).upper()} is set, but not {_PREFIX}ISSUER.")
        if found.issuer and not (found.audience or found.client_id):
            needs = f"{_PREFIX}AUDIENCE, for its JWTs to be taken, or {_PREFIX}CLIENT_ID, for people to sign in"
            raise Refused("invalid", f"{_PREFIX}ISSUER needs {needs}, or both.")
        return found if found.issuer else None

    def person(self, claims: dict[str, Any]) -> Person:
        """Of claims that were verified. Raises `Refused` for somebody who has no place here."""
        values = [*_texts(_claim(claims, self.role_claim)), _ANYBODY]
        role = max((self.roles[each] for each in values if each in self.roles), key=RANKS.index, default=None)
        if role is None:
            raise self.without_role(claims, "no role here")
        granted = _first(claims, self.scope_claim, "scope", "scp")
        scopes = list(dict.fromkeys(scope for each in _texts(granted) for scope in each.split()))
        subject = hashlib.sha256(f"{self.issuer} {claims['sub']}".encode(errors="replace")).hexdigest()
        if role == "caller":
            is_plain = re.fullmatch(rf"[a-z0-9_-]{{1,{_SUBJECT_CHARS}}}", claims["sub"])
            name = f"sub-{claims['sub']}" if is_plain else f"sha-{subject[:32]}"
        else:
            name = next(iter(_texts(_first(claims, self.name_claim, "preferred_username", "email"))), claims["sub"])
        return Person(self._tenant(claims), role, scopes, subject, name)

    def without_role(self, claims: dict[str, Any], outcome: str) -> Refused:
        if values := _texts(_claim(claims, self.role_claim)):
            cause = f"Your claim {self.role_claim!r} has {listed(values)[:300]}, so you have {outcome}."
        else:
            cause = f"The provider sent no claim {self.role_claim!r}, so you have {outcome}."
            cause += f" It may have to be asked for in FELIX_OIDC_SCOPE. It sent {', '.join(sorted(claims))[:300]}."
        return Refused("denied", f"{cause} Tell an admin.", {"claim": self.role_claim})

    def _tenant(self, claims: dict[str, Any]) -> str:
        if self.tenant_claim is None:
            return DEFAULT_TENANT
        with suppress(ValueError):
            (tenant,) = _texts(_claim(claims, self.tenant_claim))
            # Folding its case could make two of the provider's tenants one.
            if check_name(tenant) == tenant:
                return tenant
        message = f"The claim {self.tenant_claim!r} must name one tenant, in a-z, 0-9, '_' and '-'. Ask an admin."
        raise Refused("denied", message, {"claim": self.tenant_claim})


def _claim(claims: Any, path: str) -> Any:
    """A name that has dots in it, as Auth0's do, or else a path such as Keycloak's `realm_access.roles`."""
    if not isinstance(claims, dict):
        return None
    first, dot, rest = path.partition(".")
    return claims[path] if path in claims else _claim(claims.get(first), rest) if dot else None


def _first(claims: dict[str, Any], chosen: str | None, *usual: str) -> Any:
    return next(filter(None, (_claim(claims, path) for path in ([chosen] if chosen else usual))), None)


def _texts(value: Any) -> list[str]:
    given = value if isinstance(value, list) else [value]
    return [each.encode(errors="replace").decode() for each in given if isinstance(each, str)]
