"""Who is calling, once their token has been checked."""

from dataclasses import dataclass, field

from felix_broker.core.passes import Pass, read_pass
from felix_broker.wire.tokens import Identity


@dataclass(frozen=True)
class Principal:
    kind: str
    """`agent`, `runtime`, `invite`, `admin` or `key`.

    A person is an `admin` whatever their `role`, since they reach the whole tenant. One with the role `caller` is a
    `key`, since they reach only what a key does.
    """
    identity: Identity
    """Its tenant, run and name."""
    token: str = field(repr=False)
    """What the broker knows it by. Only the broker can say what it may do."""
    expires_at_s: float | None
    scopes: tuple[str, ...] = ()
    """A JWT's. The broker knows those of a key and of its own tokens."""

    @property
    def api_key(self) -> str | None:
        """A key's digest. Only the broker knows whether it is good, and it looks at every use."""
        return self.identity.credential if self.identity.kind == "key" else None

    @property
    def held(self) -> Pass | None:
        """That of a person or an admin."""
        return read_pass(self.identity.credential) if self.identity.kind == "admin" else None

    @property
    def role(self) -> str | None:
        """In the tenant. A key is a `caller`, and an agent has none."""
        return self.held.role if self.held else "caller" if self.api_key else None
