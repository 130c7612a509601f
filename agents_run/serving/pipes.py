"""Messages between a runner or the gateway and a process that it has started: msgpack values, one after another."""

import asyncio
import os
import signal
from collections.abc import AsyncIterator
from typing import Any

import msgpack

from felix_broker.core import limits

Message = dict[str, Any]

pack = msgpack.packb


async def messages(reader: asyncio.StreamReader) -> AsyncIterator[Message]:
    """Until the other end is gone."""
    unpacker = msgpack.Unpacker(max_buffer_size=4 * limits.VERSION_BYTES)
    while data := await reader.read(limits.MIB):
        unpacker.feed(data)
        for message in unpacker:
            yield message


def private_pipes() -> tuple[int, int]:
    """In the runner's child, those from and to the runner. A manifest's Python may read stdin and print."""
    requests, replies = os.dup(0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return requests, replies


async def runners_end(requests: int) -> asyncio.StreamReader:
    """A service manager signals every process of the runner's, and it is for the runner to drain."""
    loop, reader = asyncio.get_running_loop(), asyncio.StreamReader()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        loop.add_signal_handler(number, lambda: None)
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), os.fdopen(requests, "rb", 0))
    return reader
