"""Frees what unloaded threads leave in cycles. The broker is set to look for those seldom, since runs make none."""

import gc
import time

_THREADS_BETWEEN = 500
_SHARE_OF_TIME = 0.05
"""At most, beside large runs. Freeing takes over 1% of a busy broker's time, so with that little it falls behind."""


class Garbage:
    def __init__(self) -> None:
        self._threads = 0
        self._not_before = 0.0

    def add_thread(self) -> None:
        self._threads += 1
        if self._threads >= _THREADS_BETWEEN and (started := time.monotonic()) >= self._not_before:
            gc.collect()
            self._threads, self._not_before = 0, started + (time.monotonic() - started) / _SHARE_OF_TIME


GARBAGE = Garbage()
"""One for the process, whatever its tenants."""
