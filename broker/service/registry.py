"""The runs of an installation, as this broker knows them: creating, finding and deleting them."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Collection
from dataclasses import replace
from functools import partial

from broker.core import machine, runs
from broker.core.errors import Refused
from broker.core.names import suggest
from broker.core.rules import Answer
from broker.core.state import State
from broker.service.host import Host, Sign
from broker.service.writer import Site
from broker.store.artifacts import Artifacts
from broker.store.catalog import Catalog, Listing
from broker.store.commits import draft_of
from broker.store.log import OutOfRoom, RunLog
from broker.store.snapshots import Snapshots
from broker.store.streams import RunAddress
from broker.store.task_queue import TaskQueue
from broker.store.views import Views

Fill = Callable[[RunAddress, RunLog], Awaitable[None]]

_REMEMBER_DELETED_MS = 86_400_000


class Registry:
    def __init__(self, site: Site, mint: Sign) -> None:
        self.mint = mint
        self.store = site.store
        self._site = site
        self._catalog = Catalog(site.store, self._hear)
        self._all: dict[str, Host] = {}
        """By run id, deleted runs included."""
        self._hosts: dict[tuple[str, str], Host] = {}
        self._making: set[str] = set()
        site.ownership.on_change = self._owners_changed

    async def open(self) -> None:
        await self._catalog.open()

    async def catch_up(self) -> None:
        """Learns of the runs that other brokers have made or deleted."""
        if self._site.ownership.id is not None:
            await self._catalog.catch_up()

    async def close(self) -> None:
        await asyncio.gather(*(host.stop() for host in self._all.values()))

    def hosts(self, tenant: str | None = None) -> list[Host]:
        return [host for host in self._hosts.values() if tenant in (None, host.listing.tenant)]

    def find(self, tenant: str, name: str) -> Host:
        if (tenant, name) not in self._hosts:
            hint = suggest(name, (host.listing.name for host in self.hosts(tenant)))
            raise Refused("not_found", f"There is no run {name!r}.{hint or ' `agents-tool run list` shows them all.'}")
        return self._hosts[tenant, name]

    def is_responsible(self, tenant: str, name: str) -> bool:
        """Whether this broker is the one to answer an admin about the run of that name, if there is one or not."""
        host = self._hosts.get((tenant, name))
        return self._site.ownership.is_responsible(host.listing.run_id if host else f"{tenant} {name}")

    def is_responsible_for(self, run_id: str) -> bool:
        return self._site.ownership.is_responsible(run_id)

    def made_by(self, tenant: str, name: str, command_id: str) -> bool:
        return (tenant, name) in self._hosts and self._hosts[tenant, name].listing.command == command_id

    def require_free(self, tenant: str, name: str) -> None:
        if (tenant, name) in self._hosts:
            raise Refused("conflict", f"There is already a run {name!r}. Pick another name, or delete it.")

    async def create(self, tenant: str, command_id: str, command: runs.CreateRun) -> Listing:
        if self.made_by(tenant, command.run, command_id):
            return self.find(tenant, command.run).listing
        state = State()
        records = machine.stamp(state, runs.created(command), None, self._site.clock.now_ms())
        machine.fold(state, records)
        return await self.establish(
            tenant, command_id, runs.describe_run(state), lambda _, run_log: run_log.append(draft_of(records))
        )

    async def establish(self, tenant: str, command_id: str, summary: Answer, fill: Fill) -> Listing:
        """Makes a run of what `fill` stores. That may take long, so other runs can come and go meanwhile."""
        listing = Listing(tenant, secrets.token_hex(8), summary["run"], command_id, summary)
        self.require_free(tenant, listing.name)
        if not self._site.has_room():
            raise OutOfRoom
        # Listed as deleted until its log is whole, so that a crash halfway leaves nothing behind.
        unfinished = replace(listing, deleted_ms=0, command=listing.run_id, maker=self._site.ownership.id)

        def finished() -> Listing | None:
            if self.made_by(tenant, listing.name, command_id):
                return None  # by another broker, which a retry reached
            if self._all[listing.run_id].listing.maker != self._site.ownership.id:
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
        def done() -> Host | None:
            return next((host for host in self._all.values() if host.listing.command == command_id), None)

        def deleted() -> Listing | None:
            now_ms = self._site.clock.now_ms()
            return None if done() else replace(self.find(tenant, name).listing, deleted_ms=now_ms, command=command_id)

        await self._catalog.save(deleted)
        if host := done():
            await self._clear(host)

    async def tidy(self) -> None:
        """Saves the summaries that changed, and finishes deletions."""
        await self.catch_up()
        for host in list(self._all.values()):
            listing = host.listing
            if listing.deleted_ms is None:
                if _with_summary(host):
                    await self._catalog.save(partial(_with_summary, host))
            elif self._is_to_clear(host):
                await self._clear(host)
            if listing.cleared and (listing.deleted_ms or 0) + _REMEMBER_DELETED_MS < self._site.clock.now_ms():
                await self._catalog.forget(listing)
                await self._all.pop(listing.run_id).stop()

    def _is_to_clear(self, host: Host) -> bool:
        ownership, listing = self._site.ownership, host.listing
        if listing.maker is not None and ownership.is_alive(listing.maker):
            return listing.maker == ownership.id and listing.run_id not in self._making
        return host.is_responsible and listing.run_id not in self._making

    def _hear(self, listing: Listing) -> None:
        host = self._all.get(listing.run_id) or Host(self._site, listing, self.mint)
        self._all[listing.run_id], host.listing = host, listing
        if listing.deleted_ms is None:
            self._hosts[listing.tenant, listing.name] = host
        elif self._hosts.get((listing.tenant, listing.name)) is host:
            del self._hosts[listing.tenant, listing.name]
        host.reconsider()

    def _owners_changed(self, orphans: Collection[str]) -> None:
        for run_id, host in self._all.items():
            host.reconsider(orphaned=run_id in orphans)

    async def _clear(self, host: Host) -> None:
        # An append that was never confirmed may have finished an unfinished run after all.
        await self._catalog.save(lambda: replace(host.listing, maker=None) if host.listing.maker else None)
        if host.listing.cleared or host.listing.deleted_ms is None:
            return
        await host.unloaded()
        store, run = self.store, host.listing.address
        run_log = RunLog(store, run)
        await run_log.delete()
        await Artifacts(store, run).delete()
        await Snapshots(store, run, run_log).delete()
        await TaskQueue(store, run).delete()
        for view in Views(store, run, run_log).stored:
            await view.delete()
        await self._catalog.save(lambda: replace(host.listing, cleared=True, summary={}))


def _with_summary(host: Host) -> Listing | None:
    stale = host.listing.deleted_ms is None and host.summary != host.listing.summary
    return replace(host.listing, summary=host.summary) if stale else None
