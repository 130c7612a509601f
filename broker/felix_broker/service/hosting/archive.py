"""The commands on whole runs, for those that are not in the catalog: opening, verifying, exporting and restoring."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import IO, Annotated

from pydantic import Field

from felix_broker.core import limits
from felix_broker.core.agents import Expiry
from felix_broker.core.commands import Command, Count, Name
from felix_broker.core.errors import Refused
from felix_broker.core.names import is_thread
from felix_broker.core.rules import Answer
from felix_broker.core.runs import AboutRun
from felix_broker.service import acting
from felix_broker.service.export_import import ExportArtifact, ExportCommits, page_of_commits, store_export
from felix_broker.service.hosting.commands import carries
from felix_broker.service.hosting.thread import Parts
from felix_broker.service.hosting.threads import Threads
from felix_broker.service.hosting.uploads import Uploads, WithContent
from felix_broker.service.run_handle import Sign
from felix_broker.service.verifying import verify
from felix_broker.store.export_file import ExportFile, Findings, inspect_export
from felix_broker.store.shells import CONTROL, artifacts_of, log_of, own_run
from felix_broker.store.streams import RunAddress
from felix_broker.wire.link import Link


class OpenThread(AboutRun):
    expires_s: Expiry | None = None


class ListHosted(Command):
    service_id: Name | None = None
    cursor: Count = 0


class Restore(WithContent):
    run: Annotated[str, Field(pattern=r"^(ledger_[0-9]{8}|thr_[0-9a-f]{26})$")]


async def inspected(file: IO[bytes], run: str, now_ms: int) -> tuple[ExportFile, Findings]:
    findings = await asyncio.to_thread(inspect_export, file, run, now_ms)
    return await asyncio.to_thread(ExportFile, file), findings


class Archive:
    def __init__(
        self, store: Link, tenant: str, parts: Parts, threads: Threads, uploads: Uploads, sign: Sign,
        threads_token: Callable[[str, str, float | None], str],
    ) -> None:  # fmt: skip
        self._store, self._tenant, self._parts = store, tenant, parts
        self._threads, self._uploads, self._sign, self._threads_token = threads, uploads, sign, threads_token

    @carries("archive", founds=True)
    async def runner_token(self, key: str, command: Command) -> Answer:
        held = acting.sender()
        return {"token": self._threads_token(self._tenant, held.token, held.life_s(None, self._parts.now_ms() / 1000))}

    @carries("archive")
    async def run_open(self, key: str, command: OpenThread) -> Answer:
        with self._threads.use(command.run) as thread:
            await self._threads.find(thread)
            return {"token": acting.operator_token(self._sign, thread.run.listing, command.expires_s)}

    @carries("archive")
    async def run_verify(self, key: str, command: AboutRun) -> Answer:
        with self._threads.use(command.run) as thread:
            await self._threads.find(thread)
            await thread.run.live_writer()
            return {"run": command.run} | await verify(thread.run, self._store)

    @carries("archive", if_empty={"runs": [], "services": []})
    async def hosted_list(self, key: str, command: ListHosted) -> Answer:
        """What a backup holds: the broker's own runs or, with a service, a page of its threads, oldest first."""
        if command.service_id is None:
            services = [each.id for each in self._parts.control.services.values()]
            return {"runs": [CONTROL, *self._parts.ledgers.names], "services": services}
        runs, cursor = list[str](), command.cursor
        while len(runs) < limits.PAGE_ITEMS and (
            row := await self._parts.thread_list.oldest(command.service_id, cursor)
        ):
            runs, cursor = [*runs, row.run], row.sequence
        if len(runs) == limits.PAGE_ITEMS:
            return {"runs": runs, "cursor": cursor}
        busy = self._threads.busy(lambda about: about.service_id == command.service_id)
        return {"runs": runs + [each.name for each in busy], "cursor": None}

    @carries("archive")
    async def hosted_commits(self, key: str, command: ExportCommits) -> Answer:
        return await page_of_commits(log_of(self._store, await self._address(command.run)), command.start)

    @carries("archive")
    async def hosted_artifact(self, key: str, command: ExportArtifact) -> Answer:
        artifacts = artifacts_of(self._store, await self._address(command.run))
        return {"data": await artifacts.chunk(command.ref, command.offset)}

    @carries("archive")
    async def hosted_restore(self, key: str, command: Restore) -> Answer:
        with self._uploads.take(command, limits.IMPORT_BYTES) as file:
            if command.run in self._parts.ledgers.names:
                raise Refused("conflict", f"There is already a {command.run}.")
            export, findings = await inspected(file, command.run, self._parts.now_ms())
            fill = partial(store_export, self._store, export, findings)
            if not is_thread(command.run):
                await self._parts.ledgers.add(command.run, partial(fill, own_run(self._tenant, command.run)))
            elif findings.thread is None or not findings.thread.turns:
                raise Refused("invalid", "This is not the export of a thread.")
            elif self._parts.control.service_by_id(findings.thread.service_id) is None:
                problem = f"The threads of {findings.thread.service} are of a service that this tenant lacks."
                advice = "One that was deleted and deployed again is another. Restore into a new --tenant to get them."
                raise Refused("not_found", f"{problem} {advice}")
            else:
                await self._threads.restore(command.run, findings.thread, fill)
        return {"run": command.run}

    async def _address(self, run: str) -> RunAddress:
        if is_thread(run):
            with self._threads.use(run) as thread:
                await self._threads.find(thread)
            return RunAddress(self._tenant, run)
        if run not in (CONTROL, *self._parts.ledgers.names):
            raise Refused("not_found", f"The broker has no run {run!r} of its own.")
        return own_run(self._tenant, run)
