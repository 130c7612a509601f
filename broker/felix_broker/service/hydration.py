"""Fills in what the core leaves out of an answer: texts, which stay in the log, and tokens, which never enter it."""

from collections.abc import Callable
from typing import Any

from felix_broker.core import limits
from felix_broker.core.errors import Refused
from felix_broker.core.rules import FROM_RECORDS, RECORD_RANGE, TOKENS, Answer, Record, carry
from felix_broker.store.log import RunLog

Mint = Callable[[str, str, str, float | None], str]
"""Signs a token, given its kind, credential, agent and seconds of life."""

_FILLED = frozenset((list, dict))
"""Every mark has a value of one of these types, and so has whatever holds one."""
_RANGE_BYTES = 400 * limits.KIB


class Hydrator:
    """Answers are copied rather than changed, because a receipt shares them."""

    def __init__(self, run_log: RunLog, mint: Mint) -> None:
        self._log = run_log
        self._mint = mint

    def at_once(self, answer: Answer | Refused, unlogged: dict[int, Record]) -> Answer | Refused | None:
        """The whole answer, or None if that takes a read of the log."""
        if isinstance(answer, Refused):
            details = self.at_once(answer.details, unlogged)
            return Refused(answer.code, answer.message, details) if isinstance(details, dict) else None
        if RECORD_RANGE in answer:
            return None
        if _FILLED.isdisjoint(map(type, answer.values())):
            return answer
        try:
            return self._fill(answer, lambda offset: unlogged.get(offset) or self._cached(offset))
        except _NotAtHand:
            return None

    async def from_log(self, answer: Answer | Refused) -> Answer | Refused:
        if isinstance(answer, Refused):
            return Refused(answer.code, answer.message, await self._from_log(answer.details))
        return await self._from_log(answer)

    async def _from_log(self, answer: Answer) -> Answer:
        if RECORD_RANGE in answer:
            rest = {name: value for name, value in answer.items() if name != RECORD_RANGE}
            first, last = answer[RECORD_RANGE]
            return rest | {"records": await self._log.between(first, last, _RANGE_BYTES)}
        records = {offset: await self._log.record(offset) for offset in sorted(_offsets(answer))}
        return self._fill(answer, records.__getitem__)

    def _cached(self, offset: int) -> Record:
        if record := self._log.cached(offset):
            return record
        raise _NotAtHand

    def _fill(self, fields: Answer, find: Callable[[int], Record]) -> Answer:
        filled: Answer = {}
        for name, value in fields.items():
            if name == FROM_RECORDS:
                for record in map(find, value):
                    carry(record, filled)
            elif name == TOKENS:
                for kind, credential in value["credentials"].items():
                    token = self._mint(kind, credential, fields.get("name", kind), value["expires_s"])
                    filled["runtime_token" if kind == "runtime" else "token"] = token
            elif type(value) is list and _holds_answers(value):
                filled[name] = [self._fill(item, find) for item in value]
            else:
                filled[name] = value
        return filled


class _NotAtHand(Exception):
    pass


def _holds_answers(value: Any) -> bool:
    return type(value) is list and bool(value) and type(value[0]) is dict


def _offsets(fields: Answer) -> set[int]:
    offsets = set(fields.get(FROM_RECORDS, ()))
    for value in fields.values():
        if _holds_answers(value):
            offsets.update(*map(_offsets, value))
    return offsets
