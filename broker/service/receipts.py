"""Where in the log each recent command's answer is, so that its retry changes nothing."""

from array import array
from collections import deque
from collections.abc import Iterable
from typing import Any

from broker.core import limits
from broker.core.errors import Refused
from broker.core.machine import Call
from broker.core.rules import Answer
from broker.store.commits import Commit
from broker.wire.envelopes import Status, pack, unpack

_SHEAF_MS = 10_000


def receipt(call: Call, offset: int, answer: Answer | Refused) -> list[Any]:
    if isinstance(answer, Refused):
        return [call.credential, call.id, offset, Status.REFUSED, [answer.code, answer.message, answer.details]]
    return [call.credential, call.id, offset, Status.ANSWERED, answer]


def answer_in(commit: Commit, offset: int) -> Answer | Refused:
    status, content = next(each[3:] for each in commit.receipts if each[2] == offset)
    return Refused(*content) if status == Status.REFUSED else dict(unpack(pack(content)))


class Sheaf:
    """The receipts of a stretch of time, which are forgotten together and stored together in a snapshot."""

    def __init__(self, time_ms: int, keys: list[str], offsets: Iterable[int]) -> None:
        self.time_ms = time_ms
        """None of its commands came more than `_SHEAF_MS` after this."""
        self.keys = keys
        self.offsets = array("Q", offsets)

    @property
    def needed_until_ms(self) -> int:
        return self.time_ms + _SHEAF_MS + limits.RETRY_WINDOW_S * 1000


class Receipts:
    def __init__(self) -> None:
        self.whole_after_ms = 0
        """By a clock that reads no later than this, some of what was forgotten could still be retried."""
        self._offsets: dict[str, int] = {}
        self._sheaves: deque[Sheaf] = deque()
        self._open: Sheaf | None = None

    def add(self, credential: str, command_id: str, offset: int, time_ms: int) -> None:
        if not command_id:
            return
        if self._open is None or time_ms > self._open.time_ms + _SHEAF_MS:
            self._open = Sheaf(time_ms, [], ())
            self._sheaves.append(self._open)
        self._offsets[key := f"{credential} {command_id}"] = offset
        self._open.keys.append(key)
        self._open.offsets.append(offset)

    def find(self, credential: str, command_id: str) -> int | None:
        return self._offsets.get(f"{credential} {command_id}")

    def forget_old(self, now_ms: int) -> None:
        while self._sheaves and self._sheaves[0].needed_until_ms < now_ms:
            sheaf = self._sheaves.popleft()
            self.whole_after_ms = max(self.whole_after_ms, sheaf.needed_until_ms)
            self._open = None if sheaf is self._open else self._open
            for key in sheaf.keys:
                self._offsets.pop(key, None)

    def seal(self) -> list[Sheaf]:
        """All that is remembered, in sheaves that will not change again."""
        self._open = None
        return list(self._sheaves)

    def restore(self, sheaves: list[Sheaf], whole_after_ms: int) -> None:
        self.whole_after_ms = whole_after_ms
        self._sheaves += sheaves
        for sheaf in sheaves:
            self._offsets.update(zip(sheaf.keys, sheaf.offsets, strict=True))
