"""What is too large for one command comes in pieces, and waits here for the command that names it."""

import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import IO, Annotated

from pydantic import Field

from felix_broker.core import limits
from felix_broker.core.commands import Command, Count, Name
from felix_broker.core.errors import Refused
from felix_broker.core.rules import Answer
from felix_broker.service.hosting.commands import carries

_IDLE_MS = 60_000
_UPLOADS_AT_ONCE = 256


class PutUpload(Command):
    upload: Name
    offset: Annotated[Count, Field(le=limits.IMPORT_BYTES)]
    data: Annotated[bytes, Field(strict=True)]


class WithContent(Command):
    content: Annotated[bytes, Field(strict=True)] = b""
    """Its last piece."""
    upload: Name | None = None
    """Those before it, if there are any."""
    offset: Count = 0


@dataclass
class _Upload:
    touched_ms: int = 0
    size: int = 0
    file: IO[bytes] = field(default_factory=partial(tempfile.SpooledTemporaryFile, limits.MIB))


class Uploads:
    def __init__(self, now_ms: Callable[[], int]) -> None:
        self._now_ms = now_ms
        self._uploads: dict[str, _Upload] = {}

    @carries("uploads")
    async def upload_put(self, key: str, command: PutUpload) -> Answer:
        if command.offset == 0 and command.upload not in self._uploads:
            if len(self._uploads) >= _UPLOADS_AT_ONCE:
                raise Refused("rate_limited", "Too many uploads are under way.", {"retry_ms": 200})
            self._uploads[command.upload] = _Upload()
        self._add(command.upload, command.offset, command.data)
        return {}

    def take(self, command: WithContent, most_bytes: int) -> IO[bytes]:
        """The caller closes it. After an outage the command comes again, and its sender is told to start over."""
        if (size := command.offset + len(command.content)) > most_bytes:
            self._drop(command.upload or "")
            raise Refused("too_large", f"This may have at most {most_bytes:,} bytes, and has {size:,}.")
        if command.upload is None:
            self._uploads[""] = _Upload()
        self._add(command.upload or "", command.offset, command.content)
        file = self._uploads.pop(command.upload or "").file
        file.seek(0)
        return file

    def adopt(self, other: "Uploads | None") -> None:
        self._uploads |= other._uploads if other else {}

    def drop_idle(self, *, all_of_them: bool = False) -> None:
        for name, upload in list(self._uploads.items()):
            if all_of_them or upload.touched_ms + _IDLE_MS < self._now_ms():
                self._drop(name)

    def _add(self, name: str, offset: int, data: bytes) -> None:
        if (upload := self._uploads.get(name)) is None or offset > upload.size:
            raise Refused("upload_lost", "The broker no longer has the start of this, as after its restart.")
        upload.touched_ms = self._now_ms()
        try:
            upload.size += upload.file.write(data) if offset == upload.size else 0
        except OSError as error:
            self._drop(name)
            raise Refused("failed", f"The broker cannot keep this in its temporary folder: {error.strerror}.") from None

    def _drop(self, name: str) -> None:
        if upload := self._uploads.pop(name, None):
            with suppress(OSError):
                upload.file.close()
