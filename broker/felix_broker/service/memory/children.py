"""A child process that answers requests in order. It is started by the first, and again after it has died."""

import asyncio
import sys
from collections import deque
from contextlib import suppress
from typing import Any

import msgpack

from felix_broker.core.errors import Unavailable
from felix_broker.index import pipe

_STOP_S = 2


class IndexFault(Exception):
    """Trying again would not help."""


class Child:
    def __init__(self, module: str, *arguments: str) -> None:
        # Without -P, a file in the broker's folder could stand in for a library.
        self._command = [sys.executable, "-P", "-m", module, *arguments]
        self._starting = asyncio.Lock()
        self._process: asyncio.subprocess.Process | None = None
        self._reading: asyncio.Task[None] | None = None
        self._waiting = deque[asyncio.Future[tuple[str, Any]]]()

    async def ask(self, *request: object) -> Any:
        async with self._starting:
            if self._process is None:
                ends = asyncio.subprocess.PIPE
                self._process = await asyncio.create_subprocess_exec(*self._command, stdin=ends, stdout=ends)
                self._reading = asyncio.create_task(self._read(self._process))
            assert self._process.stdin is not None
            self._waiting.append(reply := asyncio.Future[tuple[str, Any]]())
            with suppress(RuntimeError):  # It has just died, and the reader will say so.
                self._process.stdin.write(pipe.framed(request))
        status, value = await reply
        if status == "failed":
            raise IndexFault(value)
        if status == "lost":
            raise pipe.Lost
        if status == "died":
            raise Unavailable(f"The process of {self._command[3]} has ended.")
        return value

    async def close(self) -> None:
        if (process := self._process) and process.stdin and self._reading:
            process.stdin.close()
            if not (await asyncio.wait([self._reading], timeout=_STOP_S))[0]:
                with suppress(ProcessLookupError):
                    process.kill()
                await self._reading

    async def _read(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdout is not None
        with suppress(asyncio.IncompleteReadError):
            while True:
                length = int.from_bytes(await process.stdout.readexactly(pipe.LENGTH_BYTES))
                self._reply(msgpack.unpackb(await process.stdout.readexactly(length)))
        self._process = None
        while self._waiting:
            self._reply(("died", None))
        await process.wait()

    def _reply(self, reply: tuple[str, Any]) -> None:
        if not (waiting := self._waiting.popleft()).done():
            waiting.set_result(reply)
