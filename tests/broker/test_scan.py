"""Reading a stream to its end, across the pulls that this takes."""

import asyncio
import secrets

import pytest
from nats.js import JetStreamContext, api

from felix_broker.store import streams


@pytest.mark.parametrize(("count", "size"), [(1_000, 1), (1_001, 1), (2_500, 1), (30, 300_000)])
async def test_a_scan_gives_every_message_however_slowly_its_questions_travel(link, monkeypatch, count, size):
    name = f"scan{secrets.token_hex(4)}"
    consumer_info = JetStreamContext.consumer_info

    async def late(*arguments):
        await asyncio.sleep(0.2)
        return await consumer_info(*arguments)

    monkeypatch.setattr(JetStreamContext, "consumer_info", late)
    try:
        await streams.ensure_stream(link, api.StreamConfig(name=name, subjects=[name], storage=api.StorageType.MEMORY))
        await streams.publish_batch(link, [(name, b"x" * size)] * count)

        assert [message.sequence async for message in streams.scan(link, name, name)] == [*range(1, count + 1)]
    finally:
        await streams.delete_stream(link, name)
