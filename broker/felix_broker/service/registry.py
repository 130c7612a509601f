"""The runs of an installation, as this broker knows them: creating, finding and deleting them."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from dataclasses import replace
from functools import partial

from felix_broker.core import machine, runs
from felix_broker.core.errors import Refused
from felix_broker.core.names import is_thread, suggest
from felix_broker.core.rules import Answer
from felix_broker.core.state import State
from felix_broker.service.run_handle import RunHandle, Sign
from felix_broker.service.writer import BrokerContext
from felix_broker.store.artifacts import Artifacts
from felix_broker.store.catalog import Catalog, Listing
from felix_broker.store.commits import draft_of
from felix_broker.store.log import OutOfRoom, RunLog
from felix_broker.store.receivers import Receivers
from felix_broker.store.shells import new_run_id
from felix_broker.store.snapshots import Snapshots
from felix_broker.store.streams import RunAddress
from felix_broker.store.task_queue import TaskQueue
from felix_broker.store.views import Views

Fill = Callable[[RunAddress, RunLog], Awaitable[None]]

_REMEMBER_DELETED_MS = 86_400_000


class Registry:
    def __init__(self, context: BrokerContext, mint: Sign, receivers: Receivers) -> None:
        self.mint = mint
        self.store = context.store
        self._context = context
        self._receivers = receivers
        self._catalog = Catalog(context.store, self._hear)
        self._all: dict[str, RunHandle] = {}
        """By run id, deleted runs included."""
        self._handles: dict[tuple[str, str], RunHandle] = {}
        self._making: set[str] = set()
        context.ownership.on_change = self._owners_changed

    async def open(self) -> None:
        await self._catalog.open()

    async def catch_up(self) -> None:
        """Learns of the runs that other brokers have made or deleted."""
        if self._context.ownership.id is not None:
            await self._catalog.catch_up()

    async def close(self) -> None:
        await asyncio.gather(*(handle.stop() for handle in self._all.values()))

    def handles(self, tenant: str | None = None) -> list[RunHandle]:
        return [handle for handle in self._handles.values() if tenant in (None, handle.listing.tenant)]

    def find(self, tenant: str, name: str) -> RunHandle:
        if (tenant, name) not in self._handles:
            hint = suggest(name, (handle.listing.name for handle in self.handles(tenant)))
            raise Refused("not_found", f"There is no run {name!r}.{hint or ' `agents-tool run list` shows them all.'}")
        return self._handles[tenant, name]

    def name_of(self, run_id: str, *, unless_deleted: bool = False) -> str | None:
        listing = self._all[run_id].listing if run_id in self._all else None
        return None if listing is None or (unless_deleted and listing.deleted_ms is not None) else listing.name

    def is_responsible(self, tenant: str, name: str) -> bool:
        """Whether this broker is the one to answer an admin about the run of that name, if there is one or not."""
        handle = self._handles.get((tenant, name))
        return self._context.ownership.is_responsible(handle.listing.run_id if handle else f"{tenant} {name}")

    def is_responsible_for(self, run_id: str) -> bool:
        return self._context.ownership.is_responsible(run_id)

    def made_by(self, tenant: str, name: str, command_id: str) -> bool:
        return (tenant, name) in self._handles and self._handles[tenant, name].listing.command == command_id

    def require_free(self, tenant: str, name: str) -> None:
        if (tenant, name) in self._handles:
            raise Refused("conflict", f"There is already a run {name!r}. Pick another name, or delete it.")
        if is_thread(name):
            raise Refused("conflict", f"{name!r} has the form of a thread's name. Pick another.")

    def has(self, tenant: str, name: str) -> bool:
        return (tenant, name) in self._handles

    async def create(self, tenant: str, command_id: str, command: runs.CreateRun, person: str = "") -> Listing:
        if self.made_by(tenant, command.run, command_id):
            return self.find(tenant, command.run).listing
        state = State()
        records = machine.stamp(state, runs.created(command, person), None, self._context.clock.now_ms())
        machine.fold(state, records)
        return await self.establish(
            tenant, command_id, runs.describe_run(state), lambda _, run_log: run_log.append(draft_of(records))
        )

    async def establish(self, tenant: str, command_id: str, summary: Answer, fill: Fill) -> Listing:
        """Makes a run of what `fill` stores. That may take long, so other runs can come and go meanwhile."""
        listing = Listing(tenant, new_run_id(summary["run"]), summary["run"], command_id, summary)
        self.require_free(tenant, listing.name)
        if not self._context.has_room():
            raise OutOfRoom
        # Listed as deleted until its log is whole, so that a crash halfway leaves nothing behind.
        unfinished = replace(listing, deleted_ms=0, command=listing.run_id, maker=self._context.ownership.id)

        def finished() -> Listing | None:
            if self.made_by(tenant, listing.name, command_id):
                return None  # by another broker, which a retry reached
            if self._all[listing.run_id].listing.maker != self._context.ownership.id:
                raise TimeoutError("This broker lost its lease while it was making the run.")
            self.require_free(tenant, listing.name)
            return listing

        self._making.add(listing.run_id)
        try:
            await self._catalog.save(lambda: unfinished)
            run_log = RunLog(self.store, listing.address)
            await run_log.create()
            await fill(listing.address, run_log)
            await self._catalog.save(finished)
        finally:
            self._making.discard(listing.run_id)
        return self.find(tenant, listing.name).listing

    async def delete(self, tenant: str, command_id: str, name: str) -> None:
        def done() -> RunHandle | None:
            return next((handle for handle in self._all.values() if handle.listing.command == command_id), None)

        def deleted() -> Listing | None:
            now_ms = self._context.clock.now_ms()
            return None if done() else replace(self.find(tenant, name).listing, deleted_ms=now_ms, command=command_id)

        await self._catalog.save(deleted)
        if handle := done():
            await self._clear(handle)

    async def delete_all(self, tenant: str, prefix: str) -> None:
        await self.catch_up()
        for name in [name for of, name in self._handles if of == tenant and name.startswith(prefix)]:
            with suppress(Refused):
                await self.delete(tenant, secrets.token_hex(8), name)

    async def tidy(self) -> None:
        """Saves the summaries that changed, and finishes deletions."""
        await self.catch_up()
        for handle in list(self._all.values()):
            listing = handle.listing
            if listing.deleted_ms is None:
                if handle.has_newer_summary:
                    await self._catalog.save(partial(_with_summary, handle))
            elif self._is_to_clear(handle):
                await self._clear(handle)
            if listing.cleared and (listing.deleted_ms or 0) + _REMEMBER_DELETED_MS < self._context.clock.now_ms():
                await self._catalog.forget(listing)
                await self._all.pop(listing.run_id).stop()

    def _is_to_clear(self, handle: RunHandle) -> bool:
        ownership, listing = self._context.ownership, handle.listing
        if listing.maker is not None and ownership.is_alive(listing.maker):
            return listing.maker == ownership.id and listing.run_id not in self._making
        return handle.is_responsible and listing.run_id not in self._making

    def _hear(self, listing: Listing) -> None:
        handle = self._all.get(listing.run_id) or RunHandle(self._context, listing, self.mint)
        self._all[listing.run_id], handle.listing = handle, listing
        if listing.deleted_ms is None:
            self._handles[listing.tenant, listing.name] = handle
        elif self._handles.get((listing.tenant, listing.name)) is handle:
            del self._handles[listing.tenant, listing.name]
        handle.reconsider()

    def _owners_changed(self, orphans: Collection[str]) -> None:
        for run_id, handle in self._all.items():
            handle.reconsider(orphaned=run_id in orphans)

    async def _clear(self, handle: RunHandle) -> None:
        # An append that was never confirmed may have finished an unfinished run after all.
        await self._catalog.save(lambda: replace(handle.listing, maker=None) if handle.listing.maker else None)
        if handle.listing.cleared or handle.listing.deleted_ms is None:
            return
        await handle.unloaded()
        store, run = self.store, handle.listing.address
        run_log = RunLog(store, run)
        await run_log.delete()
        await Artifacts(store, run).delete()
        await Snapshots(store, run, run_log).delete()
        await TaskQueue(store, run).delete()
        await self._receivers.clear_run(*run, self._context.clock.now_ms())
        await self._context.spaces.clear_run(run)
        for view in Views(store, run, run_log).stored:
            await view.delete()
        await self._catalog.save(lambda: replace(handle.listing, cleared=True, summary={}))


def _with_summary(handle: RunHandle) -> Listing | None:
    stale = handle.listing.deleted_ms is None and handle.has_newer_summary
    return replace(handle.listing, summary=handle.summary) if stale else None
