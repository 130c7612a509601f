"""Writes a run's export from what its broker sends, a piece at a time."""

import hashlib
import time
import zipfile
from typing import IO

from felix_broker.client.admin import Admin
from felix_broker.core.errors import Unavailable
from felix_broker.store.commits import DamagedLog, Position, read_commit
from felix_broker.store.export_file import ARTIFACTS, COMMITS, FORMAT, LENGTH, MANIFEST, Manifest


async def write_export(admin: Admin, run: str, file: IO[bytes]) -> Manifest:
    """Holds the log as it was when the export began. The run may carry on meanwhile."""
    with zipfile.ZipFile(file, "w") as archive:
        try:
            with archive.open(_entry(COMMITS), "w", force_zip64=True) as entry:
                end, sizes = await _copy_commits(admin, run, entry)
            for ref, size in sizes.items():
                with archive.open(_entry(ARTIFACTS + ref), "w") as entry:
                    await _copy_artifact(admin, run, ref, size, entry)
        except DamagedLog as damage:
            raise Unavailable(f"Run {run} is damaged, or was replaced during the export. {damage}") from None
        manifest = Manifest(
            format=FORMAT,
            run=run,
            records=end.offset,
            commits=end.sequence,
            artifacts=len(sizes),
            unpacked_bytes=sum(entry.file_size for entry in archive.infolist()),
            sha256=end.digest.hex(),
        )
        archive.writestr(_entry(MANIFEST), manifest.model_dump_json(indent=2) + "\n")
    return manifest


async def _copy_commits(admin: Admin, run: str, entry: IO[bytes]) -> tuple[Position, dict[str, int]]:
    end, sizes = Position(), dict[str, int]()
    async for data in admin.export_commits(run):
        commit = read_commit(data, end)
        end = end.after(commit)
        sizes |= {record["ref"]: record["bytes"] for record in commit.records if record["kind"] == "artifact_stored"}
        entry.write(LENGTH.pack(len(data)) + data)
    return end, sizes


async def _copy_artifact(admin: Admin, run: str, ref: str, size: int, entry: IO[bytes]) -> None:
    digest = hashlib.sha256()
    async for piece in admin.export_artifact(run, ref, size):
        digest.update(piece)
        entry.write(piece)
    if digest.hexdigest() != ref:
        raise DamagedLog(f"Artifact {ref} does not match its hash.")


def _entry(name: str) -> zipfile.ZipInfo:
    entry = zipfile.ZipInfo(name, time.localtime()[:6])
    entry.compress_type, entry.external_attr = zipfile.ZIP_DEFLATED, 0o644 << 16
    return entry
