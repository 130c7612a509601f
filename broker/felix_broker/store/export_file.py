"""An export: a zip of a manifest, the commits and the artifacts, which `docs/reference/log.md` describes.

Reading one is a function of its bytes alone, in bounded pieces, and ends in nothing worse than `Refused`.
"""

import codecs
import hashlib
import io
import json
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

from pydantic import BaseModel, ConfigDict, ValidationError

from felix_broker.core import limits
from felix_broker.core.commands import Count, Name, Ref
from felix_broker.core.errors import Refused
from felix_broker.core.importing import Inspection
from felix_broker.core.rules import Answer, Record
from felix_broker.core.state import Thread
from felix_broker.store.commits import Commit, DamagedLog, Position, read_commit

FORMAT = 1
MANIFEST = "manifest.json"
COMMITS = "commits"
ARTIFACTS = "artifacts/"
LENGTH = struct.Struct(">I")
"""What comes before each commit."""

_MANIFEST_BYTES = 64 * limits.KIB
_PIECE_BYTES = 256 * limits.KIB
_DIRECTORY_BYTES = 160 * (limits.IMPORT_ARTIFACTS + 2)
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, OSError, OverflowError, RuntimeError, ValueError)


class Manifest(BaseModel):
    model_config = ConfigDict(strict=True)

    format: Count
    run: Name
    records: Count
    commits: Count
    artifacts: Count
    unpacked_bytes: Count
    sha256: Ref
    """Of the last commit, which no later one vouches for."""


class Findings(NamedTuple):
    closing: list[list[Record]]
    summary: Answer
    refs: list[str]
    thread: Thread | None
    quoted: dict[str, set[str]]


def inspect_export(file: IO[bytes], name: str, now_ms: int) -> Findings:
    """Checks all of an export, and works out what importing it as `name` appends."""
    export, inspection = ExportFile(file), Inspection(now_ms)
    for commit in export.commits():
        for record in commit.records:
            inspection.read(record)
    stored = inspection.state.artifacts
    if strays := export.refs - stored.keys():
        raise _damaged(f"Its log never stored {ARTIFACTS + min(strays)[:64]!r}.")
    for ref, artifact in stored.items():
        export.check_artifact(ref, artifact.bytes)
    return Findings(*inspection.close(name), list(stored), inspection.state.thread, inspection.quoted)


