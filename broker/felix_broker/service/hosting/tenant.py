"""One tenant's services while this broker hosts them: puts the parts together, and runs their background jobs."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple

from felix_broker.core.errors import Refused
from felix_broker.core.names import replays_of, service_scope
from felix_broker.core.notifying import NewReceiver
from felix_broker.core.passes import IN_A_RUN
from felix_broker.core.roles import OPERATOR
from felix_broker.service.hosting import retention
from felix_broker.service.hosting.archive import Archive
from felix_broker.service.hosting.audit import Audit
from felix_broker.service.hosting.calling import Calling
from felix_broker.service.hosting.control import Control
from felix_broker.service.hosting.deploying import Deploying
from felix_broker.service.hosting.evals import Evals
from felix_broker.service.hosting.keys import Keys
from felix_broker.service.hosting.ledgers import Ledgers
from felix_broker.service.hosting.light_runs import LightRun
from felix_broker.service.hosting.policies import Policies
from felix_broker.service.hosting.runners import Runners
from felix_broker.service.hosting.scanning import SCAN_S, Scanning
from felix_broker.service.hosting.schedules import Schedules
from felix_broker.service.hosting.skills import Skills
from felix_broker.service.hosting.thread import Parts
from felix_broker.service.hosting.threads import Threads
from felix_broker.service.hosting.tokens import Signer, Tokens
from felix_broker.service.hosting.uploads import Uploads
from felix_broker.service.hosting.users import Users
from felix_broker.service.run_handle import RunHandle, Sign
from felix_broker.service.writer import BrokerContext
from felix_broker.store import threads as stored_threads
from felix_broker.store.artifacts import Artifacts
from felix_broker.store.log import OutOfRoom, RunLog
from felix_broker.store.offers import Offers
from felix_broker.store.shells import CONTROL, own_run
from felix_broker.store.streams import RunAddress
from felix_broker.store.table import Row
from felix_broker.store.thread_list import ThreadList
from felix_broker.wire import subjects
from felix_broker.wire.link import OUTAGES

_TIDY_S = 1
_SCHEDULES_S = 0.25
_PAUSE_AFTER_FAULT_S = 10

log = logging.getLogger(__name__)


class Surroundings(NamedTuple):
    """What hosting needs of the rest of the broker."""

    sign: Sign
    threads_token: Callable[[str, str, float | None], str]
    """Takes the tenant, the id of the token that asks, and its seconds of life."""
    signer: Signer
    subscribe: Callable[[str, str, list[NewReceiver]], Awaitable[None]]
    """Takes the tenant, the service and its receivers."""
    forget_deliveries: Callable[[str, str], Awaitable[None]]
    """Takes the tenant and a run's id."""
    delete_runs: Callable[[str, str], Awaitable[None]]
    """Takes the tenant, and how their names begin."""


class Tenant:
    def __init__(
        self,
        context: BrokerContext,
        name: str,
        around: Surroundings,
        row: Row,
        keep_ledgers: Callable[[list[str]], Awaitable[None]],
    ) -> None:
        store, now_ms, address = context.store, context.clock.now_ms, own_run(name, CONTROL)
        self._context, self._name = context, name
        self.control = Control(LightRun(context, address, around.sign), Artifacts(store, address), now_ms)
        self._parts = parts = Parts(
            self.control,
            Ledgers(context, name, row.get("ledgers", []), keep_ledgers),
            Runners(now_ms),
            Offers(store, name),
            ThreadList(store, name),
            now_ms,
            lambda *ending: self.schedules.note_end(*ending),
            partial(self._erase_traces, around),
        )
        self._threads = threads = Threads(context, name, around.sign, parts)
        self.uploads = Uploads(now_ms)
        self.keys = Keys(self.control, parts.ledgers, threads, now_ms)
        self.tokens = Tokens(self.control, name, around.signer, now_ms)
        self.users = Users(self.control, self.tokens, threads, now_ms)
        self.audit = Audit(self.control)
        self.policies = Policies(self.control)
        self.skills = Skills(self.control)
        self.evals = Evals(self.control, self.uploads, now_ms)
        self._scanning = Scanning(store, name, parts)
        self.deploying = Deploying(parts, threads, self.keys, self.uploads, partial(around.subscribe, name))
        self.calling = Calling(parts, threads, self.keys, self.uploads, context.has_room)
        self.schedules: Schedules = Schedules(context, name, self.control, threads, self.calling)
        self.schedules.restored_ms = row.get("restored_ms", 0)
        self.archive = Archive(store, name, parts, threads, self.uploads, around.sign, around.threads_token)
        self._jobs: list[asyncio.Task[None]] = []
        self._doorbells: list[int] = []

    @property
    def is_sound(self) -> bool:
        return self._context.ownership.holds and not self.control.is_stale

    @property
    def watched(self) -> list[RunHandle]:
        """The runs that may have something to tell a receiver."""
        self.control.run.also_told = list(map(service_scope, self.control.services))
        return [self.control.run, *(each.run for each in self._threads.awaiting_approval())]

    async def create(self) -> None:
        store = self._context.store
        await asyncio.gather(
            RunLog(store, own_run(self._name, CONTROL)).create(),
            stored_threads.create_stream(store, self._name),
            self._parts.thread_list.create(),
            self._parts.offers.create(),
            self.schedules.create(),
        )

    async def start(self) -> None:
        await self.control.load()
        await self.policies.load()
        await self.tokens.restore_revocations()
        await self._threads.take_offers()
        self._doorbells = [
            self._context.commands.listen(subjects.thread_commands(self._name, credential=each), self._threads.ring)
            for each in (OPERATOR, f"{IN_A_RUN}*")
        ]
        jobs = (
            (self._tidy, _TIDY_S),
            (self.schedules.fire_the_due, _SCHEDULES_S),
            (self._sweep, _TIDY_S),
            (self._scanning.scan, SCAN_S),
        )
        self._jobs = [asyncio.create_task(self._repeat(*job)) for job in jobs]

    async def stop(self) -> None:
        for doorbell in self._doorbells:
            self._context.commands.unlisten(doorbell)
        for job in self._jobs:
            job.cancel()
        await self._threads.close()
        await asyncio.gather(self._parts.ledgers.close(), self.control.run.stop())
        self.uploads.drop_idle(all_of_them=True)

    def interrupt(self) -> None:
        """So that no session lapses over an outage in which it could not be heard."""
        for thread in self._threads.open.values():
            thread.run.interrupt()

    async def _erase_traces(self, around: Surroundings, run: str) -> None:
        await around.forget_deliveries(self._name, run)
        await around.delete_runs(self._name, replays_of(run))
        await self._context.spaces.erase_thread(RunAddress(self._name, run))

    async def _tidy(self) -> None:
        self.uploads.drop_idle()
        await self._threads.take_offers()
        await self._threads.tidy()

    async def _sweep(self) -> None:
        while await retention.sweep(self._parts, self._threads, self.schedules.forget):
            pass

    async def _repeat(self, job: Callable[[], Awaitable[None]], every_s: float) -> None:
        while True:
            await asyncio.sleep(every_s)
            try:
                await job()
            except (*OUTAGES, Refused, OutOfRoom) as error:
                log.warning("A job for the services of %s will be tried again after: %r", self._name, error)
                await asyncio.sleep(_TIDY_S)
            except Exception:
                log.exception("A job for the services of %s failed", self._name)
                await asyncio.sleep(_PAUSE_AFTER_FAULT_S)
