"""Watches the room under a home's store.

A nats-server that has met a full disk leaves writes unanswered, and goes on failing them until it is restarted. So
the broker stops writing shortly before the disk is full, and the server is restarted once there is room again.
"""

import asyncio
import contextlib
import logging
import os
import shutil
import signal
from collections.abc import AsyncIterator
from pathlib import Path

from felix_broker.core import limits
from felix_broker.local.supervisor import NatsServer

_RESERVE_BYTES = 8 * limits.MIB
_LOOK_S = 0.5

log = logging.getLogger(__name__)


class DiskWatch:
    def __init__(self, store: Path, server: NatsServer) -> None:
        self._store = store
        self._server = server
        self._was_full = False

    def has_room(self) -> bool:
        room = shutil.disk_usage(self._store).free >= _RESERVE_BYTES
        self._was_full |= not room
        return room

    @contextlib.asynccontextmanager
    async def kept(self) -> AsyncIterator[None]:
        watching = asyncio.create_task(self._watch())
        try:
            yield
        finally:
            watching.cancel()

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(_LOOK_S)
            with contextlib.suppress(OSError):
                if self.has_room() and self._was_full and self._server.alive:
                    log.warning("The disk was full and has room again, so nats-server is restarted.")
                    self._was_full = False
                    os.kill(self._server.pid, signal.SIGTERM)
