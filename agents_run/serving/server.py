"""An HTTP server that shares its loop with other work."""

import asyncio
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

import uvicorn
from starlette.types import ASGIApp

_DRAIN_S = 2


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Its owner handles signals, because its parts must stop in order."""
        yield


@asynccontextmanager
async def serving(app: ASGIApp, listener: socket.socket, **settings: Any) -> AsyncIterator[None]:
    """`listener` already queues connections, so there is no need to wait for uvicorn to start."""
    quiet: dict[str, Any] = {"log_config": None, "log_level": "warning", "access_log": False}
    server = _Server(uvicorn.Config(app, lifespan="off", timeout_graceful_shutdown=_DRAIN_S, **quiet, **settings))
    running = asyncio.create_task(server.serve([listener]))
    try:
        yield
    finally:
        server.should_exit = True
        await running
