"""What a tenant's control run holds of its services and keys, and the rules by which versions take traffic."""

import hashlib
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from felix_broker.core import limits
from felix_broker.core.agents import Role
from felix_broker.core.commands import AnyCase, Command, Count, InlineText, Key, Line, Name, OneOrMany, Ref
from felix_broker.core.errors import Refused
from felix_broker.core.evidence import Anomaly
from felix_broker.core.items import SpaceScope
from felix_broker.core.rules import present

ADMIN, SCHEDULE = "admin", "schedule"
"""The callers that are neither keys nor people."""

Percent = Annotated[float, Field(ge=0, le=100)]
Scope = Annotated[str, Field(pattern=r"^[!#-\[\]-~]{1,200}$")]
"""As OAuth has them."""
Scopes = Annotated[list[Scope], Field(max_length=limits.SCOPES), OneOrMany]
Overlap = Annotated[Literal["skip", "queue", "replace", "allow"], AnyCase]


def caller_of(person: str) -> str:
    """Whose a person's threads and items of memory are."""
    return f"user-{person}"


class Limit(Command):
    microusd: Count | None = None
    tokens: Count | None = None

    @property
    def amounts(self) -> dict[str, int]:
        return present(microusd=self.microusd, tokens=self.tokens)


class Member(Command):
    name: Name
    role: Role
    grants: dict[str, list[Key]]
    budget: Limit | None = None


class Schedule(Command):
    name: Name
    cron: Line
    timezone: Line = "UTC"
    input: InlineText = ""
    overlap: Overlap = "skip"
    catch_up: bool = True


class Memory(Command):
    space: Name
    scope: SpaceScope = "shared"


class Terms(Command):
    """All that the broker knows of a manifest. It never reads the files."""

    manifest: Key
    """Its path among the version's files."""
    goal: InlineText = ""
    members: Annotated[list[Member], Field(max_length=limits.AGENTS_PER_SERVICE)]
    budget: Limit = Field(default_factory=Limit)
    daily_budget: Limit = Field(default_factory=Limit)
    retention_ms: Count | None = None
    memory: Memory | None = None
    schedules: Annotated[list[Schedule], Field(max_length=limits.SCHEDULES_PER_SERVICE)] = Field(default_factory=list)
    scopes: Scopes = Field(default_factory=list)
    auto_rollback: bool = True
    cost_tolerance: Annotated[float, Field(ge=1)] = 1.5
    replays: bool = False
    """While it is the canary, runners replay real turns through it."""


class Version(Terms):
    model_config = ConfigDict(extra="ignore")

    number: int
    files: Ref
    """The artifact that holds them, as a zip in Base64."""
    created_ms: int


class Stored(BaseModel):
    model_config = ConfigDict(defer_build=True)

    command: str = ""
    """The command that last changed it, so that its retry changes nothing."""


class Service(Stored):
    name: str
    id: str
    """A service that is deleted and deployed again is another."""
    created_ms: int
    deleted_ms: int | None = None
    latest: int = 0
    stable: int = 0
    canary: int | None = None
    weight: float = 0
    weighted_ms: int = 0
    """Since when the canary has had threads. Its turns before that are not held against it again."""
    anomalies: list[Anomaly] = []
    paused: bool = False
    scopes: list[str] = []
    """Those that its stable version or its canary demands."""
    earlier: list[int] = []
    """The versions that were stable before, for rolling back."""
    schedules_since_ms: dict[str, int] = {}
    """By name. Nothing earlier is fired, or caught up with."""
    schedules_paused: dict[str, str] = {}
    """By name, the reason."""

    def deploy(self, canary: float | None) -> None:
        if canary is not None and not self.stable:
            raise Refused(
                "conflict", f"A canary needs a stable version beside it. Deploy {self.name} without it first."
            )
        self.latest += 1
        if canary is None:
            self._make_stable(self.latest)
        else:
            self.canary, self.weight = self.latest, canary

    def promote(self, weight: float | None) -> None:
        if self.canary is None:
            raise Refused(
                "conflict", f"{self.name} has no canary. Deploy one with `agents-run deploy FILE --canary 10`."
            )
        if weight is None:
            self._make_stable(self.canary)
        else:
            self.weight = weight

    def require_version(self, number: int) -> int:
        if not 0 < number <= self.latest:
            raise Refused("not_found", f"{self.name} has no version {number}. Its versions are 1 to {self.latest}.")
        return number

    def roll_back(self, to: int | None) -> None:
        if to is not None:
            self._make_stable(self.require_version(to))
        elif self.canary is not None:
            self.canary, self.weight = None, 0
        elif self.earlier:
            self.stable = self.earlier.pop()
        else:
            raise Refused("conflict", f"{self.name} has no canary, and no version was stable before {self.stable}.")

    def choose(self, tenant: str, thread: str) -> tuple[int, str]:
        """A thread's version and variant. Raising the weight moves threads only towards the canary."""
        if self.canary is not None:
            digest = hashlib.sha256(f"{tenant}\n{thread}\n{self.name}\n{self.stable}\n{self.canary}".encode()).digest()
            if int.from_bytes(digest[:8]) * 100 < self.weight * 2**64:
                return self.canary, "canary"
        return self.stable, "stable"

    def _make_stable(self, number: int) -> None:
        self.earlier += [self.stable] * (self.stable not in (0, number))
        self.stable, self.canary, self.weight = number, None, 0


class ApiKey(Stored):
    name: str
    id: str
    digest: str
    """The key's SHA-256. The key itself is nowhere."""
    services: list[str] | None
    scopes: list[str] = []
    daily_microusd: int | None
    rate: int | None
    created_ms: int
    expires_ms: int | None
    revoked: bool = False

    @property
    def caller(self) -> str:
        return f"key-{self.id}"

    def reaches(self, service: str) -> bool:
        return self.services is None or service in self.services

    def has_expired(self, now_ms: int) -> bool:
        return self.expires_ms is not None and self.expires_ms <= now_ms
