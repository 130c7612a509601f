"""Denied commands go on the log under the sender's name, but not so many that they could fill it."""

from collections.abc import Iterator

from broker.core import limits
from broker.core.errors import Refused
from broker.core.rules import Record, present, ticks
from broker.core.state import State


def refused(state: State, name: str, command: str, refusal: Refused, now_ms: int) -> list[Record]:
    window = state.live.refusals.setdefault(name, [now_ms, 0])
    window[1] += 1
    if window[1] > limits.REFUSALS_LOGGED_PER_S:
        return []
    resource = refusal.details.get("resource")
    return [
        present(
            kind="refused",
            code=refusal.code,
            command=command,
            action=refusal.details.get("action"),
            resource=resource and resource[: limits.KEY_BYTES],
            message=refusal.message[: limits.LINE_BYTES],
        )
    ]


@ticks
def count_unlogged_refusals(state: State, now_ms: int) -> Iterator[list[Record]]:
    for name, (since_ms, count) in list(state.live.refusals.items()):
        if now_ms - since_ms >= 1_000:
            del state.live.refusals[name]
            if count > limits.REFUSALS_LOGGED_PER_S:
                yield [{"by": name, "kind": "refused", "code": "denied", "count": count - limits.REFUSALS_LOGGED_PER_S}]
