"""What one turn of the writer has decided, and the log has yet to acknowledge."""

from collections.abc import Callable, Sequence
from typing import Any

from felix_broker.core import limits
from felix_broker.core.errors import Refused
from felix_broker.core.rules import Record
from felix_broker.store.commits import Draft
from felix_broker.wire.envelopes import pack, too_large


class Batch:
    def __init__(self) -> None:
        self.drafts: list[Draft] = []
        self.records: dict[int, Record] = {}
        self.afterwards: list[Callable[[], None]] = []

    @property
    def full(self) -> bool:
        return len(self.drafts) > 1

    def add(self, records: Sequence[Record], receipt: list[Any] | None = None) -> Refused | None:
        """Keeps one command's records in one commit, or refuses them if no commit could hold them."""
        packed = [pack(record) for record in records]
        packed_receipt = pack(receipt) if receipt else b""
        size = sum(map(len, packed)) + len(packed_receipt)
        if size > limits.COMMAND_BYTES and receipt:
            return too_large(size)
        if not self.drafts or not self.drafts[-1].has_room(size):
            self.drafts.append(Draft())
        draft = self.drafts[-1]
        draft.records += records
        draft.packed_records += packed
        draft.size += size
        if receipt:
            draft.receipts.append(receipt)
            draft.packed_receipts.append(packed_receipt)
        for record in records:
            self.records[record["offset"]] = record
        return None
