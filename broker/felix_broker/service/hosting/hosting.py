"""Which tenants have services, and which of them this broker hosts. A tenant's lease is taken as a run's is."""

import asyncio
import itertools
import logging
from collections import defaultdict
from contextlib import suppress
from functools import partial
from typing import Any

from felix_broker.core import limits
from felix_broker.core.commands import parse
from felix_broker.core.errors import Refused, Unavailable
from felix_broker.core.rules import Answer
from felix_broker.service.export_import import store_export
from felix_broker.service.hosting.archive import inspected
from felix_broker.service.hosting.commands import OPERATIONS
from felix_broker.service.hosting.evals import no_such
from felix_broker.service.hosting.keys import unknown_key
from felix_broker.service.hosting.light_runs import Sublease
from felix_broker.service.hosting.tenant import Surroundings, Tenant
from felix_broker.service.hosting.threads import no_thread
from felix_broker.service.hosting.uploads import PutUpload, Uploads, WithContent
from felix_broker.service.hosting.users import AboutUser
from felix_broker.service.run_handle import RunHandle
from felix_broker.service.writer import BrokerContext
from felix_broker.store.artifacts import Artifacts
from felix_broker.store.commits import DamagedLog
from felix_broker.store.log import RunLog
from felix_broker.store.shells import CONTROL, own_run
from felix_broker.store.table import Row, Table
from felix_broker.wire.link import OUTAGES

ON_THREADS = {
    "run_open": "run_open",
    "run_verify": "run_verify",
    "run_rebuild": "run_verify",
    "run_delete": "thread_delete",
    "export_commits": "hosted_commits",
    "export_artifact": "hosted_artifact",
}
"""The commands on runs that also take a thread's, each with what carries it out then."""
COMMANDS = {"control_restore", *OPERATIONS} - {"run_open", "run_verify"}

_LOOK_S = 0.25
_CATCH_UP_EVERY = 4
_IDLE_CLAIM_S = 0.5

log = logging.getLogger(__name__)


