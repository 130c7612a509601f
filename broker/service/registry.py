"""The runs that this broker serves: creating, finding and deleting them."""

import asyncio
import dataclasses
import secrets
from collections.abc import Awaitable, Callable
from functools import partial

from broker.core import machine, runs
from broker.core.errors import Refused
from broker.core.names import suggest
from broker.core.rules import Answer
from broker.core.state import State
from broker.service.clock import Clock
from broker.service.host import Host
from broker.service.writer import Links
from broker.store.artifacts import Artifacts
from broker.store.catalog import Catalog, Listing
from broker.store.commits import draft_of
from broker.store.log import RunLog
from broker.store.streams import RunAddress
from broker.store.task_queue import TaskQueue
from broker.store.views import Views

Sign = Callable[[Listing, str, str, str, float | None], str]
Fill = Callable[[RunAddress, RunLog], Awaitable[None]]

_REMEMBER_DELETED_MS = 86_400_000


class Registry:
    def __init__(self, links: Links, clock: Clock, mint: Sign) -> None:
        self.mint = mint
        self.store = links.store
        self._links = links
        self._clock = clock
        self._catalog = Catalog(links.store)
        self._hosts: dict[tuple[str, str], Host] = {}
        self._deleted: dict[str, Host] = {}
        """By the command that deleted each."""
        self._changing = asyncio.Lock()

    async def open(self) -> None:
        for listing in await self._catalog.open():
            self._host(listing)

    async def close(self) -> None:
        await asyncio.gather(*(host.stop() for host in [*self._hosts.values(), *self._deleted.values()]))

    def hosts(self, tenant: str | None = None) -> list[Host]:
        return [host for host in self._hosts.values() if tenant in (None, host.listing.tenant)]

    def find(self, tenant: str, name: str) -> Host:
        if (tenant, name) not in self._hosts:
            hint = suggest(name, (host.listing.name for host in self.hosts(tenant)))
            raise Refused("not_found", f"There is no run {name!r}.{hint or ' `agents-tool run list` shows them all.'}")
        return self._hosts[tenant, name]

    def made_by(self, tenant: str, name: str, command_id: str) -> bool:
        return (tenant, name) in self._hosts and self._hosts[tenant, name].listing.command == command_id

    def require_free(self, tenant: str, name: str) -> None:
        if (tenant, name) in self._hosts:
            raise Refused("conflict", f"There is already a run {name!r}. Pick another name, or delete it.")

    async def create(self, tenant: str, command_id: str, command: runs.CreateRun) -> Listing:
        if self.made_by(tenant, command.run, command_id):
            return self.find(tenant, command.run).listing
        state = State()
        records = machine.stamp(state, runs.created(command), None, self._clock.now_ms())
        machine.fold(state, records)
        return await self.establish(
            tenant, command_id, runs.describe_run(state), lambda _, run_log: run_log.append(draft_of(records))
        )

    async def establish(self, tenant: str, command_id: str, summary: Answer, fill: Fill) -> Listing:
        """Makes a run of what `fill` stores. That may take long, so other runs can come and go meanwhile."""
        listing = Listing(tenant, secrets.token_hex(8), summary["run"], command_id, summary)
        self.require_free(tenant, listing.name)
        # Listed as deleted until its log is whole, so that a crash halfway leaves nothing behind.
        unfinished = dataclasses.replace(listing, deleted_ms=0, command=listing.run_id)
        try:
            await self._catalog.save(unfinished)
            run_log = RunLog(self._links.store, listing.address)
            await run_log.create()
            await fill(listing.address, run_log)
            async with self._changing:
                self.require_free(tenant, listing.name)
                await self._catalog.save(listing)
                self._host(listing)
        except Exception:
            self._host(unfinished)  # for `tidy` to clear
            raise
        return listing

    async def delete(self, tenant: str, command_id: str, name: str) -> None:
        async with self._changing:
            if command_id not in self._deleted:
                host = self.find(tenant, name)
                deleted = dataclasses.replace(host.listing, deleted_ms=self._clock.now_ms(), command=command_id)
                await self._catalog.save(deleted)
                await host.stop()
                del self._hosts[tenant, name]
                self._host(deleted)
            await self._clear(self._deleted[command_id].listing)

    async def tidy(self) -> None:
        """Saves the summaries that changed, and finishes deletions."""
        async with self._changing:
            for host in self.hosts():
                if (summary := host.summary) != host.listing.summary:
                    await self._catalog.save(dataclasses.replace(host.listing, summary=summary))
                    host.listing.summary = summary
            for command_id, host in list(self._deleted.items()):
                await self._clear(host.listing)
                if (host.listing.deleted_ms or 0) + _REMEMBER_DELETED_MS < self._clock.now_ms():
                    await self._catalog.forget(host.listing)
                    await self._deleted.pop(command_id).stop()

    def _host(self, listing: Listing) -> None:
        host = Host(self._links, listing, self._clock, partial(self.mint, listing))
        if listing.deleted_ms is None:
            self._hosts[listing.tenant, listing.name] = host
        else:
            self._deleted[listing.command] = host

    async def _clear(self, listing: Listing) -> None:
        if listing.cleared:
            return
        store, run = self._links.store, listing.address
        run_log = RunLog(store, run)
        await run_log.delete()
        await Artifacts(store, run).delete()
        await TaskQueue(store, run).delete()
        for view in Views(store, run, run_log).stored:
            await view.delete()
        listing.cleared, listing.summary = True, {}
        await self._catalog.save(listing)
