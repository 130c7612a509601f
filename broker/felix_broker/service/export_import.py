"""The broker's side of `run export` and `run import`. Both go in pieces, each a command that can be repeated."""

import asyncio
import functools
import io
import tempfile
from collections.abc import Callable
from contextlib import aclosing, suppress
from typing import Annotated, cast

from pydantic import Field

from felix_broker.core import limits
from felix_broker.core.commands import Count, Name, Ref
from felix_broker.core.errors import Refused
from felix_broker.core.rules import Answer, Record
from felix_broker.core.runs import AboutRun
from felix_broker.service.batch import Batch
from felix_broker.service.registry import Registry
from felix_broker.service.run_handle import RunHandle
from felix_broker.store.artifacts import Artifacts
from felix_broker.store.export_file import ExportFile, Findings, check_import_size, inspect_export
from felix_broker.store.log import RunLog
from felix_broker.store.quotes import Quotes
from felix_broker.store.shells import artifacts_of
from felix_broker.store.streams import RunAddress
from felix_broker.wire.link import Link

_PAGE_BYTES = 2 * limits.MIB
_RUNS_BEING_EXPORTED = 8
_IDLE_S = 30


class ExportCommits(AboutRun):
    start: Annotated[Count, Field(ge=1)] = 1
    """The number of the first commit wanted."""


class ExportArtifact(AboutRun):
    ref: Ref
    offset: Count = 0


class FinishImport(AboutRun):
    upload: Name


class PutImport(FinishImport):
    size: Count
    offset: Count
    data: Annotated[bytes, Field(strict=True)]


async def page_of_commits(run_log: RunLog, start: int) -> Answer:
    count, page, size = await run_log.commit_count(), [], 0
    async with aclosing(run_log.stored(start)) as stored:
        async for data in stored:
            page.append(data)
            if (size := size + len(data)) >= _PAGE_BYTES:
                break
    return {"count": count, "commits": page}


async def store_export(store: Link, export: ExportFile, findings: Findings, run: RunAddress, run_log: RunLog) -> None:
    artifacts = artifacts_of(store, run)
    for ref in findings.refs:
        with export.artifact(ref) as content:
            await artifacts.put(ref, cast(io.BufferedIOBase, content))
    await run_log.copy(export.commits())
    await close_copy(store, run, run_log, findings.quoted, findings.closing)


async def close_copy(
    store: Link, run: RunAddress, run_log: RunLog, quoted: dict[str, set[str]], closing: list[list[Record]]
) -> None:
    """Makes a log that was copied this run's own."""
    for space, ids in quoted.items():
        await Quotes(store, run.tenant).add(space, run.run_id, sorted(ids))
    batch = Batch()
    for records in closing:
        batch.add(records)
    for draft in batch.drafts:
        await run_log.append(draft)


async def settled_listing(handle: RunHandle) -> Answer:
    """Of a run that was copied, once its views are made."""
    if not handle.is_responsible:
        return handle.summary | {"run_id": handle.listing.run_id}
    writer = await handle.writer()
    await writer.mend_views(thorough=False)
    async with writer.views.held():
        return handle.summary | {"run_id": handle.listing.run_id}


class Exports:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        # Kept, because each remembers where the chunks that it has read are.
        self._artifacts = functools.lru_cache(_RUNS_BEING_EXPORTED)(functools.partial(Artifacts, registry.store))

    async def commits(self, tenant: str, key: str, command: ExportCommits) -> Answer:
        run_log = RunLog(self._registry.store, self._registry.find(tenant, command.run).listing.address)
        return await page_of_commits(run_log, command.start)

    async def artifact(self, tenant: str, key: str, command: ExportArtifact) -> Answer:
        artifacts = self._artifacts(self._registry.find(tenant, command.run).listing.address)
        return {"data": await artifacts.chunk(command.ref, command.offset)}


class _Upload:
    """Its file has no name, so not even a crash leaves it behind."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        self.received = 0
        self.expiry: asyncio.TimerHandle | None = None
        self.importing = False


class Imports:
    def __init__(self, registry: Registry, now_ms: Callable[[], int]) -> None:
        self._registry = registry
        self._now_ms = now_ms
        self._uploads: dict[tuple[str, str], _Upload] = {}

    def close(self) -> None:
        for name in list(self._uploads):
            self._drop(name)

    async def put(self, tenant: str, key: str, command: PutImport) -> Answer:
        name = tenant, command.upload
        try:
            self._registry.require_free(tenant, command.run)
            check_import_size(max(command.size, command.offset + len(command.data)))
            if name not in self._uploads and command.offset == 0:
                self._begin(name)
            upload = self._find(name)
            if command.offset == upload.received:
                upload.received += upload.file.write(command.data)
                upload.file.flush()
        except OSError as error:
            self._drop(name)
            message = f"The broker cannot keep the file in its temporary folder: {error.strerror}. Make room there."
            raise Refused("failed", message) from None
        self._expire_later(name)
        return {"offset": upload.received}

    async def finish(self, tenant: str, key: str, command: FinishImport) -> Answer:
        if not self._registry.made_by(tenant, command.run, key):
            await self._import(tenant, key, command)
        return await settled_listing(self._registry.find(tenant, command.run))

    async def _import(self, tenant: str, key: str, command: FinishImport) -> None:
        name = tenant, command.upload
        upload = self._find(name)
        upload.importing = True
        try:
            self._registry.require_free(tenant, command.run)
            # On a thread, so that no file can hold up the runs being served. Nothing is stored until all is checked.
            findings = await asyncio.to_thread(inspect_export, upload.file, command.run, self._now_ms())
            export = await asyncio.to_thread(ExportFile, upload.file)
            fill = functools.partial(store_export, self._registry.store, export, findings)
            await self._registry.establish(tenant, key, findings.summary, fill)
        except Refused:
            self._drop(name)
            raise
        except BaseException:
            # After an outage the command comes again, and needs the file.
            upload.importing = False
            self._expire_later(name)
            raise
        self._drop(name)

    def _begin(self, name: tuple[str, str]) -> None:
        if sum(tenant == name[0] for tenant, _ in self._uploads) >= limits.IMPORTS_AT_ONCE:
            message = f"A tenant may have {limits.IMPORTS_AT_ONCE} imports under way. Try again when one has ended."
            raise Refused("rate_limited", message, {"retry_ms": 1_000})
        self._uploads[name] = _Upload()

    def _find(self, name: tuple[str, str]) -> _Upload:
        if name not in self._uploads:
            raise Refused("not_found", "The broker no longer has the file, as after its restart. Import it again.")
        if self._uploads[name].importing:
            raise Refused("conflict", "That file is being imported already.")
        return self._uploads[name]

    def _expire_later(self, name: tuple[str, str]) -> None:
        if upload := self._uploads.get(name):
            if upload.expiry is not None:
                upload.expiry.cancel()
            upload.expiry = asyncio.get_running_loop().call_later(_IDLE_S, self._expire, name, upload)

    def _expire(self, name: tuple[str, str], upload: _Upload) -> None:
        if self._uploads.get(name) is upload and not upload.importing:
            self._drop(name)

    def _drop(self, name: tuple[str, str]) -> None:
        if upload := self._uploads.pop(name, None):
            # Closing flushes, which fails again on a full disk.
            with suppress(OSError):
                upload.file.close()
