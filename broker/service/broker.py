"""The broker: its connections to NATS, and the runs that it serves over them."""

import asyncio
import contextlib
import logging
from typing import Self

from broker.service.admin import Admin
from broker.service.clock import Clock
from broker.service.outbox import Outbox
from broker.service.registry import Registry
from broker.service.view_readers import ViewReaders
from broker.service.writer import Links
from broker.store.catalog import Listing
from broker.wire import subjects
from broker.wire.link import OUTAGES, Link
from broker.wire.signing import Keys
from broker.wire.tokens import Identity

_CONNECT_S = 30
_TIDY_S = 2

log = logging.getLogger(__name__)


class Broker:
    """Answers commands for the length of an `async with` block, through restarts of NATS."""

    def __init__(self, keys: Keys, nats_url: str, http_url: str | None = None) -> None:
        self._keys = keys
        self._nats_url = nats_url
        self._http_url = http_url
        token, clock = keys.broker_token(), Clock()
        self._links = Links(commands=Link(nats_url, token, hostile=True), store=Link(nats_url, token))
        self._registry = Registry(self._links, clock, self._mint)
        self._readers = ViewReaders(keys, nats_url, self._registry)
        self._admin = Admin(self._registry, self._readers, Outbox(self._links.commands, clock.now_ms), clock.now_ms)
        self._parts = contextlib.AsyncExitStack()

    @property
    def healthy(self) -> bool:
        return all(link.connected for link in self._links)

    async def __aenter__(self) -> Self:
        async with contextlib.AsyncExitStack() as parts:
            for link in self._links:
                parts.push_async_callback(link.close)
                await link.open(_CONNECT_S)
                link.on_change.append(self._link_changed)
            parts.push_async_callback(self._tidy)
            parts.push_async_callback(self._registry.close)
            await self._registry.open()
            parts.push_async_callback(self._readers.close)
            await self._readers.open(_CONNECT_S)
            parts.callback(self._admin.close)
            parts.callback(
                self._links.commands.unlisten, self._links.commands.listen(subjects.ALL_ADMINS, self._admin.receive)
            )
            parts.callback(asyncio.create_task(self._keep_tidy()).cancel)
            self._links.commands.flush()
            self._parts = parts.pop_all()
        return self

    async def __aexit__(self, *error: object) -> None:
        await self._parts.aclose()

    def _mint(self, run: Listing, kind: str, credential: str, name: str, expires_s: float | None) -> str:
        identity = Identity(kind, run.tenant, credential, self._nats_url, self._http_url, run.name, run.run_id, name)
        return self._keys.token(identity, expires_s)

    def _link_changed(self) -> None:
        if not self.healthy:
            for host in self._registry.hosts():
                host.interrupt()

    async def _keep_tidy(self) -> None:
        while True:
            await asyncio.sleep(_TIDY_S)
            await self._tidy()

    async def _tidy(self) -> None:
        if self.healthy:
            try:
                await self._registry.tidy()
            except OUTAGES as error:
                log.warning("The list of runs could not be brought up to date: %r", error)
