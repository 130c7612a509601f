"""Keeps one run served. It is loaded by the first message for it, and again after whatever ended its writer."""

import asyncio
import contextlib
import logging
from collections.abc import Callable

from broker.core.errors import Refused, Unavailable
from broker.core.rules import Answer
from broker.service import metrics
from broker.service.clock import Clock
from broker.service.filling import Mint
from broker.service.outbox import Outbox, open_envelope
from broker.service.writer import Links, Writer
from broker.store.catalog import Listing
from broker.store.commits import DamagedLog
from broker.store.log import AppendConflict
from broker.wire import subjects
from broker.wire.envelopes import Reply, Status, pack, replies_to
from broker.wire.link import OUTAGES

_PAUSE_AFTER_OUTAGE_S = 0.1
_PAUSE_AFTER_FAULT_S = 5
_STOP_S = 5

log = logging.getLogger(__name__)


class Host:
    def __init__(self, links: Links, listing: Listing, clock: Clock, mint: Mint) -> None:
        self.listing = listing
        self._links = links
        self._clock = clock
        self._mint = mint
        self._outbox = Outbox(links.commands, clock.now_ms)
        self._writer: Writer | None = None
        self._serving: asyncio.Task[None] | None = None
        self._loaded = asyncio.Event()
        self._turn_away: Callable[[str], list[Reply]] | None = None
        self._closed = False
        self._doorbell = 0
        self._summary = listing.summary
        if listing.deleted_ms is None:
            self._answer_the_door()
        else:
            self.say_deleted()

    @property
    def summary(self) -> Answer:
        return self._writer.summary if self._writer is not None else self._summary

    async def writer(self) -> Writer:
        """Loads the run if need be."""
        serving = self._start(None)
        loaded = asyncio.create_task(self._loaded.wait())
        await asyncio.wait([serving, loaded], return_when=asyncio.FIRST_COMPLETED)
        loaded.cancel()
        if self._writer is None:
            raise Unavailable(f"Run {self.listing.name} could not be loaded. The broker's log has the cause.")
        return self._writer

    def interrupt(self) -> None:
        """After an outage nothing in flight can be trusted, and the views in memory may be gone."""
        if self._serving is not None:
            self._serving.cancel()

    async def stop(self) -> None:
        self._closed = True
        self._links.commands.unlisten(self._doorbell)
        if (serving := self._serving) is not None:
            if self._writer is not None:
                self._writer.stop()
                await asyncio.wait([serving], timeout=_STOP_S)
            serving.cancel()
            await asyncio.wait([serving])

    def say_deleted(self) -> None:
        refusal = Refused("not_found", f"Run {self.listing.name} was deleted. This token is of no more use.")
        self._turn_away = lambda command_id: replies_to(command_id, refusal)
        self._answer_the_door()

    def _answer_the_door(self) -> None:
        self._links.commands.unlisten(self._doorbell)
        self._doorbell = self._links.commands.listen(subjects.commands(*self.listing.address, "*"), self._ring)

    def _ring(self, subject: bytes, reply: bytes, data: bytes, headers: bytes | None) -> None:
        if self._turn_away is None:
            self._start((subject, reply, data))
            return
        with contextlib.suppress(ValueError):
            reply_to, _, requests = open_envelope(subject.decode(), reply, data)
            for request in requests:
                self._outbox.send_now(reply_to, self._turn_away(request.id))

    def _start(self, first: tuple[bytes, bytes, bytes] | None) -> asyncio.Task[None]:
        if self._serving is None:
            # While the run loads, other senders get "no responders" and try again.
            self._links.commands.unlisten(self._doorbell)
            self._serving = asyncio.create_task(self._serve(first))
            self._serving.add_done_callback(self._served)
        return self._serving

    def _served(self, serving: asyncio.Task[None]) -> None:
        self._serving = None
        if not self._closed:
            self._turn_away = None
            self._answer_the_door()

    async def _serve(self, first: tuple[bytes, bytes, bytes] | None) -> None:
        name, fault = self.listing.name, None
        try:
            await self._write(first)
        except* (AppendConflict, *OUTAGES) as errors:
            log.warning("Run %s will be loaded again, after: %r", name, errors.exceptions[0])
            await asyncio.sleep(_PAUSE_AFTER_OUTAGE_S)
        except* DamagedLog as errors:
            fault = f"Run {name} is damaged. {errors.exceptions[0]}"
            log.error("%s", fault)
        except* Exception:
            fault = f"Run {name} stopped on a fault in the broker, whose log has the cause."
            log.exception("The writer of run %s stopped", name)
        if fault is not None and not self._closed:
            self._turn_away = lambda command_id: [(command_id, Status.FAILED, pack(fault))]
            self._answer_the_door()
            await asyncio.sleep(_PAUSE_AFTER_FAULT_S)

    async def _write(self, first: tuple[bytes, bytes, bytes] | None) -> None:
        writer = Writer(self._links, self.listing.address, self._clock, self._mint)
        try:
            await writer.load()
            if first is not None:
                writer.intake.put(*first)
            self._writer = writer
            self._loaded.set()
            with metrics.RUNS.track_inprogress(), metrics.RELOADS.count_exceptions():
                await writer.run()
        finally:
            self._summary, self._writer = self.summary, None
            self._loaded.clear()
            writer.close()
