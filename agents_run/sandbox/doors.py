"""A sandbox's ways out. Each is a listener in the sandbox's own network, whose connections this process serves."""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

from agents_run.sandbox.dialing import Streams, connect
from agents_run.worker.cancelling import cancel_all

Serve = Callable[[Streams], Awaitable[None]]

CONNECTIONS = 256
"""For one sandbox. More wait their turn, so that it cannot use up the runner's descriptors."""
_CHUNK_BYTES = 256 * 1024
_NO_ROOM_PAUSE_S = 0.1


@dataclass
class Door:
    serve: Serve
    host: str = "127.0.0.1"
    port: int = 0
    """Inside. If 0, a free one is filled in as the sandbox opens."""


def forward_to(host: str, port: int) -> Serve:
    async def serve(inner: Streams) -> None:
        await splice(inner, await connect(host, port))

    return serve


def same_port(port: int, host: str = "127.0.0.1") -> Door:
    """A server on this machine's loopback, at the same address inside."""
    return Door(forward_to(host, port), host, port)


async def splice(one: Streams, other: Streams) -> None:
    """Copies both ways until both have ended, or one breaks. It closes `other`."""

    async def copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        while True:
            data = await source.read(_CHUNK_BYTES)
            if sink.is_closing():
                raise ConnectionResetError  # uvloop would raise RuntimeError
            if not data:
                return sink.write_eof()
            sink.write(data)
            await sink.drain()

    try:
        async with asyncio.TaskGroup() as both:
            both.create_task(copy(one[0], other[1]))
            both.create_task(copy(other[0], one[1]))
    except* OSError:
        pass
    finally:
        other[1].close()


async def keep(listener: socket.socket, serve: Serve, room: asyncio.Semaphore) -> None:
    """Serves until it is cancelled, which also ends its connections."""

    async def one(connection: socket.socket) -> None:
        with suppress(OSError):
            streams = await asyncio.open_connection(sock=connection)
            try:
                await serve(streams)
                streams[1].close()
                await streams[1].wait_closed()
            finally:
                streams[1].transport.abort()

    listener.setblocking(False)
    serving: set[asyncio.Task[None]] = set()
    try:
        while True:
            try:
                connection, _ = await asyncio.get_running_loop().sock_accept(listener)
            except OSError:
                await asyncio.sleep(_NO_ROOM_PAUSE_S)
                continue
            try:
                await room.acquire()
            except asyncio.CancelledError:
                connection.close()
                raise
            serving.add(task := asyncio.create_task(one(connection)))
            task.add_done_callback(serving.discard)
            task.add_done_callback(lambda _: room.release())
    finally:
        await cancel_all(serving)
