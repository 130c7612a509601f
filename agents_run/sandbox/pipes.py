"""Pipes to and from a sandbox's programs."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress

_CHUNK_BYTES = 256 * 1024
_DRAIN_CHUNKS = 32


class Tap:
    """Hands on all that can be read from a descriptor, which it owns. It never blocks, whoever holds the other end."""

    def __init__(self, descriptor: int, take: Callable[[bytes], object]) -> None:
        self.descriptor, self._take = descriptor, take
        self._loop = asyncio.get_running_loop()
        self.closed = self._loop.create_future()
        os.set_blocking(descriptor, False)
        self._loop.add_reader(descriptor, self._read)

    def drain(self) -> None:
        """Takes what is waiting. After a program's exit that is all that it wrote."""
        for _ in range(_DRAIN_CHUNKS):
            if self.closed.done() or not self._read():
                return

    def close(self) -> None:
        if not self.closed.done():
            self.closed.set_result(None)
            self._loop.remove_reader(self.descriptor)
            os.close(self.descriptor)

    def _read(self) -> bool:
        try:
            data = os.read(self.descriptor, _CHUNK_BYTES)
        except BlockingIOError:
            return False
        except OSError:
            data = b""  # as a PTY says that its other side has closed
        if data:
            self._take(data)
        else:
            self.close()
        return bool(data)


async def write_all(descriptor: int, data: bytes) -> None:
    """Gives up quietly if nobody reads any more. Cancel it before the descriptor is closed."""
    loop, rest, ready = asyncio.get_running_loop(), memoryview(data), asyncio.Event()
    os.set_blocking(descriptor, False)
    with suppress(OSError):
        while rest:
            try:
                rest = rest[os.write(descriptor, rest[:_CHUNK_BYTES]) :]
            except BlockingIOError:
                ready.clear()
                loop.add_writer(descriptor, ready.set)
                try:
                    await ready.wait()
                finally:
                    loop.remove_writer(descriptor)
