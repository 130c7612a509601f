"""Tells the broker which reservations' calls are still under way."""

import asyncio
from contextlib import suppress

from felix_broker.client.agent import Agent
from felix_broker.core.errors import Refused, Unavailable

HOLD_S = 8
"""After this long without a word from here, the broker takes this process to be gone and charges an estimate."""
_BEAT_S = 2


class Holding:
    def __init__(self, runtime: Agent) -> None:
        self._runtime = runtime
        self._open: set[int] = set()
        self._beating: asyncio.Task[None] | None = None

    def add(self, reservation: int) -> None:
        self._open.add(reservation)
        if self._beating is None or self._beating.done():
            self._beating = asyncio.create_task(self._beat())

    def discard(self, reservation: int) -> None:
        self._open.discard(reservation)

    def close(self) -> None:
        if self._beating is not None:
            self._beating.cancel()

    async def _beat(self) -> None:
        while self._open:
            await asyncio.sleep(_BEAT_S)
            if self._open:
                with suppress(Refused, Unavailable):
                    await self._runtime.spend_hold(sorted(self._open))
