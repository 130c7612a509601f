"""Keeps one run served. It is loaded by the first message for it, and again after whatever ended its writer."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from functools import partial

from felix_broker.core import attention
from felix_broker.core.errors import Refused, Unavailable
from felix_broker.core.rules import Answer
from felix_broker.service import metrics
from felix_broker.service.outbox import Outbox, open_envelope
from felix_broker.service.writer import BrokerContext, Writer
from felix_broker.store.catalog import Listing
from felix_broker.store.commits import DamagedLog
from felix_broker.store.log import AppendConflict, AppendUnconfirmed, OutOfRoom, RunLog
from felix_broker.wire import subjects
from felix_broker.wire.envelopes import Reply, Status, pack, replies_to
from felix_broker.wire.link import OUTAGES

Sign = Callable[[Listing, str, str, str, float | None], str]

_PAUSE_AFTER_OUTAGE_S = 0.1
_PAUSE_WHEN_FULL_S = 1
_PAUSE_AFTER_FAULT_S = 5
_UNCONFIRMED_IN_A_ROW = 4
_STOP_S = 5

log = logging.getLogger(__name__)


class RunHandle:
    """Every broker has one for each run. Only that of the broker which is responsible for the run listens."""

    def __init__(self, context: BrokerContext, listing: Listing, sign: Sign) -> None:
        self.listing = listing
        self.also_told: list[str] = []
        """The services whose receivers are told of this run."""
        self._context = context
        self._sign = sign
        self._outbox = Outbox(context.commands, context.clock.now_ms)
        self._writer: Writer | None = None
        self._serving: asyncio.Task[None] | None = None
        self._loaded = asyncio.Event()
        self._fault: str | None = None
        self._damage: str | None = None
        self._unconfirmed: list[int] = []
        """The offset at which each of the latest writers ended on an append that was not answered."""
        self._closed = False
        self._doorbell: int | None = None
        self._summary: Answer = {}
        self._alike: tuple[Answer | None, Answer | None] = None, None
        self._is_fresh = False
        self.reconsider()

    @property
    def summary(self) -> Answer:
        return attention.with_defaults(self._latest_summary)

    @property
    def has_newer_summary(self) -> bool:
        """Than the catalog."""
        known, stored = self._known_summary, self.listing.summary
        # It is asked of every run each second, and a summary is replaced rather than changed.
        if known is not self._alike[0] or stored is not self._alike[1]:
            if self._latest_summary != stored:
                return True
            self._alike = known, stored
        return False

    @property
    def _known_summary(self) -> Answer:
        return self._writer.summary if self._writer is not None else self._summary

    @property
    def _latest_summary(self) -> Answer:
        return max(self._known_summary, self.listing.summary, key=lambda summary: summary.get("offset", -1))

    @property
    def may_be_stale(self) -> bool:
        """Its summary comes from the catalog, which a kill leaves behind the log, and has not been checked."""
        return not (self._is_fresh or self._writer or self._summary or self.listing.summary["ended"])

    async def refresh(self, *, let_time_pass: bool = False) -> None:
        """Loads the run if its summary is not the log's or, with `let_time_pass`, if a claim or back-off may end."""
        stored = self.listing.summary
        counts, stuck = stored["tasks"], self.summary["waiting"]["stuck"]
        is_timed = not stored["ended"] and (counts["claimed"] or (counts["blocked"] > stuck and not counts["ready"]))
        if let_time_pass and is_timed and not self._summary:
            await self.writer()
        elif self.may_be_stale:
            run_log = RunLog(self._context.store, self.listing.address)
            if "waiting" not in stored or await run_log.last_offset() > stored["offset"]:
                await self.writer()
        self._is_fresh = True

    @property
    def is_responsible(self) -> bool:
        return self._context.ownership.is_responsible(self.listing.run_id)

    async def writer(self) -> Writer:
        """Loads the run if need be."""
        serving = self._start(None)
        loaded = asyncio.create_task(self._loaded.wait())
        await asyncio.wait([serving, loaded], return_when=asyncio.FIRST_COMPLETED)
        loaded.cancel()
        if self._writer is None:
            raise Unavailable(f"Run {self.listing.name} could not be loaded. The broker's log has the cause.")
        return self._writer

    def reconsider(self, *, orphaned: bool = False) -> None:
        """After a change of owners or of the listing. An `orphaned` run is in use, so it is loaded at once."""
        deleted = self.listing.deleted_ms is not None
        if self._serving is not None and self._fault is None:
            if deleted or (self._writer is not None and not self._context.ownership.owns(self.listing.run_id)):
                self._serving.cancel()
        elif self._closed or not self.is_responsible:
            self._stop_listening()
        elif orphaned and not deleted:
            self._start(None)
        elif self._doorbell is None:
            self._doorbell = self._context.commands.listen(subjects.commands(*self.listing.address, ">"), self._ring)

    def interrupt(self) -> None:
        """After an outage nothing in flight can be trusted, and the views in memory may be gone."""
        if self._serving is not None:
            self._serving.cancel()

    async def unloaded(self) -> None:
        if self._serving is not None:
            await asyncio.wait([self._serving])

    async def stop(self) -> None:
        self._closed = True
        self._stop_listening()
        if self._writer is not None and self._serving is not None:
            self._writer.stop()
            await asyncio.wait([self._serving], timeout=_STOP_S)
        self.interrupt()
        await self.unloaded()

    def _stop_listening(self) -> None:
        if self._doorbell is not None:
            self._context.commands.unlisten(self._doorbell)
            self._doorbell = None

    def _ring(self, subject: bytes, reply: bytes, data: bytes, headers: bytes | None) -> None:
        if self.listing.deleted_ms is None and self._fault is None:
            self._start((subject, reply, data))
            return
        with contextlib.suppress(ValueError):
            reply_to, _, requests = open_envelope(subject.decode(), reply, data)
            for request in requests:
                self._outbox.send_now(reply_to, self._excuse(request.id))

    def _excuse(self, command_id: str) -> list[Reply]:
        if self.listing.deleted_ms is None:
            return [(command_id, Status.FAILED, pack(self._fault))]
        refusal = Refused("not_found", f"Run {self.listing.name} was deleted. This token is of no more use.")
        return replies_to(command_id, refusal)

    def _start(self, first: tuple[bytes, bytes, bytes] | None) -> asyncio.Task[None]:
        if self._serving is None:
            # While the run loads, other senders get "no responders" and try again.
            self._stop_listening()
            self._serving = asyncio.create_task(self._serve(first))
            self._serving.add_done_callback(self._served)
        return self._serving

    def _served(self, serving: asyncio.Task[None]) -> None:
        self._serving = self._fault = None
        # A broker that is stopping keeps its runs listed, so that its successor knows to load them.
        if not self._closed:
            self._context.ownership.release(self.listing.run_id)
        self.reconsider()

    async def _serve(self, first: tuple[bytes, bytes, bytes] | None) -> None:
        name, pause_s = self.listing.name, 0.0
        try:
            await self._write(first)
        except* OutOfRoom as errors:
            self._fault, pause_s = str(errors.exceptions[0]), _PAUSE_WHEN_FULL_S
            log.error("Run %s: %s", name, self._fault)
        except* (AppendConflict, *OUTAGES) as errors:
            error, pause_s = errors.exceptions[0], _PAUSE_AFTER_OUTAGE_S
            log.warning("Run %s will be loaded again, after: %r", name, error)
            if self._keeps_failing_to_append(error):
                self._fault = (
                    f"NATS answers reads but does not store run {name}. It may have no room: see its log. "
                    "Free some disk space, and then restart it."
                )
                pause_s = _PAUSE_AFTER_FAULT_S
        except* DamagedLog as errors:
            self._fault, pause_s = f"Run {name} is damaged. {errors.exceptions[0]}", _PAUSE_AFTER_FAULT_S
            self._damage = str(errors.exceptions[0])
            log.error("%s", self._fault)
        except* Exception:
            self._fault = f"Run {name} stopped on a fault in the broker, whose log has the cause."
            pause_s = _PAUSE_AFTER_FAULT_S
            log.exception("The writer of run %s stopped", name)
        if self._fault is not None:
            self.reconsider()
        await asyncio.sleep(pause_s)

    def _keeps_failing_to_append(self, error: BaseException) -> bool:
        offset = self.summary["offset"]
        self._unconfirmed = [each for each in self._unconfirmed if each == offset][-_UNCONFIRMED_IN_A_ROW:]
        self._unconfirmed += [offset] * isinstance(error, AppendUnconfirmed)
        return isinstance(error, AppendUnconfirmed) and len(self._unconfirmed) >= _UNCONFIRMED_IN_A_ROW

    def _make_writer(self) -> Writer:
        return Writer(self._context, self.listing.address, partial(self._sign, self.listing))

    async def _write(self, first: tuple[bytes, bytes, bytes] | None) -> None:
        await self._context.ownership.acquire(self.listing.run_id)
        writer, self._damage = self._make_writer(), None
        try:
            await writer.load()
            if first is not None:
                writer.intake.put(*first)
            self._writer = writer
            self._loaded.set()
            with metrics.RUNS.track_inprogress(), metrics.RELOADS.count_exceptions():
                await writer.run()
        finally:
            self._summary, self._writer = self._latest_summary, None
            self._loaded.clear()
            writer.close()
