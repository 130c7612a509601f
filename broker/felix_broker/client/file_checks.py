"""Checks files against the leases, however many there are and whatever their names."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence

from felix_broker.client import typed
from felix_broker.client.connection import Connection
from felix_broker.core import limits
from felix_broker.core.errors import Refused

# So many of the longest conflicts still fit in one answer.
_FILES_PER_CALL = 100


async def leased_files(client: Connection, files: Sequence[str], editors: Sequence[str]) -> list[typed.FileConflict]:
    """The conflicts of those `files`, relative to the repository, that are leased but to none of `editors`."""
    keys = list(dict.fromkeys(map(_as_key, files)))
    conflicts: list[typed.FileConflict] = []
    done, batch = 0, _FILES_PER_CALL
    while done < len(keys):
        try:
            answer = await client.call("lease_check", paths=keys[done : done + batch], editors=list(editors))
        except Refused as refusal:
            if refusal.code != "too_large" or batch == 1:
                raise
            batch //= 2
        else:
            conflicts += answer["conflicts"]
            done += batch
    return conflicts


def printable(name: str) -> str:
    return name if name.isprintable() else "".join(each if each.isprintable() else "?" for each in name)


def _as_key(file: str) -> str:
    """No lease can spell a name that is not a key, but one on its folder, or a glob, covers this stand-in too."""
    key = unicodedata.normalize("NFC", printable(file)).replace("..\\", "??/").replace("\\..", "/??")
    if len(spelt := key.encode()) > limits.KEY_BYTES:
        tail = spelt[-16:].replace(b"/", b"?")
        key = (spelt[: limits.KEY_BYTES - 17] + b"?" + tail).decode(errors="ignore")
    return key if key.strip() else "?"
