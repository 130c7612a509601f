"""Export files made by hand, sound or not."""

import hashlib
import io
import json
import zipfile

from felix_broker.store.commits import Position, draft_of
from felix_broker.store.export_file import LENGTH


def entries_of(commits, artifacts=()):
    """The files of an export of these lists of records, with a sound hash chain whatever they say."""
    end, data = Position(), b""
    for records in commits:
        commit = draft_of(records).seal(end)
        end, data = end.after(commit), data + LENGTH.pack(len(commit.data)) + commit.data
    files = {"commits": data} | {f"artifacts/{hashlib.sha256(each).hexdigest()}": each for each in artifacts}
    counts = {"records": end.offset, "commits": end.sequence, "artifacts": len(artifacts)}
    manifest = {"format": 1, "run": "test", **counts, "unpacked_bytes": sum(map(len, files.values()))}
    return files | {"manifest.json": json.dumps(manifest | {"sha256": end.digest.hex()}).encode()}


def zipped(entries, compression=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive:
        for name, content in entries.items():
            archive.writestr(name, content)
    return file.getvalue()
