"""The limit on each agent's commands a second: a token bucket that holds one second's worth."""

from dataclasses import dataclass

from felix_broker.core.errors import Refused

_LONGEST_PAUSE_MS = 3_000


@dataclass(slots=True)
class _Bucket:
    empty_ms: float = 0
    """When the bucket was, or will be, empty."""
    promised_ms: float = 0
    """The latest time at which a refused command was told to come back."""


class Rates:
    def __init__(self) -> None:
        self._buckets: dict[str, _Bucket] = {}

    def take(self, agent: str, rate_per_s: int, now_ms: int) -> Refused | None:
        bucket, cost_ms = self._buckets.get(agent) or self._buckets.setdefault(agent, _Bucket()), 1000 / rate_per_s
        empty_ms = max(bucket.empty_ms, now_ms - 1000) + cost_ms
        if empty_ms <= now_ms + 0.001:
            bucket.empty_ms = empty_ms
            return None
        # Each refused command gets a slot of its own, so that they do not all come back at once.
        bucket.promised_ms = min(max(bucket.promised_ms + cost_ms, empty_ms), now_ms + _LONGEST_PAUSE_MS)
        message = f"{agent} may send {rate_per_s:,} commands a second. Slow down."
        return Refused("rate_limited", message, {"retry_ms": int(bucket.promised_ms - now_ms) + 1})
