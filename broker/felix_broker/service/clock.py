"""The writer's time: the wall clock, except that it keeps going forward when the wall clock is set back."""

import asyncio
import time
from collections.abc import Callable


class Clock:
    def __init__(self, wall_s: Callable[[], float] = time.time) -> None:
        self._wall_s = wall_s
        self._steady_s = asyncio.get_running_loop().time
        self._lead_s = float("-inf")

    def now_ms(self) -> int:
        steady_s = self._steady_s()
        self._lead_s = max(self._lead_s, self._wall_s() - steady_s)
        return int((steady_s + self._lead_s) * 1000)

    def steady_ms(self) -> int:
        """For waiting out another's lease, which a jump of the wall clock must not cut short."""
        return int(self._steady_s() * 1000)
