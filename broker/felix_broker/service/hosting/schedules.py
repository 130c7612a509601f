"""Fires schedules. A firing's thread is named by the schedule and the instant, so trying again never doubles it."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from functools import partial
from itertools import islice
from typing import Annotated

from pydantic import Field

from felix_broker import cron
from felix_broker.core import limits, threads
from felix_broker.core.commands import Command, Count, Name
from felix_broker.core.errors import Refused
from felix_broker.core.names import NOTICE, suggest
from felix_broker.core.requests import Request
from felix_broker.core.rules import Answer
from felix_broker.core.services import SCHEDULE, Schedule, Service
from felix_broker.core.state import Thread, ThreadTurn
from felix_broker.service.hosting.calling import Calling
from felix_broker.service.hosting.commands import AboutService, carries
from felix_broker.service.hosting.control import Control
from felix_broker.service.hosting.threads import Submission, Threads
from felix_broker.service.writer import BrokerContext
from felix_broker.store import streams

_BUCKET = "felix_schedules"
_ON_TIME_MS = 60_000
_RUNS_REMEMBERED = 16
_YEAR_9000_MS = 221_845_392_000_000


class AboutSchedule(AboutService):
    name: Name


class ListSchedules(Command):
    service: Name | None = None
    from_ms: Annotated[Count, Field(le=_YEAR_9000_MS)] | None = None
    count: Annotated[int, Field(ge=1, le=1_000)] = 1


@dataclass
class _Progress:
    fired_ms: int = 0
    """The last instant that was dealt with."""
    run: str | None = None
    status: str | None = None
    failures: int = 0
    skipped: int = 0
    counted: list[str] = field(default_factory=list)
    """The runs that ended last."""


class Schedules:
    def __init__(
        self, context: BrokerContext, tenant: str, control: Control, open_threads: Threads, calling: Calling
    ) -> None:
        self.restored_ms = 0
        """A backup does not say what had been fired, so nothing from before its restore is made up for."""
        self._store, self._now_ms, self._tenant = context.store, context.clock.now_ms, tenant
        self._control, self._threads, self._calling = control, open_threads, calling
        self._progress: dict[tuple[str, str], _Progress] = {}
        self._next_ms: dict[tuple[str, str], tuple[int, int | None]] = {}
        """By schedule: an instant, and the first firing after it."""

    async def create(self) -> None:
        await streams.ensure_stream(self._store, streams.bucket_config(_BUCKET))

    async def fire_the_due(self) -> None:
        for service in list(self._control.services.values()):
            for schedule in await self._of(service) if service.schedules_since_ms and not service.paused else ():
                if schedule.name not in service.schedules_paused:
                    await self._fire_if_due(service, schedule)

    async def note_end(self, run: str, about: Thread, turn: ThreadTurn) -> None:
        """A firing for which no runner was there, or which was cancelled, is no fault of the schedule's."""
        service, name = self._control.service_by_id(about.service_id), (about.id or "").partition("@")[0]
        if about.caller != SCHEDULE or service is None or name not in service.schedules_since_ms:
            return
        if run not in (progress := await self._load(service, name)).counted:
            progress.counted = [*progress.counted[-_RUNS_REMEMBERED:], run]
            progress.status = turn.outcome
            has_failed = turn.outcome == "failed" and turn.code != "no_runner"
            progress.failures = 0 if turn.is_answered else progress.failures + has_failed
        if progress.failures >= limits.SCHEDULE_FAILURES:
            why = f"It failed {progress.failures} times in a row. The last was {run}."
            await self._set_paused(
                service.name, name, why, notice=f"The schedule {name} of {service.name} is paused. {why}"
            )
        await self._save(service, name)

    async def forget(self, service_id: str) -> None:
        await streams.purge(self._store, f"KV_{_BUCKET}", self._subject(service_id, "*"))

    @carries("schedules", if_empty={"schedules": []})
    async def schedule_list(self, key: str, command: ListSchedules) -> Answer:
        names = [command.service] if command.service else sorted(self._control.services)
        services = list(map(self._control.service, names))
        found = [
            await self._describe(service, each, command) for service in services for each in await self._of(service)
        ]
        return {"schedules": found}

    @carries("schedules")
    async def schedule_run(self, key: str, command: AboutSchedule) -> Answer:
        service, schedule = await self._find(command)
        thread, progress = f"{schedule.name}@{_short(key)}", await self._load(service, schedule.name)
        is_repeat = progress.run == _run_name(service, thread)
        if not is_repeat and self._is_running(progress) and schedule.overlap in ("skip", "queue"):
            message = f"Its last firing, {progress.run}, is still under way, and its `overlap` is {schedule.overlap}."
            raise Refused("conflict", message)
        turn = await self._fire(service, schedule, thread)
        await self._save(service, schedule.name)
        return turn

    @carries("schedules")
    async def schedule_pause(self, key: str, command: AboutSchedule) -> Answer:
        await self._find(command)
        await self._set_paused(command.service, command.name, "An admin paused it.")
        return await self._describe(*await self._find(command), ListSchedules())

    @carries("schedules")
    async def schedule_resume(self, key: str, command: AboutSchedule) -> Answer:
        service, _ = await self._find(command)
        (await self._load(service, command.name)).failures = 0
        await self._save(service, command.name)
        await self._set_paused(command.service, command.name, None)
        return await self._describe(*await self._find(command), ListSchedules())

    async def _fire_if_due(self, service: Service, schedule: Schedule) -> None:
        progress, now_ms, which = await self._load(service, schedule.name), self._now_ms(), (service.id, schedule.name)
        after_ms = max(progress.fired_ms, service.schedules_since_ms[schedule.name], self.restored_ms)
        if which not in self._next_ms or self._next_ms[which][0] != after_ms:
            self._next_ms[which] = after_ms, next(cron.firings(schedule.cron, schedule.timezone, after_ms), None)
        if (next_ms := self._next_ms[which][1]) is None or next_ms > now_ms:
            return
        is_running = self._is_running(progress)
        if is_running and schedule.overlap == "queue":
            return
        due_ms = cron.latest(schedule.cron, schedule.timezone, after_ms, now_ms) or next_ms
        is_too_late = now_ms - due_ms > _ON_TIME_MS and not (schedule.catch_up or schedule.overlap == "queue")
        thread = f"{schedule.name}@{cron.iso(due_ms)}"
        if progress.run != _run_name(service, thread):
            if is_too_late or (is_running and schedule.overlap == "skip"):
                progress.skipped += 1
            else:
                await self._fire(service, schedule, thread)
        progress.fired_ms = due_ms
        await self._save(service, schedule.name)

    async def _fire(self, service: Service, schedule: Schedule, thread: str) -> Answer:
        progress, run = await self._load(service, schedule.name), _run_name(service, thread)
        if schedule.overlap == "replace" and progress.run and progress.run != run and self._is_running(progress):
            await self._threads.open[progress.run].cancel_all("cancelled", "The schedule's next firing replaced it.")
        text = schedule.input or (await self._control.version(service.id, service.stable)).goal
        admit = partial(self._calling.require_open, service)
        if (turn := await self._threads.first_turn(run)) is None:
            turn = await self._threads.submit(
                Submission(service, SCHEDULE, run, thread, thread, None, None, text, Request(), admit)
            )
        progress.run = run
        return turn

    def _is_running(self, progress: _Progress) -> bool:
        return progress.run in self._threads.open and self._threads.open[progress.run].is_busy

    async def _set_paused(self, name: str, schedule: str, why: str | None, notice: str | None = None) -> None:
        async with self._control.changing:
            service = self._control.service(name).model_copy(deep=True)
            if (why is None) == (schedule not in service.schedules_paused):
                return
            if why is None:
                del service.schedules_paused[schedule]
                service.schedules_since_ms[schedule] = self._now_ms()
            else:
                service.schedules_paused[schedule] = why
            await self._control.write({f"service/{name}": service, **({NOTICE + name: notice} if notice else {})})

    async def _of(self, service: Service) -> list[Schedule]:
        return (await self._control.version(service.id, service.stable)).schedules

    async def _find(self, command: AboutSchedule) -> tuple[Service, Schedule]:
        service = self._control.service(command.service)
        schedules = {each.name: each for each in await self._of(service)}
        if command.name not in schedules:
            hint = suggest(command.name, schedules) or " `agents-tool schedule list` shows them."
            raise Refused("not_found", f"{service.name} has no schedule {command.name!r}.{hint}")
        return service, schedules[command.name]

    async def _describe(self, service: Service, schedule: Schedule, asked: ListSchedules) -> Answer:
        progress, after_ms = await self._load(service, schedule.name), asked.from_ms
        coming = cron.firings(schedule.cron, schedule.timezone, self._now_ms() if after_ms is None else after_ms)
        why = "Its service is paused." if service.paused else service.schedules_paused.get(schedule.name)
        return schedule.model_dump() | {
            "service": service.name,
            "next": list(map(cron.iso, islice(coming, asked.count))),
            "paused": why is not None,
            "why": why,
            "last_run": progress.run,
            "last_status": "running" if self._is_running(progress) else progress.status,
            "failures": progress.failures,
            "skipped": progress.skipped,
        }

    async def _load(self, service: Service, name: str) -> _Progress:
        if (service.id, name) not in self._progress:
            data = await streams.last_value(self._store, f"KV_{_BUCKET}", self._subject(service.id, name))
            self._progress.setdefault((service.id, name), _Progress(**json.loads(data or b"{}")))
        return self._progress[service.id, name]

    async def _save(self, service: Service, name: str) -> None:
        data = json.dumps(asdict(self._progress[service.id, name])).encode()
        await self._store.jetstream.publish(self._subject(service.id, name), data)

    def _subject(self, service_id: str, name: str) -> str:
        return f"$KV.{_BUCKET}.{self._tenant}.{service_id}.{name}"


def _run_name(service: Service, thread: str) -> str:
    return threads.run_name(service.id, SCHEDULE, f"id {thread}")


def _short(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]
