"""Where in the log each recent command's answer is, so that its retry changes nothing."""

from typing import Any

from broker.core import limits
from broker.core.errors import Refused
from broker.core.machine import Call
from broker.core.rules import Answer
from broker.store.commits import Commit
from broker.wire.envelopes import Status, pack, unpack

_GENERATION_MS = 60_000


def receipt(call: Call, offset: int, answer: Answer | Refused) -> list[Any]:
    if isinstance(answer, Refused):
        return [call.credential, call.id, offset, Status.REFUSED, [answer.code, answer.message, answer.details]]
    return [call.credential, call.id, offset, Status.ANSWERED, answer]


def answer_in(commit: Commit, offset: int) -> Answer | Refused:
    status, content = next(each[3:] for each in commit.receipts if each[2] == offset)
    return Refused(*content) if status == Status.REFUSED else dict(unpack(pack(content)))


class Receipts:
    """Kept in one table for each minute, so that forgetting costs nothing."""

    def __init__(self) -> None:
        self._generations: dict[int, dict[str, int]] = {}

    def add(self, credential: str, command_id: str, offset: int, time_ms: int) -> None:
        self._generations.setdefault(time_ms // _GENERATION_MS, {})[f"{credential} {command_id}"] = offset

    def find(self, credential: str, command_id: str) -> int | None:
        key = f"{credential} {command_id}"
        for generation in self._generations.values():
            if key in generation:
                return generation[key]
        return None

    def forget_old(self, now_ms: int) -> None:
        oldest = (now_ms - limits.RETRY_WINDOW_S * 1000) // _GENERATION_MS
        for minute in [minute for minute in self._generations if minute < oldest]:
            del self._generations[minute]
