"""Keys: who may call which service, how often and for how much. Each use is checked, so a revocation is at once."""

import math
import secrets
from collections.abc import Callable
from typing import Annotated

from pydantic import Field

from felix_broker.core import ledgers, limits
from felix_broker.core.agents import Expiry
from felix_broker.core.commands import Command, Count, Name, OneOrMany, Ref
from felix_broker.core.errors import Refused
from felix_broker.core.names import suggest
from felix_broker.core.rules import Answer
from felix_broker.core.services import ADMIN, ApiKey
from felix_broker.service.hosting.commands import AsCaller, carries
from felix_broker.service.hosting.control import Control
from felix_broker.service.hosting.ledgers import Ledgers
from felix_broker.service.hosting.threads import Threads

_MINUTE_MS = 60_000


class AboutKey(Command):
    name: Name


class CreateKey(AboutKey):
    digest: Ref
    services: Annotated[list[Name], Field(min_length=1, max_length=limits.SERVICES), OneOrMany] | None = None
    daily_microusd: Count | None = None
    rate: Annotated[Count, Field(ge=1)] | None = None
    expires_s: Expiry | None = None


def unknown_key() -> Refused:
    return Refused("denied", "This broker does not know that key. Make one with `agents-tool key create NAME`.")


class Keys:
    def __init__(self, control: Control, books: Ledgers, threads: Threads, now_ms: Callable[[], int]) -> None:
        self._control, self._ledgers, self._threads, self._now_ms = control, books, threads, now_ms
        self._empty_ms: dict[str, float] = {}
        """By key, when its bucket of a minute's turns was empty."""

    def caller(self, command: AsCaller) -> ApiKey | None:
        """None for an admin."""
        if command.api_key is None:
            return None
        if (found := self._control.keys.get(command.api_key)) is None:
            raise unknown_key()
        if found.revoked or found.has_expired(self._now_ms()):
            raise Refused("denied", f"The key {found.name} {'was revoked' if found.revoked else 'has expired'}.")
        return found

    def count_turn(self, api_key: ApiKey) -> None:
        if api_key.rate is None:
            return
        now_ms = self._now_ms()
        empty_ms = max(self._empty_ms.get(api_key.id, 0), now_ms - _MINUTE_MS) + _MINUTE_MS / api_key.rate
        if empty_ms > now_ms + 0.01:
            message = f"The key {api_key.name} may begin {api_key.rate:,} turns a minute. Slow down."
            raise Refused("too_many_turns", message, {"retry_ms": math.ceil(empty_ms - now_ms)})
        self._empty_ms[api_key.id] = empty_ms

    @carries("keys")
    async def key_check(self, key: str, command: AsCaller) -> Answer:
        found = self.caller(command)
        return {"caller": found.caller if found else ADMIN}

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
    async def key_revoke(self, key: str, command: AboutKey) -> Answer:
        async with self._control.changing:
            named = [each for each in self._control.keys.values() if each.name == command.name]
            if not named:
                hint = suggest(command.name, (each.name for each in self._control.keys.values()))
                raise Refused("not_found", f"There is no key {command.name!r}.{hint}")
            found = min(named, key=lambda each: (each.revoked, -each.created_ms)).model_copy(update={"revoked": True})
            if not self._control.keys[found.digest].revoked:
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
