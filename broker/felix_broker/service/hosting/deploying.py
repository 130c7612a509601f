"""Services and their versions: deploying, moving traffic, pausing and deleting."""

import hashlib
import secrets
from collections.abc import Awaitable, Callable
from typing import Annotated

from pydantic import BaseModel, Field

from felix_broker import cron
from felix_broker.core import limits
from felix_broker.core.commands import Command, Count, Ref
from felix_broker.core.errors import Refused
from felix_broker.core.notifying import NewReceiver
from felix_broker.core.rules import Answer
from felix_broker.core.services import Percent, Service, Terms, Version
from felix_broker.service import acting
from felix_broker.service.hosting.commands import AboutService, AsCaller, carries
from felix_broker.service.hosting.keys import Keys
from felix_broker.service.hosting.thread import Parts
from felix_broker.service.hosting.threads import Threads
from felix_broker.service.hosting.uploads import Uploads, WithContent

_VERSIONS_SHOWN = 100
_COUNTS = ("turns", "done", "question", "failed", "cancelled", "duration_ms", "microusd", "tokens")

Subscribe = Callable[[str, list[NewReceiver]], Awaitable[None]]
"""Sets who is told of a service's threads."""


class Deploy(AboutService, WithContent):
    terms: Terms
    receivers: Annotated[list[NewReceiver], Field(max_length=limits.RECEIVERS)] = Field(default_factory=list)
    canary: Percent | None = None
    if_changed: bool = False


class Promote(AboutService):
    weight: Percent | None = None


class RollBack(AboutService):
    to: Count | None = None


class AboutVersion(AboutService):
    version: Count | None = None
    """By default the stable one."""


class GetFiles(Command):
    ref: Ref
    offset: Count = 0


