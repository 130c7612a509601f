"""A run's artifacts: a JetStream object store in which each object is named by its SHA-256."""

import hashlib
import io
from collections import OrderedDict
from typing import NamedTuple

from nats.js import api
from nats.js.errors import NotFoundError

from felix_broker.core import limits
from felix_broker.store import streams
from felix_broker.store.commits import DamagedLog
from felix_broker.store.streams import RunAddress
from felix_broker.wire.link import Link

CHUNK_BYTES = 256 * limits.KIB
_REMEMBERED_OBJECTS = 1_024


class _Chunks(NamedTuple):
    subject: str
    sequences: list[int]
    """Of the chunks that have been found so far."""


class Artifacts:
    def __init__(self, link: Link, run: RunAddress) -> None:
        self._link = link
        self._bucket = f"felix_artifacts_{run.run_id}"
        self._stream = f"OBJ_{self._bucket}"
        self._chunks: OrderedDict[str, _Chunks] = OrderedDict()

    async def put(self, ref: str, content: io.BufferedIOBase) -> None:
        try:
            store = await self._link.jetstream.object_store(self._bucket)
        except NotFoundError:
            store = await self._link.jetstream.create_object_store(self._bucket, replicas=self._link.replicas)
        await store.put(ref, content, api.ObjectMeta(options=api.ObjectMetaOptions(max_chunk_size=CHUNK_BYTES)))
        self._chunks.pop(ref, None)

    async def chunk(self, ref: str, offset: int) -> bytes:
        """From `offset` to the end of its chunk. nats-py's own `get` reads all at once, and can hang or fall short."""
        index, skip = divmod(offset, CHUNK_BYTES)
        try:
            chunks = await self._find(ref)
            for number in range(min(index, len(chunks.sequences)), index + 1):
                after = chunks.sequences[number - 1] if number else 0
                message = await self._link.jetstream.get_msg(self._stream, after + 1, chunks.subject, next=True)
                chunks.sequences[number : number + 1] = [message.seq or 0]
        except NotFoundError:
            raise DamagedLog(f"Artifact {ref} is missing from the object store.") from None
        return (message.data or b"")[skip:]

    async def read(self, ref: str, size: int) -> bytes:
        data = b"".join([await self.chunk(ref, offset) for offset in range(0, size, CHUNK_BYTES)])
        if hashlib.sha256(data).hexdigest() != ref:
            raise DamagedLog(f"Artifact {ref} does not match its hash.")
        return data

    async def delete(self) -> None:
        await streams.delete_stream(self._link, self._stream)

    async def _find(self, ref: str) -> _Chunks:
        if ref not in self._chunks:
            info = await (await self._link.jetstream.object_store(self._bucket)).get_info(ref)
            if len(self._chunks) >= _REMEMBERED_OBJECTS:
                self._chunks.popitem(last=False)
            self._chunks.setdefault(ref, _Chunks(f"$O.{self._bucket}.C.{info.nuid}", []))
        return self._chunks[ref]
