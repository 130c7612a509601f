"""A run's log: its own stream, appended to by one writer at a time and read by position."""

import asyncio
import bisect
import hashlib
from array import array
from collections import OrderedDict
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing, suppress

from nats.errors import NoRespondersError
from nats.js import api
from nats.js.errors import APIError, NotFoundError

from felix_broker.core import limits
from felix_broker.core.errors import Unavailable
from felix_broker.core.rules import Record
from felix_broker.store import streams
from felix_broker.store.commits import Commit, DamagedLog, Draft, Position, read_commit
from felix_broker.store.streams import RunAddress
from felix_broker.wire.link import Link

_CACHE_BYTES = 4 * limits.MIB
_AHEAD_RECORDS = 200
_AHEAD_COMMITS = 16
# The server syncs each commit, and must get through a whole batch before its answer is given up on.
_COPY_BATCH_COMMITS = 64
_COPY_BATCH_BYTES = 256 * limits.KIB
_FETCHES_AT_ONCE = 32


class AppendConflict(Exception):
    """The log has grown past what this writer knows: by another writer, or by an append that was never confirmed."""


class AppendUnconfirmed(TimeoutError):
    """The server did not answer an append. Only the log can tell whether it landed."""


class OutOfRoom(Exception):
    """The disk, or JetStream's share of it, is full."""

    def __str__(self) -> str:
        return "There is no room to store this. Free some disk space where NATS runs, and the run goes on."


