"""Keeps a run's views equal to its log. They follow each commit, and no answer ever waits for them."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from itertools import islice

from nats.js.errors import NotFoundError
from pydantic_core import to_json

from felix_broker.core.errors import Unavailable
from felix_broker.core.rules import Record
from felix_broker.core.state import State
from felix_broker.store import streams
from felix_broker.store.log import RunLog
from felix_broker.store.shells import has_views
from felix_broker.store.streams import RunAddress
from felix_broker.store.view_layout import LAYOUT, VIEWS, Entry, View
from felix_broker.wire.link import OUTAGES, Link

# Writing in rounds lets one write stand for many changes of a key, and keeps views out of a busy writer's way.
_ROUND_S = 0.05
_RETRY_S = 1
_READS = 5

log = logging.getLogger(__name__)


class StoredView:
    """One run's part of one view: its entries under `<run_id>.`, and under `<run_id>` how far they are complete."""

    def __init__(
        self, link: Link, run: RunAddress, view: View, run_log: RunLog, require_lease: Callable[[], None]
    ) -> None:
        self.view = view
        self._require_lease = require_lease
        self._link = link
        self._log = run_log
        self._tenant = run.tenant
        self._stream = view.stream(run.tenant)
        self._marker = f"{view.prefix(run.tenant)}.{run.run_id}"

    async def read(self) -> dict[str, bytes]:
        start, entries = len(self._marker) + 1, f"{self._marker}.>"
        try:
            # On a cluster a scan may be served by a node that is behind. The last message comes from the leader.
            last = (await self._link.jetstream.get_last_msg(self._stream, entries)).seq or 0
            for _ in range(_READS):
                found = [message async for message in streams.scan(self._link, self._stream, entries)]
                if found and found[-1].sequence >= last:
                    return {message.subject[start:]: message.data for message in found if message.data}
                await asyncio.sleep(_ROUND_S)
        except NotFoundError:
            return {}
        raise Unavailable(f"A node's copy of {self._stream} is behind. Try again.")

    async def write(self, entries: dict[str, Entry], offset: int) -> None:
        """Writes entries, oldest first if the view is append-only, and marks it complete up to `offset`."""
        remaining, left = iter(entries.items()), len(entries)
        while True:
            batch = list(islice(remaining, streams.BATCH_MESSAGES))
            left -= len(batch)
            messages = [(f"{self._marker}.{key}", await self._render(entry)) for key, entry in batch]
            last = batch[-1][1] if left else None
            complete = offset if not left else last - 1 if self.view.append_only and isinstance(last, int) else 0
            marker = to_json({"layout": LAYOUT, "offset": complete})
            self._require_lease()
            await streams.publish_batch(self._link, [*messages, (self._marker, marker)])
            if not left:
                return

    async def mend(self, wanted: dict[str, Entry], offset: int, *, thorough: bool) -> None:
        await streams.ensure_stream(self._link, self.view.config(self._tenant))
        missing: dict[str, Entry]
        if self.view.append_only and not thorough:
            complete = await self.complete_to()
            missing = {key: entry for key, entry in wanted.items() if isinstance(entry, int) and entry > complete}
        else:
            missing = {key: wanted.get(key) for key in await self.differing(wanted, await self.read())}
        in_order = sorted(missing.items(), key=lambda item: item[1] if isinstance(item[1], int) else 0)
        await self.write(dict(in_order), offset)

    async def differing(self, wanted: dict[str, Entry], stored: dict[str, bytes]) -> list[str]:
        keys = [key for key in stored if key not in wanted]
        for count, (key, entry) in enumerate(wanted.items()):
            if not _say_the_same(stored.get(key), await self._render(entry)):
                keys.append(key)
            if count % streams.BATCH_MESSAGES == 0:
                await asyncio.sleep(0)
        return keys

    async def delete(self) -> None:
        for subject in (f"{self._marker}.>", self._marker):
            await streams.purge(self._link, self._stream, subject)

    async def complete_to(self) -> int:
        try:
            marker = json.loads(await streams.last_value(self._link, self._stream, self._marker) or b"{}")
            return int(marker["offset"]) if marker["layout"] == LAYOUT else 0
        except (ValueError, KeyError, TypeError):
            return 0

    async def _render(self, entry: Entry) -> bytes | None:
        if isinstance(entry, int):
            record = self._log.cached(entry) or await self._log.record(entry)
            # A broadcast has an entry for each recipient, so listing them all in each would grow as their square.
            entry = (
                {name: value for name, value in record.items() if name != "recipients"}
                if "recipients" in record
                else record
            )
        return None if entry is None else to_json(entry)


