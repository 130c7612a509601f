"""The runs that have no row in the catalog, and on which the broker itself acts. They share their tenant's lease."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from felix_broker.core import runs
from felix_broker.core.errors import Unavailable
from felix_broker.core.records import LogRecord
from felix_broker.core.state import State
from felix_broker.service.ownership import Ownership
from felix_broker.service.run_handle import RunHandle, Sign
from felix_broker.service.writer import BrokerContext, Writer
from felix_broker.store.catalog import Listing
from felix_broker.store.commits import DamagedLog
from felix_broker.store.streams import RunAddress

T = TypeVar("T")
Write = Callable[[Iterable[list[LogRecord]]], None]
"""Logs each list of records, and folds it before the next is made."""


class Sublease(Ownership):
    """Every run is owned for as long as the lease on `key` holds."""

    def __init__(self, ownership: Ownership, key: str) -> None:
        super().__init__()
        self._ownership, self._key, self._broker = ownership, key, ownership.id

    @property
    def holds(self) -> bool:
        return self._ownership.id == self._broker and self._ownership.owns(self._key)

    def is_responsible(self, key: str) -> bool:
        return self.holds

    def owns(self, run_id: str) -> bool:
        return self.holds


class LightRun(RunHandle):
    def __init__(self, context: BrokerContext, run: RunAddress, sign: Sign) -> None:
        empty = runs.describe_run(State())
        super().__init__(context, Listing(run.tenant, run.run_id, run.run_id, "", empty), sign)
        self.on_commit: Callable[[State | None], None] = lambda state: None
        """Called whenever the state is exactly what the log holds, and with None when the writer has ended."""

    @property
    def is_loaded(self) -> bool:
        return self._serving is not None

    @property
    def is_listening(self) -> bool:
        return self._writer is not None and bool(self._writer.state.offset) and not self._writer.is_stopping

    @property
    def may_be_stale(self) -> bool:
        return False

    def reconsider(self, *, orphaned: bool = False) -> None:
        """It has no doorbell of its own."""

    async def act(self, work: Callable[[State, Write], T]) -> T:
        """Runs `work` in a turn of the writer, and returns once what it wrote and what it saw are on the log.

        It may refuse only before it has written.
        """
        return await (await self.live_writer()).act(work)

    async def live_writer(self) -> Writer:
        while True:
            if self._closed:
                raise Unavailable(f"Run {self.listing.name} is no longer this broker's.")
            try:
                writer = self._writer or await self.writer()
            except Unavailable:
                if self._damage is not None:
                    raise DamagedLog(self._damage) from None
                raise
            if not writer.is_stopping:
                return writer
            await self.unloaded()

    def _make_writer(self) -> Writer:
        writer = super()._make_writer()
        writer.on_commit = lambda state: self.on_commit(state)
        return writer
