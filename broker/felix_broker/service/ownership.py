"""Which broker serves which run.

Each broker has a row in one bucket, which lists the runs that it owns and which it writes again several times a second.
That is its lease. It counts on the lease only for a while after it *sent* a write, and the others declare it gone only
after they have *seen* no write for longer, so no two clocks have to agree. A broker whose lease has lapsed drops all
its runs and comes back under a new id.
"""

import asyncio
import contextlib
import hashlib
import logging
import secrets
from collections.abc import AsyncIterator, Callable, Collection
from dataclasses import dataclass

from felix_broker.core.errors import Unavailable
from felix_broker.service.clock import Clock
from felix_broker.store.table import Row, Table
from felix_broker.wire.link import OUTAGES, Link

LEASE_MS = 2_500
_MARGIN_MS = 250
_RENEW_S = 0.3
_ATTEMPT_S = 1.5
_FORGET_AFTER_MS = 60_000

log = logging.getLogger(__name__)


class Ownership:
    """That of a broker which is alone: the lock on its home makes it the owner of every run."""

    id: str | None = None

    def __init__(self) -> None:
        self.on_change: Callable[[Collection[str]], None] = lambda orphans: None
        """Called when owners may have changed, with the runs whose owner has just gone."""

    @property
    def holds(self) -> bool:
        return True

    def is_alive(self, broker: str | None) -> bool:
        return False

    def is_responsible(self, key: str) -> bool:
        """Whether this broker owns a run or, if nobody does, is the one to take it. Any other key is spread alike."""
        return True

    def owns(self, run_id: str) -> bool:
        return True

    def require(self, run_id: str) -> None:
        if not self.owns(run_id):
            raise Unavailable("This broker's lease on the run has lapsed.")

    async def open(self) -> None:
        pass

    async def acquire(self, run_id: str) -> None:
        pass

    def release(self, run_id: str) -> None:
        pass

    @contextlib.asynccontextmanager
    async def kept(self) -> AsyncIterator[None]:
        yield


@dataclass
class _Peer:
    runs: frozenset[str]
    seen_ms: int
    gone: bool


class SharedOwnership(Ownership):
    id: str

    def __init__(self, links: Collection[Link], store: Link, clock: Clock) -> None:
        super().__init__()
        self.id = secrets.token_hex(6)
        self._links = links
        self._clock = clock
        self._table = Table(store, "felix_brokers", self._hear)
        self._peers: dict[str, _Peer] = {}
        self._runs: set[str] = set()
        self._until_ms = 0

    @property
    def holds(self) -> bool:
        # This clock never falls behind the steady one, and unlike that it counts time spent suspended.
        return self._clock.now_ms() < self._until_ms

    def is_alive(self, broker: str | None) -> bool:
        return broker in self._peers and not self._peers[broker].gone

    def is_responsible(self, key: str) -> bool:
        if not self.holds or not self.is_alive(self.id):
            return False
        alive = [broker for broker in self._peers if self.is_alive(broker)]
        chosen = self._owner(key) or max(alive, key=lambda broker: hashlib.sha256(f"{broker} {key}".encode()).digest())
        return chosen == self.id

    def owns(self, run_id: str) -> bool:
        return run_id in self._runs and self.holds

    async def open(self) -> None:
        await self._table.open()
        await self._renew()

    async def acquire(self, run_id: str) -> None:
        broker = self.id

        def take() -> tuple[str, Row]:
            if broker != self.id or not self.holds or not self.is_alive(broker):
                raise Unavailable("This broker's lease has lapsed.")
            if self._owner(run_id) not in (None, broker):
                raise Unavailable("Another broker owns the run.")
            # Noted before it is written, so that no renewal in between can leave it out.
            self._runs.add(run_id)
            return broker, {"runs": sorted(self._runs)}

        try:
            await self._table.change(take)
        except BaseException:
            self._runs.discard(run_id)
            raise

    def release(self, run_id: str) -> None:
        self._runs.discard(run_id)

    @contextlib.asynccontextmanager
    async def kept(self) -> AsyncIterator[None]:
        """On the way out the others are told, and take over the runs still owned without waiting for the lease."""
        renewing = asyncio.create_task(self._renew_forever())
        try:
            yield
        finally:
            renewing.cancel()
            self._until_ms = 0
            with contextlib.suppress(*OUTAGES):
                async with asyncio.timeout(_ATTEMPT_S):
                    await self._table.change(lambda: (self.id, {"runs": sorted(self._runs), "gone": True}))

    async def _renew_forever(self) -> None:
        failures = 0
        while True:
            await asyncio.sleep(_RENEW_S)
            if self._until_ms and not (self.holds and self.is_alive(self.id)):
                self._start_over()
            try:
                async with asyncio.timeout(_ATTEMPT_S):
                    await self._renew()
                    await self._bury_the_silent()
                failures = 0
            except OUTAGES as error:
                log.debug("The lease could not be renewed: %r", error)
                if (failures := failures + 1) % 3 == 0:
                    # Its server may be the one that is cut off from the rest.
                    for link in self._links:
                        link.hop()

    def _start_over(self) -> None:
        log.warning("Broker %s has lost its lease, and gives up its %d runs.", self.id, len(self._runs))
        self.id, self._runs, self._until_ms = secrets.token_hex(6), set(), 0
        self.on_change(())

    async def _renew(self) -> None:
        sent_ms, was_held = self._clock.now_ms(), self.holds

        def row() -> tuple[str, Row]:
            if self._until_ms and not (self.holds and self.is_alive(self.id)):
                raise Unavailable("The lease has lapsed.")
            return self.id, {"runs": sorted(self._runs)}

        await self._table.change(row)
        # A lease that lapsed while this was under way stays lapsed: its runs have gone unserved in between.
        if self.holds or not self._until_ms:
            self._until_ms = sent_ms + LEASE_MS
        if not was_held:
            self.on_change(())

    async def _bury_the_silent(self) -> None:
        def burial() -> tuple[str, Row] | None:
            for broker, peer in self._peers.items():
                if not peer.gone and peer.seen_ms + LEASE_MS + _MARGIN_MS < self._clock.steady_ms():
                    return broker, {"runs": sorted(peer.runs), "gone": True}
            return None

        while burial():
            await self._table.change(burial)
        for broker, peer in list(self._peers.items()):
            if peer.gone and peer.seen_ms + _FORGET_AFTER_MS < self._clock.steady_ms():
                await self._table.forget(broker)
                del self._peers[broker]

    def _owner(self, run_id: str) -> str | None:
        return next((broker for broker, peer in self._peers.items() if not peer.gone and run_id in peer.runs), None)

    def _hear(self, broker: str, row: Row) -> None:
        before, peer = self._peers.get(broker), _Peer(frozenset(row["runs"]), self._clock.steady_ms(), "gone" in row)
        self._peers[broker] = peer
        if before is None or (before.runs, before.gone) != (peer.runs, peer.gone):
            self.on_change(peer.runs if peer.gone and before is not None else ())
