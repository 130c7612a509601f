"""A run's log: its own stream, appended to by one writer at a time and read by position."""

import asyncio
import bisect
from array import array
from collections import OrderedDict
from collections.abc import AsyncGenerator
from contextlib import aclosing

from nats.js import api
from nats.js.errors import APIError, NotFoundError

from broker.core import limits
from broker.core.rules import Record
from broker.store import streams
from broker.store.commits import Commit, DamagedLog, Draft, Position, read_commit
from broker.store.streams import RunAddress
from broker.wire.link import Link

_CACHE_BYTES = 4 * limits.MIB
_WRONG_SEQUENCE = (10071, 10164)


class AppendConflict(Exception):
    """The log has grown past what this writer knows: by another writer, or by an append that was never confirmed."""


class RunLog:
    def __init__(self, link: Link, run: RunAddress) -> None:
        self.stream = f"felix_log_{run.run_id}"
        self.subject = f"felix.log.{run.tenant}.{run.run_id}"
        self.end = Position()
        """As far as this object has replayed or appended."""
        self._link = link
        self._firsts = array("Q")
        self._cache: OrderedDict[int, Commit] = OrderedDict()
        self._cache_bytes = 0
        self._fetches: dict[int, asyncio.Task[Commit]] = {}

    async def create(self) -> None:
        config = api.StreamConfig(
            name=self.stream, subjects=[self.subject], storage=api.StorageType.FILE, deny_delete=True, deny_purge=True
        )
        await streams.ensure_stream(self._link, config)

    async def delete(self) -> None:
        await streams.delete_stream(self._link, self.stream)

    async def append(self, draft: Draft) -> None:
        """Returns once the commit is on disk. After any error it may or may not be, and only a replay can tell."""
        commit = draft.seal(self.end)
        guard = {"Nats-Expected-Last-Sequence": str(self.end.sequence)}
        try:
            await self._link.jetstream.publish(self.subject, commit.data, headers=guard)
        except APIError as error:
            if error.err_code in _WRONG_SEQUENCE:
                raise AppendConflict(self.stream) from error
            raise
        self._extend(commit)

    async def replay(self) -> AsyncGenerator[Commit, None]:
        """The commits after `end`, each checked against the one before it."""
        try:
            last = (await self._link.jetstream.stream_info(self.stream)).state.last_seq
        except NotFoundError:
            raise DamagedLog(f"Its stream, {self.stream}, is gone.") from None
        if self.end.sequence >= last:
            return
        async with aclosing(streams.scan(self._link, self.stream, self.subject, self.end.sequence + 1)) as stored:
            async for message in stored:
                commit = read_commit(message.data, self.end)
                self._extend(commit)
                yield commit
                if message.sequence >= last:
                    return
        raise DamagedLog(f"The commit at offset {self.end.offset + 1} is missing.")

    def cached(self, offset: int) -> Record | None:
        commit = self._cache.get(bisect.bisect_right(self._firsts, offset))
        return None if commit is None or offset > self.end.offset else commit.records[offset - commit.first]

    async def record(self, offset: int) -> Record:
        commit = await self.commit_at(offset)
        return commit.records[offset - commit.first]

    async def commit_at(self, offset: int) -> Commit:
        sequence = bisect.bisect_right(self._firsts, offset)
        if sequence in self._cache:
            self._cache.move_to_end(sequence)
            return self._cache[sequence]
        if sequence not in self._fetches:
            fetch = self._fetches[sequence] = asyncio.create_task(self._fetch(sequence))
            fetch.add_done_callback(lambda _: self._fetches.pop(sequence).cancelled() or fetch.exception())
        return await asyncio.shield(self._fetches[sequence])

    async def _fetch(self, sequence: int) -> Commit:
        try:
            message = await self._link.jetstream.get_msg(self.stream, sequence)
        except NotFoundError:
            raise DamagedLog(f"The commit at offset {self._firsts[sequence - 1]} is missing.") from None
        commit = read_commit(message.data or b"")
        self._keep(sequence, commit)
        return commit

    def _extend(self, commit: Commit) -> None:
        self.end = self.end.after(commit)
        self._firsts.append(commit.first)
        self._keep(self.end.sequence, commit)

    def _keep(self, sequence: int, commit: Commit) -> None:
        self._cache[sequence] = commit
        self._cache_bytes += len(commit.data)
        while self._cache_bytes > _CACHE_BYTES:
            self._cache_bytes -= len(self._cache.popitem(last=False)[1].data)
