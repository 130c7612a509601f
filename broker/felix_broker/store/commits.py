"""The log's format: one NATS message is one commit, a msgpack map that `docs/reference/log.md` describes."""

import hashlib
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgpack

from felix_broker.core import limits
from felix_broker.core.rules import Record
from felix_broker.wire.envelopes import pack, unpack

FORMAT = 1
_BODY_BYTES = limits.MESSAGE_BYTES - limits.KIB


class DamagedLog(Exception):
    """The log is not what its writers wrote, or is in a format that this version does not know."""


class Commit(NamedTuple):
    first: int
    records: list[Record]
    receipts: list[list[Any]]
    """For each command that these records came from: `[credential, command id, first offset, status, answer]`."""
    data: bytes


class Position(NamedTuple):
    """The end of a log."""

    sequence: int = 0
    offset: int = 0
    digest: bytes = b""

    def after(self, commit: Commit) -> "Position":
        return Position(self.sequence + 1, self.offset + len(commit.records), hashlib.sha256(commit.data).digest())


@dataclass(slots=True)
class Draft:
    """A commit that is being filled. Records are packed as they come, because that is how their size is known."""

    records: list[Record] = field(default_factory=list)
    receipts: list[list[Any]] = field(default_factory=list)
    packed_records: list[bytes] = field(default_factory=list)
    packed_receipts: list[bytes] = field(default_factory=list)
    size: int = 0

    def has_room(self, size: int) -> bool:
        return self.size + size <= _BODY_BYTES

    def seal(self, end: Position) -> Commit:
        packer = msgpack.Packer()
        header = ["format", FORMAT, "first", end.offset + 1, "previous", end.digest]
        pieces = [packer.pack_map_header(5), *map(pack, header)]
        for name, items in (("records", self.packed_records), ("receipts", self.packed_receipts)):
            pieces += [pack(name), packer.pack_array_header(len(items)), *items]
        return Commit(end.offset + 1, self.records, self.receipts, b"".join(pieces))


def draft_of(records: list[Record]) -> Draft:
    return Draft(records, packed_records=[pack(record) for record in records])


def read_commit(data: bytes, end: Position | None = None) -> Commit:
    """With `end`, also checks that this is the commit which follows it."""
    where = "A commit" if end is None else f"The commit at offset {end.offset + 1}"
    try:
        content = unpack(data)
        if content["format"] > FORMAT:
            raise DamagedLog(f"{where} has format {content['format']}, newer than {FORMAT}. Upgrade felix-agents.")
        commit = Commit(content["first"], content["records"], content["receipts"], data)
        in_order = [record["offset"] for record in commit.records] == [
            *range(commit.first, commit.first + len(commit.records))
        ]
        previous = content["previous"]
    except (ValueError, KeyError, TypeError):
        raise DamagedLog(f"{where} cannot be read.") from None
    if not commit.records or not in_order:
        raise DamagedLog(f"{where} has its records out of order.")
    if end is not None and commit.first != end.offset + 1:
        raise DamagedLog(f"{where} is missing: the next one starts at offset {commit.first}.")
    if end is not None and previous != end.digest:
        raise DamagedLog(f"{where} does not match the one before it. One of the two was changed.")
    return commit


def cut_short(commit: Commit, before: Position, at: int) -> Commit:
    """Without the commands that come after the one at this offset. `before` is where the log ends without it."""
    end = min((each[2] for each in commit.receipts if each[2] > at), default=None)
    if end is None:
        return commit
    draft = draft_of(commit.records[: end - commit.first])
    draft.receipts = [each for each in commit.receipts if each[2] < end]
    draft.packed_receipts = list(map(pack, draft.receipts))
    return draft.seal(before)