class Hosting:
    def __init__(self, context: BrokerContext, around: Surroundings) -> None:
        self._context, self._around = context, around
        self._rows: dict[str, Row] = {}
        self._table = Table(context.store, "felix_tenants", self._hear)
        self._hosted: dict[str, Tenant] = {}
        self._locks = defaultdict[str, asyncio.Lock](asyncio.Lock)
        self._uploads = defaultdict[str, Uploads](partial(Uploads, context.clock.now_ms))
        """For a tenant that is not set up, and may be about to be restored."""
        self.open = self._table.open

    def watched(self) -> list[RunHandle]:
        return [handle for tenant in self._hosted.values() for handle in tenant.watched]

    def interrupt(self) -> None:
        for tenant in self._hosted.values():
            tenant.interrupt()

    async def run(self) -> None:
        try:
            for looks in itertools.count():
                with suppress(*OUTAGES):
                    if self._context.ownership.id is not None and not looks % _CATCH_UP_EVERY:
                        await self._table.catch_up()
                for name in list(self._rows):
                    try:
                        await self._host(name)
                    except (*OUTAGES, DamagedLog) as error:
                        log.warning("The services of %s will be loaded again, after: %r", name, error)
                await asyncio.sleep(_LOOK_S)
        finally:
            await asyncio.gather(*(tenant.stop() for tenant in self._hosted.values()))

    def is_responsible(self, tenant: str) -> bool:
        return self._context.ownership.is_responsible(_lease(tenant))

    def is_set_up(self, tenant: str) -> bool:
        return tenant in self._rows

    async def carry_out(self, name: str, key: str, op: str, arguments: Any) -> Answer:
        if op == "control_restore":
            return await self._restore_control(name, parse(WithContent, arguments))
        operation = OPERATIONS[op]
        command = parse(operation.model, arguments)
        if name not in self._rows:
            await self._table.catch_up()
        if name not in self._rows and isinstance(command, PutUpload):
            return await self._uploads[name].upload_put(key, command)
        if name not in self._rows and not operation.founds:
            return await _without_services(operation.if_empty, command)
        if (tenant := await self._host(name)) is None:
            raise Unavailable(f"Another broker hosts the services of {name}.")
        answer = await operation.carry(getattr(tenant, operation.part), key, command)
        if not tenant.is_sound:
            raise Unavailable(f"This broker no longer hosts the services of {name}.")
        return answer

    async def _host(self, name: str) -> Tenant | None:
        """Starts or stops hosting the tenant, as the lease says."""
        if (tenant := self._hosted.get(name)) and tenant.is_sound:
            return tenant
        async with self._locks[name]:
            if (tenant := self._hosted.get(name)) and not tenant.is_sound:
                await self._hosted.pop(name).stop()
            if name not in self._hosted and self.is_responsible(name):
                await self._start(name)
            return self._hosted.get(name)

    async def _start(self, name: str) -> None:
        ownership = self._context.ownership
        await ownership.acquire(_lease(name))
        await self._table.catch_up()
        context, row = self._context._replace(ownership=Sublease(ownership, _lease(name))), self._rows.get(name)
        tenant = Tenant(context, name, self._around, row or {}, partial(self._keep, name))
        tenant.uploads.adopt(self._uploads.pop(name, None))
        try:
            if row is None:
                await self._clear_control(name)
            await tenant.create()
            if row is None:
                await self._keep(name, [])
            await tenant.start()
        except BaseException:
            await tenant.stop()
            raise
        self._hosted[name] = tenant

    async def _restore_control(self, name: str, command: WithContent) -> Answer:
        """A tenant's row is written last, so a restore that was cut off leaves it without services.

        Whoever restores from another machine has needed a token first. So a control run that holds only users and
        tokens gives way, and they are written again after the backup's.
        """
        await self._table.catch_up()
        before = await self._host(name) if name in self._rows else None
        with (before.uploads if before else self._uploads[name]).take(command, limits.IMPORT_BYTES) as file:
            export, findings = await inspected(file, CONTROL, self._context.clock.now_ms())
            async with self._locks[name]:
                kept = await before.audit.for_replacing(findings.summary["created_ms"]) if before else []
                if kept is None or (before is None and name in self._rows):
                    raise Refused("conflict", "This tenant has services or keys of its own already.")
                await self._context.ownership.acquire(_lease(name))
                if before:
                    await self._table.change(lambda: (name, {}))
                    await self._hosted.pop(name, before).stop()
                await self._clear_control(name)
                run_log = RunLog(self._context.store, address := own_run(name, CONTROL))
                await run_log.create()
                await store_export(self._context.store, export, findings, address, run_log)
                await self._keep(name, [], restored_ms=self._context.clock.now_ms())
        if kept and (tenant := await self._host(name)):
            async with tenant.control.changing:
                for entries in kept:
                    await tenant.control.write(entries)
        return {"run": CONTROL}

    async def _clear_control(self, name: str) -> None:
        await RunLog(self._context.store, own_run(name, CONTROL)).delete()
        await Artifacts(self._context.store, own_run(name, CONTROL)).delete()

    def _hear(self, name: str, row: Row) -> None:
        if row:
            self._rows[name] = row
        else:
            self._rows.pop(name, None)

    async def _keep(self, name: str, ledgers: list[str], **more: int) -> None:
        def row() -> tuple[str, Row]:
            self._context.ownership.require(_lease(name))
            return name, self._rows.get(name, {}) | {"ledgers": ledgers, **more}

        await self._table.change(row)


def _lease(tenant: str) -> str:
    return f"services_{tenant}"


async def _without_services(answer: Answer | None, command: Any) -> Answer:
    if getattr(command, "api_key", None):
        raise unknown_key()
    if answer is not None:
        await asyncio.sleep(min(getattr(command, "wait_s", 0), _IDLE_CLAIM_S))
        return answer
    if run := getattr(command, "run", None):
        raise no_thread(run)
    for kind in ("dataset", "eval"):
        if name := getattr(command, kind, None):
            raise no_such(kind, name)
    if isinstance(command, AboutUser):
        raise Refused("not_found", f"There is no user {command.name!r}. This tenant has none.")
    if service := getattr(command, "service", None):
        raise Refused("not_found", f"There is no service {service!r}. Deploy one with `agents-run deploy FILE`.")
    raise Refused("not_found", "This tenant has no services and no keys.")
