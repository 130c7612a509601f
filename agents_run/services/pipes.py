"""Messages between a runner and the process of one of its versions: msgpack values, one after another."""

import asyncio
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
