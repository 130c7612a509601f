"""Snapshots, which only speed up loading: one that is missing, damaged or outdated is ignored.

A snapshot is a manifest under `<run_id>` and its parts under their hashes, so a part that did not change is kept.
"""

import asyncio
import hashlib
import json
from collections.abc import Sequence
from typing import NamedTuple

from felix_broker.core import limits
from felix_broker.store import streams
from felix_broker.store.commits import Position
from felix_broker.store.log import RunLog
from felix_broker.store.state_codec import SHAPE
from felix_broker.store.streams import RunAddress
from felix_broker.wire.link import Link

_BUCKET = "felix_snapshots"
_STREAM = f"KV_{_BUCKET}"
_CHUNK_BYTES = 256 * limits.KIB
_READS_AT_ONCE = 8


class Part(NamedTuple):
    digest: str
    size: int

    @staticmethod
    def of(data: bytes) -> "Part":
        return Part(hashlib.sha256(data).hexdigest()[:32], len(data))


class Manifest(NamedTuple):
    end: Position
    parts: dict[str, list[Part]]
    whole_after_ms: int
    """A writer whose clock is not past this needs receipts that the snapshot has forgotten."""


class Snapshots:
    def __init__(self, link: Link, run: RunAddress, run_log: RunLog) -> None:
        self._link = link
        self._log = run_log
        self._subject = f"$KV.{_BUCKET}.{run.run_id}"
        self._stored: set[Part] | None = None

    async def latest(self) -> Manifest | None:
        """Raises `ValueError` if it is damaged, or is not of this very log."""
        data = await streams.last_value(self._link, _STREAM, self._subject)
        if data is None:
            return None
        content = json.loads(data)
        if content["shape"] != SHAPE:
            return None
        end = Position(content["sequence"], content["offset"], bytes.fromhex(content["digest"]))
        if not await self._log.passes_through(end):
            raise ValueError("it is of another log")
        parts = {name: [Part(*part) for part in parts] for name, parts in content["parts"].items()}
        return Manifest(end, parts, content["whole_after_ms"])

    async def read(self, parts: Sequence[Part]) -> list[bytes]:
        found: list[bytes] = []
        for start in range(0, len(parts), _READS_AT_ONCE):
            found += await asyncio.gather(*map(self._read, parts[start : start + _READS_AT_ONCE]))
        return found

    def adopt(self, manifest: Manifest) -> None:
        """Notes that all of a manifest's parts were read and are whole, so that they need not be written again."""
        self._stored = {part for parts in manifest.parts.values() for part in parts}

    async def write(self, manifest: Manifest, contents: dict[Part, bytes]) -> None:
        """`contents` has every part that was not in the last manifest to be written or adopted."""
        if self._stored is None:
            await streams.ensure_stream(self._link, streams.bucket_config(_BUCKET))
            await self.delete()
            self._stored = set()
        for part, data in contents.items():
            for start in () if part in self._stored else range(0, part.size, _CHUNK_BYTES):
                await self._link.jetstream.publish(self._chunk(part, start), data[start : start + _CHUNK_BYTES])
        end = manifest.end._asdict() | {"digest": manifest.end.digest.hex()}
        content = {"shape": SHAPE, **end, "parts": manifest.parts, "whole_after_ms": manifest.whole_after_ms}
        await self._link.jetstream.publish(self._subject, json.dumps(content).encode())
        before = self._stored
        self.adopt(manifest)
        for part in before - self._stored:
            await streams.purge(self._link, _STREAM, f"{self._subject}.{part.digest}.*")

    async def delete(self) -> None:
        for subject in (self._subject, f"{self._subject}.>"):
            await streams.purge(self._link, _STREAM, subject)

    async def _read(self, part: Part) -> bytes:
        starts = range(0, part.size, _CHUNK_BYTES)
        data = b"".join([await streams.last_value(self._link, _STREAM, self._chunk(part, at)) or b"" for at in starts])
        if Part.of(data) != part:
            raise ValueError(f"its part {part.digest} is damaged")
        return data

    def _chunk(self, part: Part, start: int) -> str:
        return f"{self._subject}.{part.digest}.{start}"
