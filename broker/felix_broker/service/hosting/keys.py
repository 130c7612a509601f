"""Keys: who may call which service, how often and for how much. Each use is checked, so a revocation is at once."""

import secrets
from collections.abc import Callable, Collection
from typing import Annotated, NamedTuple

from pydantic import Field

from felix_broker.core import ledgers, limits
from felix_broker.core.agents import Expiry
from felix_broker.core.commands import Command, Count, Name, OneOrMany, Ref
from felix_broker.core.errors import Refused
from felix_broker.core.names import suggest
from felix_broker.core.pacing import Minutes
from felix_broker.core.rules import Answer
from felix_broker.core.services import ADMIN, ApiKey, Scopes, Service, caller_of
from felix_broker.service import acting
from felix_broker.service.hosting.commands import AsCaller, carries
from felix_broker.service.hosting.control import Control
from felix_broker.service.hosting.ledgers import Ledgers
from felix_broker.service.hosting.threads import Threads


class RevokeKey(Command):
    name: Name | None = None
    digest: Ref | None = None
    """Of the key itself, in place of its name."""


class CreateKey(Command):
    name: Name
    digest: Ref
    services: Annotated[list[Name], Field(min_length=1, max_length=limits.SERVICES), OneOrMany] | None = None
    scopes: Scopes = Field(default_factory=list)
    daily_microusd: Count | None = None
    rate: Annotated[Count, Field(ge=1)] | None = None
    expires_s: Expiry | None = None


class Caller(NamedTuple):
    id: str
    """Whose its threads are."""
    title: str
    scopes: Collection[str] | None
    """None for an admin, who has them all."""
    sees_all: bool
    """It may look at every service and thread."""
    key: ApiKey | None = None

    def lacks(self, service: Service) -> list[str]:
        return [] if self.scopes is None else [each for each in service.scopes if each not in self.scopes]

    def may_know(self, name: str) -> bool:
        return self.key is None or self.key.reaches(name)


def unknown_key() -> Refused:
    return Refused("denied", "This broker does not know that key. Make one with `agents-tool key create NAME`.")


class Keys:
    def __init__(self, control: Control, books: Ledgers, threads: Threads, now_ms: Callable[[], int]) -> None:
        self._control, self._ledgers, self._threads, self._now_ms = control, books, threads, now_ms
        self._minutes = Minutes()

    def caller(self, command: AsCaller) -> Caller:
        if command.api_key is None:
            held = acting.sender()
            own = self._control.tokens.get(held.token)
            scopes = None if held.role == "admin" else own.scopes if own else command.scopes
            return Caller(caller_of(held.person) if held.person else ADMIN, held.name, scopes, held.role != "caller")
        if acting.sender().role != "admin":
            raise Refused("invalid", "api_key: only the gateway asks for a key.")
        if (found := self._control.keys.get(command.api_key)) is None:
            raise unknown_key()
        if found.revoked or found.has_expired(self._now_ms()):
            raise Refused("denied", f"The key {found.name} {'was revoked' if found.revoked else 'has expired'}.")
        return Caller(found.caller, f"The key {found.name}", found.scopes, sees_all=False, key=found)

    def count_turn(self, api_key: ApiKey) -> None:
        if api_key.rate and (retry_ms := self._minutes.take(api_key.id, api_key.rate, self._now_ms())):
            message = f"The key {api_key.name} may begin {api_key.rate:,} turns a minute. Slow down."
            raise Refused("too_many_turns", message, {"retry_ms": retry_ms})

    @carries("keys")
    async def key_check(self, key: str, command: AsCaller) -> Answer:
        return {"caller": self.caller(command).id}

    @carries("keys", founds=True)
    async def key_create(self, key: str, command: CreateKey) -> Answer:
        control, now_ms = self._control, self._now_ms()
        async with control.changing:
            if command.digest not in control.keys:
                await self._require_sound(command)
                made = ApiKey(
                    **command.model_dump(exclude={"expires_s"}),
                    id=secrets.token_hex(6),
                    created_ms=now_ms,
                    expires_ms=command.expires_s and now_ms + round(command.expires_s * 1000),
                )
                await control.write({f"key/{made.id}": made})
        return await self._describe(control.keys[command.digest])

    @carries("keys", if_empty={"keys": []})
    async def key_list(self, key: str, command: Command) -> Answer:
        found = sorted(self._control.keys.values(), key=lambda each: each.created_ms)
        return {"keys": [await self._describe(each) for each in found]}

    @carries("keys")
    async def key_revoke(self, key: str, command: RevokeKey) -> Answer:
        async with self._control.changing:
            keys = self._control.keys.values()
            named = [each for each in keys if each.name == command.name or each.digest == command.digest]
            if not named:
                if command.name is None:
                    raise Refused("not_found", "This tenant has no such key.")
                hint = suggest(command.name, (each.name for each in self._control.keys.values()))
                raise Refused("not_found", f"There is no key {command.name!r}.{hint}")
            found = min(named, key=lambda each: (each.revoked, -each.created_ms)).model_copy(update={"revoked": True})
            if not self._control.keys[found.digest].revoked:
                acting.note(name=found.name)
                await self._control.write({f"key/{found.id}": found})
        for thread in self._threads.busy(lambda about: about.caller == found.caller):
            await thread.cancel_all("cancelled", f"The key {found.name} was revoked.")
        return await self._describe(found)

    async def _require_sound(self, command: CreateKey) -> None:
        valid = [each for each in self._control.keys.values() if not each.revoked]
        if any(each.name == command.name for each in valid):
            raise Refused("conflict", f"There is already a key {command.name!r}. Revoke it, or pick another name.")
        if len(valid) >= limits.API_KEYS:
            raise Refused("too_large", f"A tenant may have at most {limits.API_KEYS:,} keys. Revoke some.")
        for name in command.services or () if command.daily_microusd is not None else ():
            if service := self._control.services.get(name):
                version = await self._control.version(service.id, service.stable)
                if version.budget.microusd is None:
                    raise Refused("invalid", ledgers.without_a_budget("This key", name))

    async def _describe(self, api_key: ApiKey) -> Answer:
        shown = api_key.model_dump(exclude={"command", "digest", "id"}) | {"caller": api_key.caller}
        return shown | {"spent_microusd": (await self._ledgers.spent(f"agent/{api_key.caller}"))["spent_microusd"]}
