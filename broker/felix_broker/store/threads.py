"""Threads' logs and artifacts. Those of a tenant share one stream, in which each thread has subjects of its own."""

import hashlib
import io
import itertools
from array import array
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing, suppress

from nats.js import api
from nats.js.errors import NotFoundError

from felix_broker.store import streams
from felix_broker.store.artifacts import CHUNK_BYTES, Artifacts
from felix_broker.store.commits import Commit, DamagedLog, read_commit
from felix_broker.store.log import RunLog
from felix_broker.store.streams import RunAddress, Stored
from felix_broker.wire.link import OUTAGES, Link

_GETS_BEFORE_A_SCAN = 24


async def create_stream(link: Link, tenant: str) -> None:
    config = api.StreamConfig(name=_stream(tenant), subjects=[f"felix.threads.{tenant}.>"], allow_direct=True)
    await streams.ensure_stream(link, config)


async def erase(link: Link, run: RunAddress) -> None:
    """Overwrites each message, since a purge would leave its bytes on the disk. No writer may have the thread."""
    stream, after = _stream(run.tenant), 0
    while found := await streams.next_message(link, stream, f"{_prefix(run)}.>", after):
        await streams.delete_message(link, stream, after := found.sequence, erase=True)


def _stream(tenant: str) -> str:
    return f"felix_threads_{tenant}"


def _prefix(run: RunAddress) -> str:
    return f"felix.threads.{run.tenant}.{run.run_id}"


class ThreadLog(RunLog):
    def __init__(self, link: Link, run: RunAddress) -> None:
        super().__init__(link, run)
        self.stream, self.subject = _stream(run.tenant), f"{_prefix(run)}.log"
        self._sequences = array("Q")
        """Where each commit is in the stream."""

    async def first_commit(self) -> Commit | None:
        found = await streams.next_message(self._link, self.stream, self.subject, 0)
        return read_commit(found.data) if found else None

    async def copy(self, commits: Iterable[Commit]) -> None:
        for commit in commits:
            await self._publish(commit.data)
            self._extend(commit)

    async def commit_count(self) -> int:
        with suppress(NotFoundError):
            if counts := (await self._link.jetstream.stream_info(self.stream, self.subject)).state.subjects:
                return int(counts[self.subject])
        raise DamagedLog("The thread is gone.")

    async def stored(self, start: int) -> AsyncGenerator[bytes, None]:
        numbers = itertools.count(1)
        async with aclosing(self._after(0)) as messages:
            async for message in messages:
                if next(numbers) >= start:
                    yield message.data

    async def replay(self, *, follow: bool = False) -> AsyncGenerator[Commit, None]:
        messages = (
            streams.scan(self._link, self.stream, self.subject, self._last + 1, follow=True)
            if follow
            else self._after(self._last)
        )
        async with aclosing(messages):
            async for message in messages:
                commit = self._next(message.data)
                self._sequences.append(message.sequence)
                yield commit

    @property
    def _last(self) -> int:
        return self._sequences[-1] if self._sequences else 0

    async def _after(self, sequence: int) -> AsyncGenerator[Stored, None]:
        """Most threads are too short to be worth a consumer. Only the leader's word says where one ends."""
        for gets in itertools.count(1):
            if (found := await streams.next_message(self._link, self.stream, self.subject, sequence)) is None:
                return
            sequence = found.sequence
            yield found
            if gets == _GETS_BEFORE_A_SCAN:
                with suppress(*OUTAGES):
                    async with aclosing(streams.scan(self._link, self.stream, self.subject, sequence + 1)) as rest:
                        async for found in rest:
                            sequence = found.sequence
                            yield found

    async def _publish(self, data: bytes) -> None:
        guard = {"Nats-Expected-Last-Subject-Sequence": str(self._last)}
        self._sequences.append((await self._link.jetstream.publish(self.subject, data, headers=guard)).seq)

    async def _get(self, sequence: int) -> bytes | None:
        return await super()._get(self._sequences[sequence - 1])


class ThreadArtifacts(Artifacts):
    def __init__(self, link: Link, run: RunAddress) -> None:
        self._link, self._stream, self._prefix = link, _stream(run.tenant), _prefix(run)

    async def put(self, ref: str, content: io.BufferedIOBase) -> None:
        for index, data in enumerate(iter(lambda: content.read(CHUNK_BYTES), b"")):
            await self._link.jetstream.publish(f"{self._prefix}.{ref}.{index}", data)

    async def chunk(self, ref: str, offset: int) -> bytes:
        index, skip = divmod(offset, CHUNK_BYTES)
        if ref == hashlib.sha256().hexdigest():
            return b""
        if (found := await streams.next_message(self._link, self._stream, f"{self._prefix}.{ref}.{index}", 0)) is None:
            raise DamagedLog(f"Artifact {ref} is missing from the thread.")
        return found.data[skip:]
