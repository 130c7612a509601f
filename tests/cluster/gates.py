"""TCP proxies on loopback that can go silent, as a cut cable does, or turn connections away."""

import asyncio
import threading
from contextlib import suppress

import uvloop

from felix_broker.local.ports import LOOPBACK


class Gate:
    """One way to a port. While it is cut, bytes wait, and they arrive late once it is open again."""

    def __init__(self, loop, target_port):
        self.losing = False
        self.latest = b""
        """The last few kilobytes to pass, either way."""
        self._loop = loop
        self._target_port = target_port
        self._passing = asyncio.Event()
        self._passing.set()
        self._refusing = False
        self._writers = set()
        serving = asyncio.start_server(self._serve, LOOPBACK, 0)
        self._server = asyncio.run_coroutine_threadsafe(serving, loop).result()
        self.port = self._server.sockets[0].getsockname()[1]

    @property
    def connections(self):
        return len(self._writers) // 2

    def cut(self):
        self._loop.call_soon_threadsafe(self._passing.clear)

    def refuse(self):
        self._refusing = True
        self._loop.call_soon_threadsafe(self._drop)

    def open(self):
        self._refusing = False
        self._loop.call_soon_threadsafe(self._passing.set)

    def close(self):
        self.refuse()
        self._loop.call_soon_threadsafe(self._server.close)

    def _drop(self):
        for writer in self._writers:
            writer.close()

    async def _serve(self, near_reader, near_writer):
        pair = {near_writer}
        try:
            with suppress(OSError):
                far_reader, far_writer = await asyncio.open_connection(LOOPBACK, self._target_port)
                pair.add(far_writer)
                if not self._refusing:
                    self._writers |= pair
                    await asyncio.gather(self._pump(near_reader, far_writer), self._pump(far_reader, near_writer))
        finally:
            self._writers -= pair
            for writer in pair:
                writer.close()

    async def _pump(self, reader, writer):
        # uvloop raises RuntimeError on a socket that has just closed.
        with suppress(OSError, RuntimeError):
            while data := await reader.read(65_536):
                await self._passing.wait()
                if not self.losing:
                    writer.write(data)
                    self.latest = self.latest[-4_096:] + data
                    await writer.drain()
        await self._passing.wait()
        writer.close()


class Gates:
    """They have a thread of their own, so that a cluster stays connected from one test's loop to the next."""

    def __enter__(self):
        self._all = []
        self._loop = uvloop.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        return self

    def to(self, port):
        self._all.append(gate := Gate(self._loop, port))
        return gate

    def __exit__(self, *_):
        for gate in self._all:
            gate.close()
        asyncio.run_coroutine_threadsafe(_end_other_tasks(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


async def _end_other_tasks():
    others = asyncio.all_tasks() - {asyncio.current_task()}
    for task in others:
        task.cancel()
    await asyncio.gather(*others, return_exceptions=True)
