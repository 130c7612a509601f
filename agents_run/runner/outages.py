"""Says at once when the broker stops serving a swarm, and starts this machine's own again."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from agents_run.runner.notices import log
from agents_run.runner.stack import local_starter
from felix_broker.client.agent import Agent
from felix_broker.core import limits
from felix_broker.core.errors import Unavailable

_LOOK_EVERY_S = 0.5
# Counted in looks and not by the clock, so that a stall of this process is not taken for the broker's silence.
_SILENT_LOOKS = 5
_FAULT_FREE_S = 5
_START_EVERY_S = 10


class Outages:
    def __init__(self, operator: Agent) -> None:
        self._operator = operator
        self._start = local_starter(operator.identity.url)
        self._told: set[str] = set()
        self._fault_at = self._started_at = float("-inf")

    def fault(self, message: str) -> None:
        self._fault_at = time.monotonic()
        self._tell_once(f"{message} The swarm waits, for up to {limits.RETRY_WINDOW_S // 60} minutes.")

    async def watch(self) -> None:
        while True:
            probe, looks = asyncio.create_task(self._operator.status()), 0
            try:
                while not looks or not probe.done():
                    await asyncio.sleep(_LOOK_EVERY_S)
                    looks += 1
                    if looks >= _SILENT_LOOKS and not probe.done() and not self._has_fault():
                        await self._mend_silence()
            finally:
                probe.cancel()
            if not probe.exception() and self._told and not self._has_fault():
                self._told.clear()
                log.warning("The broker is serving again.")

    def _has_fault(self) -> bool:
        return time.monotonic() - self._fault_at < _FAULT_FREE_S

    async def _mend_silence(self) -> None:
        remedy = (
            "Starting it again."
            if self._start
            else f"The swarm waits, for up to {limits.RETRY_WINDOW_S // 60} minutes."
        )
        self._tell_once(f"The broker at {self._operator.identity.url} does not answer. {remedy}")
        if self._start and time.monotonic() - self._started_at > _START_EVERY_S:
            try:
                await self._start()
            except Unavailable as error:
                self._tell_once(str(error))
            self._started_at = time.monotonic()

    def _tell_once(self, line: str) -> None:
        if line not in self._told:
            self._told.add(line)
            log.warning("%s", line)


@asynccontextmanager
async def watching(operator: Agent) -> AsyncIterator[Outages]:
    outages = Outages(operator)
    operator.outlast_faults(outages.fault)
    watch = asyncio.create_task(outages.watch())
    try:
        yield outages
    finally:
        watch.cancel()
