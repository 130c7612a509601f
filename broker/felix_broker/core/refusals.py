"""Refused attempts go on the log under the sender's name, but never so many that they could fill it."""

from collections.abc import Iterator

from felix_broker.core import limits
from felix_broker.core.errors import Refused
from felix_broker.core.records import LogRecord
from felix_broker.core.rules import follows, present, ticks
from felix_broker.core.state import State

# How many of each code get a record of their own in one second. The rest are counted into one.
_LOGGED_PER_S = {
    "denied": limits.REFUSALS_LOGGED_PER_S,
    "budget_exhausted": limits.REFUSALS_LOGGED_PER_S,
    "rate_limited": 0,
}


def is_logged(refusal: Refused) -> bool:
    """At once, or in a later count."""
    return refusal.code in _LOGGED_PER_S


def refused(state: State, name: str, command: str, refusal: Refused, now_ms: int) -> list[LogRecord]:
    if not is_logged(refusal):
        return []
    window = state.live.refusals.setdefault((name, refusal.code), [now_ms, 0])
    window[1] += 1
    if window[1] > _LOGGED_PER_S[refusal.code]:
        return []
    resource = refusal.details.get("resource")
    aim = present(action=refusal.details.get("action"), resource=resource and resource[: limits.KEY_BYTES])
    if "asked" in refusal.details and not refusal.details["may_yet_fit"]:
        aim["needs"] = refusal.details["asked"]
    command, message = command[: limits.NAME_CHARS], refusal.message[: limits.LINE_BYTES]
    return [{"kind": "refused", "code": refusal.code, "command": command, **aim, "message": message}]


@ticks
def count_unlogged_refusals(state: State, now_ms: int) -> Iterator[list[LogRecord]]:
    for (name, code), (since_ms, count) in list(state.live.refusals.items()):
        if now_ms - since_ms >= 1_000 or state.ended:
            del state.live.refusals[name, code]
            if count > _LOGGED_PER_S[code]:
                yield [{"by": name, "kind": "refused", "code": code, "count": count - _LOGGED_PER_S[code]}]


@follows
def count_the_last_refusals(state: State, now_ms: int) -> Iterator[list[LogRecord]]:
    if state.ended:
        yield from count_unlogged_refusals(state, now_ms)
