"""Limits on how often something happens in a minute: token buckets that each hold a minute's worth."""

import math

_MINUTE_MS = 60_000


class Minutes:
    def __init__(self) -> None:
        self._empty_ms: dict[str, float] = {}
        """When each bucket was empty."""

    def take(self, bucket: str, rate: int, now_ms: int) -> int:
        """0 if there was room, or else the milliseconds until there is."""
        empty_ms = max(self._empty_ms.get(bucket, -math.inf), now_ms - _MINUTE_MS) + _MINUTE_MS / rate
        if empty_ms > now_ms + 0.01:
            return math.ceil(empty_ms - now_ms)
        self._empty_ms[bucket] = empty_ms
        return 0
