"""The proxy's process. Each call comes on a socket of its own: its ASGI scope first, and then its messages."""

import asyncio
import logging
import os
import signal
import socket
import sys
from contextlib import closing, suppress
from pathlib import Path

import uvloop
from starlette.types import ASGIApp, Message

from agents_run.serving import pipes
from felix_gateway.proxy.accounts import GatewayProxy
from felix_gateway.proxy.process import CALL, STOP

_CHUNKS_AHEAD = 4


async def _serve(app: ASGIApp, connection: socket.socket) -> None:
    reader, writer = await asyncio.open_unix_connection(sock=connection)
    arrivals = asyncio.Queue[Message](_CHUNKS_AHEAD)

    async def listen() -> None:
        with suppress(ConnectionError):
            async for message in pipes.messages(reader):
                await arrivals.put(message)
        while True:
            await arrivals.put({"type": "http.disconnect"})

    async def send(message: Message) -> None:
        with suppress(ConnectionError):
            if not writer.is_closing():
                writer.write(pipes.pack(message))
                await writer.drain()

    with closing(writer):
        listening = asyncio.create_task(listen())
        try:
            if (scope := await arrivals.get())["type"] == "http":
                await app(scope, arrivals.get, send)
            # Closing on a body that is still coming could cost the gateway the refusal of that body.
            while (await arrivals.get())["type"] != "http.disconnect":
                pass
        finally:
            listening.cancel()


async def _main(nats_url: str, prices_file: str) -> None:
    proxy, control = GatewayProxy(nats_url, Path(prices_file)), socket.socket(fileno=0)
    stop, calls = asyncio.Event(), set[asyncio.Task[None]]()

    def hear() -> None:
        word, descriptors = b"", list[int]()
        with suppress(ConnectionError):
            word, descriptors, _, _ = socket.recv_fds(control, 1, 1)
        if word not in (CALL, STOP):
            os._exit(1)  # The broker was killed, and its successor charges what was reserved.
        for each in descriptors:
            calls.add(call := asyncio.create_task(_serve(proxy, socket.socket(fileno=each))))
            call.add_done_callback(calls.discard)
        if word == STOP:
            stop.set()

    asyncio.get_running_loop().add_reader(control, hear)
    await stop.wait()
    await proxy.stop()
    await proxy.close()


if __name__ == "__main__":
    # A service manager signals every process of the broker's, and it is for the broker to stop its parts in order.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    logging.basicConfig(format="%(message)s")
    uvloop.run(_main(*sys.argv[1:]))
