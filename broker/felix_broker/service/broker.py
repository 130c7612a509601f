"""The broker: its connections to NATS, and the runs that it serves over them."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import Self

from felix_broker.core.errors import Unavailable
from felix_broker.core.passes import Pass
from felix_broker.service import metrics
from felix_broker.service.admin import Admin
from felix_broker.service.auditing import Auditing
from felix_broker.service.clock import Clock
from felix_broker.service.hosting.hosting import Hosting
from felix_broker.service.hosting.tenant import Surroundings
from felix_broker.service.hosting.tokens import Signer
from felix_broker.service.memory.commands import MemoryCommands
from felix_broker.service.memory.embedders import Embedder
from felix_broker.service.memory.spaces import Spaces
from felix_broker.service.notifier import Notifier
from felix_broker.service.outbox import Outbox
from felix_broker.service.ownership import Ownership, SharedOwnership
from felix_broker.service.registry import Registry
from felix_broker.service.revocations import Revocations
from felix_broker.service.run_handle import RunHandle
from felix_broker.service.subscribing import Subscribing
from felix_broker.service.view_readers import ViewReaders
from felix_broker.service.writer import BrokerContext
from felix_broker.store import streams
from felix_broker.store.catalog import Listing
from felix_broker.store.receivers import Receivers
from felix_broker.wire import subjects
from felix_broker.wire.link import OUTAGES, Link
from felix_broker.wire.signing import Keys
from felix_broker.wire.tokens import Identity

_CONNECT_S = 30
_RETRY_S = 0.25
_TIDY_S = 1

log = logging.getLogger(__name__)


class Broker:
    """Answers commands for the length of an `async with` block, through restarts of NATS."""

    def __init__(
        self,
        keys: Keys,
        nats_url: str,
        http_url: str | None = None,
        *,
        shared: bool = False,
        agents_url: str | None = None,
        has_room: Callable[[], bool] = lambda: True,
        index_folder: Path | None = None,
        embedder: Embedder | None = None,
    ) -> None:
        """If the server is `shared`, other brokers may use it too. Tokens name `agents_url`, if that is another.

        With no `index_folder`, memory's indexes last only as long as the broker.
        """
        self._keys = keys
        self._nats_url = agents_url or nats_url
        self._http_url = http_url
        token, clock = keys.broker_token(), Clock()
        self._links = store, self._commands = Link(nats_url, token), Link(nats_url, token, hostile=True)
        # The lease is renewed through the store's link. On a node of its own, this one could be deaf all the while.
        self._commands.stay_beside(store)
        self._ownership = SharedOwnership(self._links, store, clock) if shared else Ownership()
        self._receivers = Receivers(store)
        self._spaces = Spaces(store, index_folder, embedder, clock.now_ms, has_room)
        self.revocations = revocations = Revocations(store, keys, nats_url, clock.now_ms, shared=shared)
        context = BrokerContext(self._commands, store, clock, self._ownership, self._spaces, revocations.has, has_room)
        self._registry = Registry(context, self._mint, self._receivers)
        self._readers = ViewReaders(keys, nats_url, self._registry, revocations, agents_url)
        self._notifier = Notifier(self._watched, self._receivers, keys, clock.now_ms)
        subscribing = Subscribing(self._registry, self._receivers, self._notifier, keys, clock.now_ms)
        outbox = Outbox(self._commands, clock.now_ms)
        around = Surroundings(
            self._mint,
            keys.threads_token,
            Signer(self._sign, self._readers.credential, keys.examine, revocations),
            subscribing.set_for_service,
            subscribing.forget_thread,
            self._registry.delete_all,
        )
        self._hosting = Hosting(context, around)
        memory = MemoryCommands(self._spaces, self._registry)
        auditing = Auditing(self._hosting, self._commands, clock.now_ms)
        self._admin = Admin(
            self._registry, revocations, auditing, subscribing, self._hosting, memory, outbox, clock.now_ms
        )
        metrics.count_runs(lambda: [handle.summary for handle in self._registry.handles() if handle.is_responsible])
        self._parts = contextlib.AsyncExitStack()

    @property
    def healthy(self) -> bool:
        return self._connected and self._ownership.holds

    @property
    def _connected(self) -> bool:
        return all(link.connected for link in self._links)

    async def __aenter__(self) -> Self:
        async with contextlib.AsyncExitStack() as parts:
            for link in self._links:
                parts.push_async_callback(link.close)
                await link.open(_CONNECT_S, "Start the NATS servers first, or correct --nats-url.")
                link.on_change.append(self._link_changed)
            await self._wait_for_jetstream()
            await parts.enter_async_context(self._ownership.kept())
            await parts.enter_async_context(self._spaces.kept(shared=self._ownership.id is not None))
            parts.push_async_callback(self._tidy)
            parts.push_async_callback(self._registry.close)
            parts.push_async_callback(self._readers.close)
            await self._readers.open(_CONNECT_S)
            parts.push_async_callback(_end, asyncio.create_task(self._hosting.run()))
            parts.push_async_callback(_end, asyncio.create_task(self.revocations.run()))
            parts.callback(self._admin.close)
            parts.callback(self._commands.unlisten, self._commands.listen(subjects.ALL_ADMINS, self._admin.receive))
            parts.callback(asyncio.create_task(self._keep_tidy()).cancel)
            parts.callback(asyncio.create_task(self._notifier.run(self._ownership.id is not None)).cancel)
            self._commands.flush()
            self._parts = parts.pop_all()
        return self

    async def __aexit__(self, *error: object) -> None:
        await self._parts.aclose()

    async def _wait_for_jetstream(self) -> None:
        """A cluster that has just started has no leader for some seconds."""
        gives_up_at = asyncio.get_running_loop().time() + _CONNECT_S
        while True:
            try:
                await self.revocations.open()
                await self._registry.open()
                await self._receivers.open()
                await self._hosting.open()
                return await self._ownership.open()
            except OUTAGES as error:
                if asyncio.get_running_loop().time() > gives_up_at:
                    raise Unavailable(_explain(error)) from None
                await asyncio.sleep(_RETRY_S)

    def _mint(self, run: Listing, kind: str, credential: str, name: str, expires_s: float | None) -> str:
        identity = Identity(kind, run.tenant, credential, self._nats_url, self._http_url, run.name, run.run_id, name)
        return self._keys.token(identity, expires_s)

    def _sign(self, tenant: str, held: Pass) -> str:
        identity = Identity("admin", tenant, held.credential, self._nats_url, self._http_url, name=held.person or None)
        return self._keys.token(identity, held.life_s(None, time.time()))

    def _link_changed(self) -> None:
        if not self._connected:
            for handle in self._registry.handles():
                handle.interrupt()
            self._hosting.interrupt()

    def _watched(self) -> list[RunHandle]:
        return [*self._registry.handles(), *self._hosting.watched()]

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


async def _end(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task])


def _explain(error: BaseException) -> str:
    cause = str(error) or repr(error)
    if streams.is_short_of_nodes(error):
        return (
            f"JetStream has too few nodes to keep three copies ({cause}). A new cluster needs three nodes up, each "
            "with free disk space. If they are, restart them: nats-server 2.10 can leave one out when they first meet."
        )
    return f"JetStream does not answer ({cause}). Check that most of its nodes are up."
