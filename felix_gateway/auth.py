"""Who is calling. Every route and mount asks `authenticate`, so a new kind of credential is added here alone."""

import hashlib
from dataclasses import dataclass, field

from agents_run.serving.statuses import BadToken
from felix_broker.wire.api_keys import tenant_of_key
from felix_broker.wire.signing import Keys
from felix_broker.wire.tokens import Identity, expiry_s, is_felix_token


@dataclass(frozen=True)
class Principal:
    kind: str
    """`agent`, `runtime`, `invite`, `admin` or `key`."""
    identity: Identity
    """Its tenant, run and name."""
    token: str = field(repr=False)
    """What the broker knows it by. Only the broker can say what it may do, and whether it was revoked."""
    expires_at_s: float | None

    @property
    def api_key(self) -> str | None:
        """A key's digest. Only the broker knows whether it is good, and it looks at every use."""
        return self.identity.credential if self.kind == "key" else None


async def authenticate(keys: Keys, presented: list[str], kinds: tuple[str, ...], advice: str) -> Principal:
    """Raises `Refused` unless a token of one of these kinds was presented. `advice` says how to get one."""
    tokens = [each.strip() for each in presented if each.strip()]
    if token := next((each for each in tokens if each.isascii() and is_felix_token(each)), None):
        identity = keys.verify(token)
        principal = Principal(identity.kind, identity, token, expiry_s(token))
    elif api_key := next(filter(tenant_of_key, tokens), None):
        identity = Identity("key", tenant_of_key(api_key) or "", hashlib.sha256(api_key.encode()).hexdigest(), "")
        principal = Principal("key", identity, api_key, None)
    elif any("${" in each for each in tokens):
        raise BadToken("denied", "The host did not expand the variable that should hold the token. Is it set?")
    else:
        problem = "This broker did not issue that token." if tokens else "No token was sent."
        raise BadToken("denied", f"{problem} {advice}")
    if principal.kind not in kinds:
        what = "a key for calling services" if principal.api_key else f"the {principal.kind} token"
        raise BadToken("denied", f"That is {what}. {advice}")
    return principal