class RunLog:
    def __init__(self, link: Link, run: RunAddress, *, cache_bytes: int = _CACHE_BYTES) -> None:
        """`cache_bytes` counts commits as they are stored. Small ones take several times that in memory."""
        self.stream = f"felix_log_{run.run_id}"
        self.subject = f"felix.log.{run.tenant}.{run.run_id}"
        self.end = Position()
        """As far as this object has replayed or appended."""
        self.firsts = array("Q")
        """The first offset of each of those commits."""
        self._link = link
        self._cache: OrderedDict[int, Commit] = OrderedDict()
        self._cache_room = cache_bytes
        self._fetches: dict[int, asyncio.Task[Commit]] = {}

    async def create(self) -> None:
        config = api.StreamConfig(
            name=self.stream, subjects=[self.subject], storage=api.StorageType.FILE, deny_delete=True, deny_purge=True
        )
        await streams.ensure_stream(self._link, config.evolve(allow_direct=True))

    async def delete(self) -> None:
        await streams.delete_stream(self._link, self.stream)

    async def append(self, draft: Draft) -> None:
        """Returns once the commit is on disk. After any error it may or may not be, and only a replay can tell."""
        commit = draft.seal(self.end)
        try:
            await self._publish(commit.data)
        except APIError as error:
            if error.err_code in streams.WRONG_SEQUENCE:
                raise AppendConflict(self.stream) from error
            if streams.is_out_of_room(error):
                raise OutOfRoom from error
            raise
        except TimeoutError as error:
            raise AppendUnconfirmed(self.stream) from error
        self._extend(commit)

    async def _publish(self, data: bytes) -> None:
        guard = {"Nats-Expected-Last-Sequence": str(self.end.sequence)}
        await self._link.jetstream.publish(self.subject, data, headers=guard)

    async def copy(self, commits: Iterable[Commit]) -> None:
        """Appends another log's commits unchanged, to a log that no writer has yet."""
        batch: list[bytes] = []
        for commit in commits:
            self._extend(commit)
            batch.append(commit.data)
            if len(batch) == _COPY_BATCH_COMMITS or sum(map(len, batch)) >= _COPY_BATCH_BYTES:
                await self._copy_batch(batch)
                batch = []
        if batch:
            await self._copy_batch(batch)

    async def _copy_batch(self, batch: list[bytes]) -> None:
        await streams.publish_batch(self._link, [(self.subject, data) for data in batch])
        if await self.commit_count() != self.end.sequence:
            raise Unavailable(f"A commit was lost on its way to {self.stream}.")

    async def commit_count(self) -> int:
        try:
            return (await self._link.jetstream.stream_info(self.stream)).state.last_seq
        except NotFoundError:
            raise DamagedLog(f"Its stream, {self.stream}, is gone.") from None

    async def last_offset(self) -> int:
        data = await self._get(await self.commit_count())
        return read_commit(data).records[-1]["offset"] if data else 0

    async def stored(self, start: int) -> AsyncGenerator[bytes, None]:
        """The commits from number `start`, as they are stored and unchecked."""
        async with aclosing(streams.scan(self._link, self.stream, self.subject, start)) as messages:
            async for message in messages:
                yield message.data

    async def replay(self, *, follow: bool = False) -> AsyncGenerator[Commit, None]:
        """The commits after `end`, each checked against the one before it. With `follow` they never end."""
        last = await self.commit_count()
        if self.end.sequence >= last and not follow:
            return
        # A consumer is quicker, but on a cluster it may be placed on a node that is behind or has just died.
        if self._link.replicas == 1 or follow:
            start = self.end.sequence + 1
            async with aclosing(streams.scan(self._link, self.stream, self.subject, start, follow=follow)) as stored:
                async for message in stored:
                    yield self._next(message.data)
                    if message.sequence >= last and not follow:
                        return
        while (start := self.end.sequence + 1) <= last:
            for data in await asyncio.gather(*map(self._get, range(start, min(start + _FETCHES_AT_ONCE, last + 1)))):
                if data is None:
                    raise DamagedLog(f"The commit at offset {self.end.offset + 1} is missing.")
                yield self._next(data)

    async def passes_through(self, position: Position) -> bool:
        data = await self._get(position.sequence)
        return data is not None and hashlib.sha256(data).digest() == position.digest

    def resume(self, end: Position, firsts: "array[int]") -> None:
        """Skips the commits that a snapshot stands for."""
        self.end, self.firsts = end, firsts

    def cached(self, offset: int) -> Record | None:
        commit = self._cache.get(bisect.bisect_right(self.firsts, offset))
        return None if commit is None or offset > self.end.offset else commit.records[offset - commit.first]

    async def record(self, offset: int) -> Record:
        commit = await self.commit_at(offset)
        return commit.records[offset - commit.first]

    async def between(self, first: int, last: int, about_bytes: int) -> list[Record]:
        """The records from `first` to `last`, or as many whole commits of them as reach `about_bytes`."""
        records: list[Record] = []
        size = 0
        while (offset := first + len(records)) <= last and size < about_bytes:
            # A run of small commits is fetched together, since each costs a round trip.
            start, end = (
                bisect.bisect_right(self.firsts, each) for each in (offset, min(last, offset + _AHEAD_RECORDS))
            )
            for sequence in range(start, min(end, start + _AHEAD_COMMITS) + 1):
                self._want(sequence)
            commit = await self.commit_at(offset)
            records += commit.records[offset - commit.first : last - commit.first + 1]
            size += len(commit.data)
        return records

    async def commit_at(self, offset: int) -> Commit:
        sequence = bisect.bisect_right(self.firsts, offset)
        if sequence in self._cache:
            self._cache.move_to_end(sequence)
            return self._cache[sequence]
        self._want(sequence)
        return await asyncio.shield(self._fetches[sequence])

    def read_ahead(self, offset: int) -> None:
        self._want(bisect.bisect_right(self.firsts, offset))

    def _want(self, sequence: int) -> None:
        if sequence not in self._cache and sequence not in self._fetches:
            fetch = self._fetches[sequence] = asyncio.create_task(self._fetch(sequence))
            fetch.add_done_callback(lambda _: self._fetches.pop(sequence).cancelled() or fetch.exception())

    async def _fetch(self, sequence: int) -> Commit:
        data, where = await self._get(sequence), f"The commit at offset {self.firsts[sequence - 1]}"
        if data is None:
            raise DamagedLog(f"{where} is missing.")
        try:
            commit = read_commit(data)
        except DamagedLog:
            raise DamagedLog(f"{where} cannot be read.") from None
        self._keep(sequence, commit)
        return commit

    async def _get(self, sequence: int) -> bytes | None:
        if self._link.replicas == 1:
            # A direct get skips JSON and base64. On a cluster it may reach a node that is behind or has just died.
            with suppress(NotFoundError, NoRespondersError):
                return (await self._link.jetstream.get_msg(self.stream, sequence, direct=True)).data or b""
        try:
            return (await self._link.jetstream.get_msg(self.stream, sequence)).data or b""
        except NotFoundError as error:
            if error.err_code != streams.NO_SUCH_MESSAGE:
                raise
            return None

    def _next(self, data: bytes) -> Commit:
        commit = read_commit(data, self.end)
        self._extend(commit)
        return commit

    def _extend(self, commit: Commit) -> None:
        self.end = self.end.after(commit)
        self.firsts.append(commit.first)
        self._keep(self.end.sequence, commit)

    def _keep(self, sequence: int, commit: Commit) -> None:
        self._cache[sequence] = commit
        self._cache_room -= len(commit.data)
        while self._cache_room < 0:
            self._cache_room += len(self._cache.popitem(last=False)[1].data)
