"""One reader of each run's log for all its viewers. Each has only a cursor, so a slow one costs no memory."""

import asyncio
import json
import logging
import time
from collections.abc import Iterator
from contextlib import aclosing, contextmanager, suppress

from felix_broker.core import limits
from felix_broker.core.artifacts import find_artifact
from felix_broker.core.errors import Refused
from felix_broker.core.names import is_thread
from felix_broker.core.rules import Record
from felix_broker.store.commits import DamagedLog
from felix_broker.store.shells import artifacts_of, log_of
from felix_broker.store.streams import RunAddress
from felix_broker.wire.link import OUTAGES, Link
from felix_viewer.snapshots import Snapshots

FRAME_BYTES = 512 * limits.KIB
# Viewers hear of new records at most this often, so that a busy run costs one frame for many commits.
_ANNOUNCE_S = 0.04
_FRAMES_KEPT = 8
_TURN_S = 0.01
_RETRY_S = 0.25
_LINGER_S = 300
_LOOK_S = 2
_LOOK_LASTS_S = 0.5

log = logging.getLogger(__name__)
to_json = json.JSONEncoder(separators=(",", ":")).encode


class Feed:
    def __init__(self, link: Link, run: RunAddress) -> None:
        self.snapshots = Snapshots()
        self.log = log_of(link, run)
        self.announced = 0
        self.users = 0
        self.farewell: asyncio.TimerHandle | None = None
        self.reading = asyncio.create_task(self._read())
        self._failure: Refused | None = None
        self._news = asyncio.Event()
        self._resting = False
        self._artifacts = artifacts_of(link, run)
        self._look: asyncio.Task[bool] | None = None
        self._looked = 0.0
        self._frames: dict[int, tuple[int, str]] = {}

    @property
    def head(self) -> int:
        return self.snapshots.state.offset

    async def news(self) -> None:
        """Returns at the next announcement. Raises `Refused` if the log can be read no further."""
        if self._failure is None:
            await self._news.wait()
        if self._failure is not None:
            raise self._failure

    async def reach(self, offset: int) -> None:
        while self.head < offset:
            await self.news()

    async def frame(self, first: int) -> tuple[int, str]:
        """A frame of announced records from `first` on, with its last offset. Those at the tail share it."""
        if first in self._frames:
            return self._frames[first]
        records = await self.log.between(first, self.announced, FRAME_BYTES)
        frame = self._frames[first] = records[-1]["offset"], to_json({"op": "records", "records": records})
        if len(self._frames) > _FRAMES_KEPT:
            del self._frames[next(iter(self._frames))]
        return frame

    async def pick(self, offsets: list[int]) -> list[Record]:
        """As many of these as make a frame, and at least one."""
        records, size = list[Record](), 0
        for offset in sorted(offsets):
            records.append(await self.log.record(offset))
            if (size := size + len(to_json(records[-1]))) > FRAME_BYTES:
                break
        return records

    async def artifact(self, ref: str) -> str:
        """Straight from the store, so that reading a long conversation takes nothing from the viewer's rate."""
        try:
            return (await self._artifacts.read(ref, find_artifact(self.snapshots.state, ref).bytes)).decode()
        except DamagedLog as damage:
            raise Refused("not_found", str(damage)) from None

    async def keeps_up(self) -> bool:
        """Whether NATS answers, and all that it held a moment ago has been read or is being. Viewers share one look."""
        if self._look is None or (self._look.done() and time.monotonic() > self._looked + _LOOK_LASTS_S):
            self._look, self._looked = asyncio.create_task(self._take_a_look()), time.monotonic()
        return await asyncio.shield(self._look)

    async def _take_a_look(self) -> bool:
        with suppress(*OUTAGES, DamagedLog):
            async with asyncio.timeout(_LOOK_S):
                before, stored = self.log.end.sequence, await self.log.commit_count()
                if before < stored and self.log.end.sequence == before:
                    await self._news.wait()
                return True
        return False

    async def _read(self) -> None:
        while self._failure is None:
            try:
                await self._follow()
            except OUTAGES as error:
                log.debug("Reading %s again after: %r", self.log.stream, error)
                await asyncio.sleep(_RETRY_S)
            except DamagedLog as damage:
                self._failure = Refused("not_found", f"This run was deleted, or its log is damaged. {damage}")
            except Exception:
                log.exception("The gateway could not read %s", self.log.stream)
                self._failure = Refused("internal", "The gateway could not read this run. Its log has the cause.")
        self._news.set()

    async def _follow(self) -> None:
        turn_ends = 0.0
        async with aclosing(self.log.replay(follow=True)) as commits:
            async for commit in commits:
                self.snapshots.add(commit.records)
                if not self._resting:
                    self._announce()
                # The broker shares this loop, and a long log must not keep it waiting.
                if time.perf_counter() > turn_ends:
                    await asyncio.sleep(0)
                    turn_ends = time.perf_counter() + _TURN_S

    def _announce(self) -> None:
        self._resting = self.announced < self.head
        if self._resting:
            self.announced, news, self._news = self.head, self._news, asyncio.Event()
            news.set()
            asyncio.get_running_loop().call_later(_ANNOUNCE_S, self._announce)


class Feeds:
    """A feed outlives its last viewer for a while, since a reload would otherwise read the whole log again."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self._feeds: dict[RunAddress, Feed] = {}

    @contextmanager
    def of(self, run: RunAddress) -> Iterator[Feed]:
        feed = self._feeds.get(run)
        if feed is None or feed.reading.done():
            feed = self._feeds[run] = Feed(self.link, run)
        if feed.farewell is not None:
            feed.farewell.cancel()
        feed.users += 1
        try:
            yield feed
        finally:
            feed.users -= 1
            if not feed.users:
                # A thread is short, and may be erased and begun again under its name.
                linger_s = 0 if is_thread(run.run_id) else _LINGER_S
                feed.farewell = asyncio.get_running_loop().call_later(linger_s, self._drop, run, feed)

    def close(self) -> None:
        for run, feed in list(self._feeds.items()):
            self._drop(run, feed)

    def _drop(self, run: RunAddress, feed: Feed) -> None:
        feed.reading.cancel()
        if self._feeds.get(run) is feed:
            del self._feeds[run]