def _say_the_same(stored: bytes | None, wanted: bytes | None) -> bool:
    """Another version may have spelt the same JSON differently."""
    with suppress(ValueError, TypeError):
        return stored == wanted or json.loads(stored or "") == json.loads(wanted or "")
    return False


class Views:
    def __init__(
        self, link: Link, run: RunAddress, run_log: RunLog, require_lease: Callable[[], None] = lambda: None
    ) -> None:
        self.stored = [StoredView(link, run, view, run_log, require_lease) for view in VIEWS if has_views(run)]
        self.stale = True
        """Whether the views may have missed something, so that `reconcile` is due."""
        self._run = run
        self._offset = 0
        self._dirty: dict[StoredView, dict[str, Entry]] = {}
        self._whole: dict[StoredView, dict[str, Entry]] = {}
        self._marked: dict[StoredView, int] = {}
        self._thorough = False
        self._work = asyncio.Event()
        self._writing = asyncio.Lock()

    async def read_markers(self) -> None:
        """Before the first `reconcile`, which then need not list what the append-only views have long held."""
        with suppress(*OUTAGES):
            self._marked = {stored: await stored.complete_to() for stored in self.stored if stored.view.append_only}

    def feed(self, records: list[Record], state: State) -> None:
        """`state` must be the fold of exactly what the log has acknowledged, here and in `reconcile`."""
        self._offset = state.offset
        for stored in self.stored:
            if changes := dict(stored.view.changes(records, state)):
                self._dirty.setdefault(stored, {}).update(changes)
                self._work.set()

    def reconcile(self, state: State, *, thorough: bool = False) -> None:
        """Has the views compared with the state and mended. Unless `thorough`, append-only ones only catch up."""
        marked, self._marked = {} if thorough else self._marked, {}
        for stored in self.stored:
            view, offset = stored.view, marked.get(stored, 0)
            self._whole[stored] = dict(view.after(state, offset) if view.after else view.everything(state))
        self._dirty, self._offset, self.stale = {}, state.offset, False
        self._thorough |= thorough
        self._work.set()

    def recheck(self, state: State) -> None:
        """Like `reconcile`, for the views in which an entry can be overwritten by an older one."""
        for stored in self.stored:
            if not stored.view.append_only:
                self._whole[stored] = dict(stored.view.everything(state))
                self._dirty.pop(stored, None)
        self._work.set()

    async def run(self) -> None:
        while True:
            await self._work.wait()
            self._work.clear()
            try:
                async with self.held():
                    pass
            except OUTAGES as error:
                log.warning("The views of run %s will be mended after: %r", self._run.run_id, error)
                await asyncio.sleep(_RETRY_S)
            await asyncio.sleep(_ROUND_S)

    @asynccontextmanager
    async def held(self) -> AsyncIterator[int | None]:
        """Brings the views up to an offset, and keeps them there through the block. None if they have a gap."""
        async with self._writing:
            whole, dirty, thorough, offset = self._whole, self._dirty, self._thorough, self._offset
            self._whole, self._dirty, self._thorough = {}, {}, False
            # A `reconcile` that comes while this round writes is for the next, and does not close the gap yet.
            has_gap = self.stale
            try:
                for stored, entries in whole.items():
                    entries.update(dirty.pop(stored, {}))
                    await stored.mend(entries, offset, thorough=thorough)
                # After a failure nothing is written until `reconcile`, or a marker would vouch for the gap.
                for stored, entries in () if has_gap else dirty.items():
                    await stored.write(entries, offset)
            except BaseException:
                self.stale = True
                raise
            yield None if has_gap else offset