class Deploying:
    def __init__(self, parts: Parts, threads: Threads, keys: Keys, uploads: Uploads, subscribe: Subscribe) -> None:
        self._parts, self._control = parts, parts.control
        self._threads, self._keys, self._uploads, self._subscribe = threads, keys, uploads, subscribe

    @carries("deploying", founds=True)
    async def service_deploy(self, key: str, command: Deploy) -> Answer:
        control, now_ms = self._control, self._parts.now_ms()
        _check_schedules(command.terms)
        async with control.changing:
            before = control.services.get(command.service)
            if before is not None and before.command == key:
                return _deployed(before, before.latest, changed=True)
            with self._uploads.take(command, limits.VERSION_BYTES * 4 // 3 + 4) as file:
                files = file.read()
            if not files.isascii():
                raise Refused("invalid", "content: it must be a zip in Base64.")
            ref = hashlib.sha256(files).hexdigest()
            for number in (before.stable, before.latest) if before and command.if_changed else ():
                if before and (await control.version(before.id, number)).files == ref:
                    return _deployed(before, number, changed=False)
            _require_room(before, len(control.services))
            service = before or Service(name=command.service, id=secrets.token_hex(6), created_ms=now_ms)
            service = service.model_copy(deep=True)
            service.deploy(command.canary)
            acting.note(version=service.latest)
            version = Version(**dict(command.terms), number=service.latest, files=ref, created_ms=now_ms)
            if command.canary is None:
                await self._subscribe(service.name, command.receivers)
            await self._save(key, service, before, version, files)
        return _deployed(service, service.latest, changed=True)

    @carries("deploying")
    async def service_promote(self, key: str, command: Promote) -> Answer:
        return await self._change(key, command.service, lambda service: service.promote(command.weight))

    @carries("deploying")
    async def service_rollback(self, key: str, command: RollBack) -> Answer:
        return await self._change(key, command.service, lambda service: service.roll_back(command.to))

    @carries("deploying")
    async def service_pause(self, key: str, command: AboutService) -> Answer:
        return await self._change(key, command.service, lambda service: setattr(service, "paused", True))

    @carries("deploying")
    async def service_resume(self, key: str, command: AboutService) -> Answer:
        return await self._change(key, command.service, lambda service: setattr(service, "paused", False))

    @carries("deploying")
    async def service_delete(self, key: str, command: AboutService) -> Answer:
        control = self._control
        async with control.changing:
            if not any(each.command == key for each in control.deleted.values()):
                gone = control.service(command.service)
                gone = gone.model_copy(update={"command": key, "deleted_ms": self._parts.now_ms()})
                await self._subscribe(gone.name, [])
                await control.write({f"service/{gone.name}": None, f"deleted/{gone.id}": gone})
        for thread in self._threads.busy(lambda about: about.service_id in control.deleted):
            await thread.cancel_all("cancelled", f"The service {command.service} was deleted.")
        self._parts.runners.wake_all()
        return {"service": command.service, "deleted": True}

    @carries("deploying", if_empty={"services": []})
    async def service_list(self, key: str, command: AsCaller) -> Answer:
        caller, services = self._keys.caller(command), sorted(self._control.services.items())
        if caller.sees_all:
            return {"services": [await self._describe(service, whole=False) for _, service in services]}
        usable = [service for name, service in services if caller.may_know(name) and not caller.lacks(service)]
        return {"services": [await self._card(service) for service in usable]}

    @carries("deploying")
    async def service_show(self, key: str, command: AboutService) -> Answer:
        return await self._describe(self._control.service(command.service), whole=True)

    @carries("deploying")
    async def service_version(self, key: str, command: AboutVersion) -> Answer:
        service = self._control.service(command.service)
        number = service.stable if command.version is None else service.require_version(command.version)
        version = await self._control.version(service.id, number)
        return {"version": number} | version.model_dump(include={"files", "manifest"})

    @carries("deploying")
    async def service_files(self, key: str, command: GetFiles) -> Answer:
        return await self._control.file_chunk(command.ref, command.offset)

    async def _change(self, key: str, name: str, change: Callable[[Service], None]) -> Answer:
        async with self._control.changing:
            if (before := self._control.service(name)).command != key:
                change(service := before.model_copy(deep=True))
                if service != before:
                    await self._save(key, service, before)
        return await self._describe(self._control.service(name), whole=True)

    async def _save(
        self, key: str, service: Service, before: Service | None, new: Version | None = None, files: bytes | None = None
    ) -> None:
        """A schedule that is new, changed or resumed starts from now."""
        control = self._control
        stable = new if new and new.number == service.stable else await control.version(service.id, service.stable)
        earlier = (await control.version(before.id, before.stable)).schedules if before and not before.paused else []
        going = {(each.name, each.cron, each.timezone) for each in earlier}
        service.schedules_since_ms = {
            each.name: service.schedules_since_ms[each.name]
            if (each.name, each.cron, each.timezone) in going
            else self._parts.now_ms()
            for each in stable.schedules
        }
        service.schedules_paused = {
            name: why for name, why in service.schedules_paused.items() if name in service.schedules_since_ms
        }
        if not (before and before.weight and before.canary == service.canary):
            service.weighted_ms = self._parts.now_ms()
        canary = service.canary and (
            new if new and new.number == service.canary else await control.version(service.id, service.canary)
        )
        service.scopes = sorted({*stable.scopes, *(canary.scopes if canary else ())})
        service.command = key
        entries: dict[str, BaseModel] = {f"version/{service.id}/{new.number}": new} if new else {}
        await control.write(entries | {f"service/{service.name}": service}, files)
        self._parts.runners.wake_all()

    async def _card(self, service: Service) -> Answer:
        """All that a key is told."""
        goal = (await self._control.version(service.id, service.stable)).goal
        return {"service": service.name, "goal": goal, "paused": service.paused, "created_ms": service.created_ms}

    async def _describe(self, service: Service, *, whole: bool) -> Answer:
        control, stable = self._control, await self._control.version(service.id, service.stable)
        traffic = await self._parts.ledgers.traffic(service.id)
        described = await self._card(service) | {
            "scopes": service.scopes,
            "stable": service.stable,
            "canary": service.canary,
            "weight": int(service.weight) if float(service.weight).is_integer() else service.weight,
            "budget_microusd": stable.budget.microusd,
            "daily_microusd": stable.daily_budget.microusd,
            "daily_tokens": stable.daily_budget.tokens,
            "retention_ms": stable.retention_ms,
            "open_turns": sum(
                len(each.about.open)
                for each in self._threads.busy(lambda about: about.service_id == service.id)
                if each.about
            ),
            "today": {name: sum(counts.get(name, 0) for counts in traffic.values()) for name in _COUNTS},
            "runners": self._parts.runners.serving(service.id),
        }
        if whole:
            described["anomalies"] = service.anomalies[::-1]
            numbers = {service.stable, *range(max(service.latest - _VERSIONS_SHOWN, 0) + 1, service.latest + 1)}
            described["versions"] = [
                {"version": each.number, "created_ms": each.created_ms, "files": each.files, "manifest": each.manifest}
                | {"today": {name: traffic.get(each.number, {}).get(name, 0) for name in _COUNTS}}
                for each in [await control.version(service.id, number) for number in sorted(numbers)]
            ]
        return described


def _deployed(service: Service, number: int, *, changed: bool) -> Answer:
    variant = {service.canary: "canary", service.stable: "stable"}.get(number)
    return {"service": service.name, "version": number, "variant": variant, "changed": changed}


def _require_room(service: Service | None, services: int) -> None:
    if service is None and services >= limits.SERVICES:
        raise Refused("too_large", f"A tenant may have at most {limits.SERVICES:,} services. Delete some.")
    if service is not None and service.latest >= limits.VERSIONS_PER_SERVICE:
        raise Refused("too_large", f"A service may have at most {limits.VERSIONS_PER_SERVICE:,} versions.")


def _check_schedules(terms: Terms) -> None:
    for schedule in terms.schedules:
        try:
            schedule.cron, schedule.timezone = cron.check_cron(schedule.cron), cron.check_zone(schedule.timezone)
        except ValueError as error:
            raise Refused("invalid", f"The schedule {schedule.name}: {error}.") from None
