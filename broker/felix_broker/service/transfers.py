"""Carries artifacts between agents and the object store in chunks, beside the writer's loop."""

import asyncio
import codecs
import hashlib
import io
import tempfile
import time
from collections.abc import Awaitable, Callable
from typing import cast

from felix_broker.core import limits
from felix_broker.core.artifacts import GetArtifact, PutArtifact
from felix_broker.core.errors import Refused
from felix_broker.core.rules import Answer
from felix_broker.store.artifacts import Artifacts

Announce = Callable[[str, str, int, str], Awaitable[None]]
"""Logs an artifact, given who stored it, its ref, its size and its first characters."""

_UPLOADS_PER_AGENT = 16
_IDLE_S = 30


class _Upload:
    def __init__(self, size: int) -> None:
        self.size = size
        self.received = 0
        self.start = ""
        self.touched = time.monotonic()
        self.hash = hashlib.sha256()
        self.file = tempfile.SpooledTemporaryFile(256 * limits.KIB)  # noqa: SIM115
        self.storing: asyncio.Task[None] | None = None
        self._decoder = codecs.getincrementaldecoder("utf-8")()

    def add(self, data: bytes) -> None:
        self.received += len(data)
        self.touched = time.monotonic()
        text = self._decoder.decode(data, final=self.received >= self.size)
        self.start = (self.start + text[: limits.PREVIEW_CHARS])[: limits.PREVIEW_CHARS]
        self.hash.update(data)
        self.file.write(data)


class Transfers:
    def __init__(self, artifacts: Artifacts, announce: Announce) -> None:
        self._artifacts = artifacts
        self._announce = announce
        self._uploads: dict[str, dict[str, _Upload]] = {}

    async def get(self, command: GetArtifact, size: int) -> Answer:
        data = await self._artifacts.chunk(command.ref, command.offset) if command.offset < size else b""
        return {"bytes": size, "data": data}

    async def put(self, agent: str, command: PutArtifact) -> Answer:
        uploads = self._uploads.setdefault(agent, {})
        upload = uploads.get(command.ref)
        if upload is None:
            if len(uploads) >= _UPLOADS_PER_AGENT:
                raise Refused("rate_limited", f"{agent} has too many uploads under way.", {"retry_ms": 100})
            upload = uploads[command.ref] = _Upload(command.size)
        if upload.storing is None:
            if command.offset == upload.received:
                self._add(uploads, upload, command)
            if upload.received < upload.size:
                return {"stored": False, "offset": upload.received}
            upload.storing = asyncio.create_task(self._store(agent, command.ref, upload))
        await upload.storing
        return {"stored": True}

    def drop_idle(self) -> None:
        cutoff = time.monotonic() - _IDLE_S
        for uploads in self._uploads.values():
            for ref in [ref for ref, upload in uploads.items() if upload.storing is None and upload.touched < cutoff]:
                uploads.pop(ref).file.close()

    def _add(self, uploads: dict[str, _Upload], upload: _Upload, command: PutArtifact) -> None:
        try:
            upload.add(command.data)
            if upload.received < upload.size or (upload.received, upload.hash.hexdigest()) == (
                upload.size,
                command.ref,
            ):
                return
            problem = "it does not have the size and SHA-256 that were announced"
        except UnicodeDecodeError:
            problem = "it is not UTF-8 text"
        uploads.pop(command.ref).file.close()
        raise Refused("invalid", f"data: {problem}.")

    async def _store(self, agent: str, ref: str, upload: _Upload) -> None:
        try:
            upload.file.seek(0)
            await self._artifacts.put(ref, cast(io.BufferedIOBase, upload.file))
            await self._announce(agent, ref, upload.size, upload.start)
        finally:
            self._uploads[agent].pop(ref).file.close()
