"""The time limit of one attempt at a task, which stands still while the attempt waits on somebody else."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from agents_run.worker.attempts import AttemptError


class TaskClock:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._left_s = seconds
        self._pauses = 0
        self._timeout: asyncio.Timeout | None = None

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Interrupts its block with an `AttemptError` once the time is used up."""
        timeout = asyncio.timeout(self._left_s)
        try:
            async with timeout:
                self._timeout = timeout
                yield
        except TimeoutError:
            if not timeout.expired():
                raise
            raise AttemptError(f"timeout: The task took over {self._seconds:g} s. Raise limits.seconds.") from None
        finally:
            self._timeout = None

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Pauses may overlap, as those of parallel tool calls do. The clock goes on when the last one ends."""
        now = asyncio.get_running_loop().time
        self._pauses += 1
        if self._timeout and not self._timeout.expired() and (deadline := self._timeout.when()) is not None:
            self._left_s = deadline - now()
            self._timeout.reschedule(None)
        try:
            yield
        finally:
            self._pauses -= 1
            if not self._pauses and self._timeout and not self._timeout.expired():
                self._timeout.reschedule(now() + self._left_s)