class ExportFile:
    """Opening one checks its directory and manifest, which is quick whatever its size."""

    def __init__(self, file: IO[bytes]) -> None:
        check_import_size(file.seek(0, io.SEEK_END))
        try:
            self._zip = zipfile.ZipFile(_Metered(file))
        except _ZIP_ERRORS:
            raise Refused(
                "invalid",
                "This is not an export, or it was cut short. `agents-tool run export`, without --html, makes one.",
            ) from None
        entries = [entry for entry in self._zip.infolist() if not entry.filename.endswith("/")]
        self._sizes = {entry.filename: entry.file_size for entry in entries}
        self.refs = {name.removeprefix(ARTIFACTS) for name in self._sizes if name.startswith(ARTIFACTS)}
        # zipfile unpacks no more than an entry's stated size, but only these two methods in bounded steps.
        if any(entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for entry in entries):
            raise _damaged("It is compressed with something other than deflate.")
        if len(self._sizes) != len(entries):
            raise _damaged("It has two files of one name.")
        check_import_size(sum(self._sizes.values()))
        self.manifest = self._read_manifest()
        if len(self.refs) > limits.IMPORT_ARTIFACTS:
            raise _too_many_artifacts()
        if self.manifest.records > limits.IMPORT_RECORDS:
            raise Refused("too_large", f"An import may have at most {limits.IMPORT_RECORDS:,} records.")

    def commits(self) -> Iterator[Commit]:
        """Each is checked against the one before it, and the last against the manifest."""
        end, manifest = Position(), self.manifest
        with self.open(COMMITS) as entry:
            while (data := _next_commit(entry)) is not None:
                try:
                    commit = read_commit(data, end)
                except DamagedLog as damage:
                    raise Refused("invalid", f"The export's log cannot be imported. {damage}") from None
                end = end.after(commit)
                if end.offset > manifest.records:
                    break
                _check_receipts(commit)
                yield commit
        if (end.sequence, end.offset, end.digest.hex()) != (manifest.commits, manifest.records, manifest.sha256):
            raise _damaged("Its log does not end as its manifest says.")

    def check_artifact(self, ref: str, size: int) -> None:
        digest, text = hashlib.sha256(), codecs.getincrementaldecoder("utf-8")()
        with self.open(ARTIFACTS + ref) as entry:
            if self._sizes[ARTIFACTS + ref] != size:
                raise _damaged(f"Artifact {ref} does not have the size that the log gives.")
            while piece := entry.read(_PIECE_BYTES):
                digest.update(piece)
                text.decode(piece)
            text.decode(b"", final=True)
            if (entry.tell(), digest.hexdigest()) != (size, ref):
                raise _damaged(f"Artifact {ref} does not match its hash.")

    def artifact(self, ref: str) -> IO[bytes]:
        """For one that has been checked."""
        return self._zip.open(ARTIFACTS + ref)

    @contextmanager
    def open(self, name: str) -> Iterator[IO[bytes]]:
        if name not in self._sizes:
            raise _damaged(f"{name} is missing from it.")
        try:
            with self._zip.open(name) as entry:
                yield entry
        except _ZIP_ERRORS:
            raise _damaged(f"{name} cannot be read.") from None

    def _read_manifest(self) -> Manifest:
        with self.open(MANIFEST) as entry:
            content = json.loads(entry.read(_MANIFEST_BYTES))
        # Looked at first, since a later format may have other fields.
        if isinstance(content, dict) and isinstance(found := content.get("format"), int) and found > FORMAT:
            raise Refused("invalid", f"The export has format {found}, newer than {FORMAT}. Upgrade felix-agents.")
        try:
            return Manifest.model_validate(content)
        except ValidationError as error:
            field = "".join(map(str, error.errors()[0]["loc"])) or "content"
            raise _damaged(f"{MANIFEST} has no valid {field}.") from None


def check_import_size(size_bytes: int) -> None:
    if size_bytes > limits.IMPORT_BYTES:
        message = f"An import may have at most {limits.IMPORT_BYTES:,} bytes, packed or unpacked"
        raise Refused("too_large", f"{message}, and this has {size_bytes:,}.")


class _Metered:
    """zipfile reads a zip's whole directory at once, however long the zip says that it is."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.seek, self.tell, self.seekable = file.seek, file.tell, file.seekable

    def read(self, size: int = -1, /) -> bytes:
        if size > _DIRECTORY_BYTES:
            raise _too_many_artifacts()
        return self._file.read(size)


def _next_commit(entry: IO[bytes]) -> bytes | None:
    if not (header := entry.read(LENGTH.size)):
        return None
    (size,) = LENGTH.unpack(header)
    if size > limits.MESSAGE_BYTES:
        raise _damaged(f"A commit may have at most {limits.MESSAGE_BYTES:,} bytes, and one has {size:,}.")
    return entry.read(size)


def _check_receipts(commit: Commit) -> None:
    def is_receipt(item: Any) -> bool:
        match item:
            case [str(), str(), int(), int(), _]:
                return True
        return False

    if not isinstance(commit.receipts, list) or not all(map(is_receipt, commit.receipts)):
        raise _damaged(f"The commit at offset {commit.first} has receipts that cannot be read.")


def _too_many_artifacts() -> Refused:
    return Refused("too_large", f"An import may have at most {limits.IMPORT_ARTIFACTS:,} artifacts.")


def _damaged(problem: str) -> Refused:
    return Refused("invalid", f"The export is damaged. {problem} Copy it again, or export the run again.")
