"""Where in the log each recent command's answer is, so that its retry changes nothing."""

from array import array
from collections import deque
from collections.abc import Iterable
from typing import Any

from felix_broker.core import limits
from felix_broker.core.errors import Refused
from felix_broker.core.machine import Call
from felix_broker.core.rules import Answer
from felix_broker.store.commits import Commit
from felix_broker.wire.envelopes import Status, pack, unpack

_GROUP_MS = 10_000


def receipt(call: Call, offset: int, answer: Answer | Refused) -> list[Any]:
    if isinstance(answer, Refused):
        return [call.credential, call.id, offset, Status.REFUSED, [answer.code, answer.message, answer.details]]
    return [call.credential, call.id, offset, Status.ANSWERED, answer]


def answer_in(commit: Commit, offset: int) -> Answer | Refused:
    status, content = next(each[3:] for each in commit.receipts if each[2] == offset)
    return Refused(*content) if status == Status.REFUSED else dict(unpack(pack(content)))


class ReceiptGroup:
    """The receipts of a stretch of time, which are forgotten together and stored together in a snapshot."""

    def __init__(self, time_ms: int, keys: list[str], offsets: Iterable[int]) -> None:
        self.time_ms = time_ms
        """None of its commands came more than `_GROUP_MS` after this."""
        self.keys = keys
        self.offsets = array("Q", offsets)

    @property
    def needed_until_ms(self) -> int:
        return self.time_ms + _GROUP_MS + limits.RETRY_WINDOW_S * 1000


class Receipts:
    def __init__(self) -> None:
        self.whole_after_ms = 0
        """By a clock that reads no later than this, some of what was forgotten could still be retried."""
        self._offsets: dict[str, int] = {}
        self._groups: deque[ReceiptGroup] = deque()
        self._open: ReceiptGroup | None = None

    def add(self, credential: str, command_id: str, offset: int, time_ms: int) -> None:
        if not command_id:
            return
        if self._open is None or time_ms > self._open.time_ms + _GROUP_MS:
            self._open = ReceiptGroup(time_ms, [], ())
            self._groups.append(self._open)
        self._offsets[key := f"{credential} {command_id}"] = offset
        self._open.keys.append(key)
        self._open.offsets.append(offset)

    def find(self, credential: str, command_id: str) -> int | None:
        return self._offsets.get(f"{credential} {command_id}")

    def forget_old(self, now_ms: int) -> None:
        while self._groups and self._groups[0].needed_until_ms < now_ms:
            group = self._groups.popleft()
            self.whole_after_ms = max(self.whole_after_ms, group.needed_until_ms)
            self._open = None if group is self._open else self._open
            for key in group.keys:
                self._offsets.pop(key, None)

    def seal(self) -> list[ReceiptGroup]:
        """All that is remembered, in groups that will not change again."""
        self._open = None
        return list(self._groups)

    def restore(self, groups: list[ReceiptGroup], whole_after_ms: int) -> None:
        self.whole_after_ms = whole_after_ms
        self._groups += groups
        for group in groups:
            self._offsets.update(zip(group.keys, group.offsets, strict=True))
