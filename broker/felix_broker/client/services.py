"""An admin's methods for services, threads, schedules, keys and skills."""

from __future__ import annotations

import hashlib
import secrets
from collections.abc import Sequence
from typing import cast

from felix_broker.client import turns, typed
from felix_broker.client.answers import Page
from felix_broker.client.connection import Connection
from felix_broker.wire.api_keys import new_key


class ServiceMethods(Connection):
    _api_key: str | None = None
    """The digest of the key for which the gateway asks."""

    async def service_list(self) -> list[typed.ServiceSummary]:
        return list((await self.call("service_list", api_key=self._api_key))["services"])

    async def service_show(self, service: str) -> typed.ServiceDetails:
        return await self._ask("service_show", service=service)

    async def service_promote(self, service: str, *, weight: float | None = None) -> typed.ServiceDetails:
        """Makes the canary the stable version or, with `weight`, gives it that percentage of the threads."""
        return await self._ask("service_promote", service=service, weight=weight)

    async def service_rollback(self, service: str, *, to: int | None = None) -> typed.ServiceDetails:
        """Drops the canary or, if there is none, goes back to the version that was stable before."""
        return await self._ask("service_rollback", service=service, to=to)

    async def service_pause(self, service: str) -> typed.ServiceDetails:
        """New turns are refused, and no schedule fires. Turns that were accepted finish."""
        return await self._ask("service_pause", service=service)

    async def service_resume(self, service: str) -> typed.ServiceDetails:
        return await self._ask("service_resume", service=service)

    async def service_delete(self, service: str) -> typed.ServiceDeletion:
        """Cancels its turns, and erases its threads."""
        return await self._ask("service_delete", service=service)

    async def thread_list(
        self, service: str, cursor: int | None = None, *, thread: str | None = None, limit: int | None = None
    ) -> Page[typed.ThreadSummary]:
        """One page, the last used first. With `thread`, only the caller's own of that id."""
        terms = {"cursor": cursor, "thread": thread, "limit": limit, "api_key": self._api_key}
        answer = await self.call("thread_list", service=service, **terms)
        return Page.of(answer["threads"], answer["cursor"])

    async def thread_delete(self, run: str) -> typed.RunDeletion:
        """Cancels its turns, and overwrites its log and artifacts on the disk."""
        return await self._ask("thread_delete", run=run, api_key=self._api_key)

    async def schedule_list(
        self, service: str | None = None, *, from_ms: int | None = None, count: int | None = None
    ) -> list[typed.ScheduleState]:
        """Each with its next `count` firings after `from_ms`."""
        return list((await self.call("schedule_list", service=service, from_ms=from_ms, count=count))["schedules"])

    async def schedule_run(self, service: str, name: str) -> typed.TurnState:
        """Fires it now, paused or not."""
        return turns.as_state(await self.call("schedule_run", service=service, name=name))

    async def schedule_pause(self, service: str, name: str) -> typed.ScheduleState:
        return await self._ask("schedule_pause", service=service, name=name)

    async def schedule_resume(self, service: str, name: str) -> typed.ScheduleState:
        """What was missed meanwhile is not caught up with."""
        return await self._ask("schedule_resume", service=service, name=name)

    async def key_create(
        self,
        name: str,
        *,
        services: Sequence[str] | None = None,
        daily_microusd: int | None = None,
        rate: int | None = None,
        expires_s: float | None = None,
        scopes: Sequence[str] | None = None,
    ) -> typed.NewKey:
        """`rate` is turns a minute. The broker keeps only the key's digest."""
        key = new_key(self.identity.tenant, secrets.token_hex(24))
        terms = {"services": services, "daily_microusd": daily_microusd, "rate": rate, "expires_s": expires_s}
        digest = hashlib.sha256(key.encode()).hexdigest()
        made = await self.call("key_create", name=name, digest=digest, scopes=scopes, **terms)
        return cast("typed.NewKey", made | {"key": key})

    async def key_list(self) -> list[typed.KeySummary]:
        return list((await self.call("key_list"))["keys"])

    async def key_revoke(self, name: str) -> typed.KeySummary:
        """Its next request is refused, and its turns under way are cancelled."""
        return await self._ask("key_revoke", name=name)

    async def skill_list(self) -> list[str]:
        """The names and globs of the skills that this tenant has switched off."""
        return list((await self.call("skill_list"))["disabled"])

    async def skill_disable(self, skill: str) -> list[str]:
        """From each swarm's next start, and each service's next turn."""
        return list((await self.call("skill_disable", skill=skill))["disabled"])

    async def skill_restore(self, skill: str) -> list[str]:
        """Undoes a `skill_disable`. No agent gets a skill that its manifest does not name."""
        return list((await self.call("skill_restore", skill=skill))["disabled"])
