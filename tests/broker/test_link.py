"""The adapter around nats-py."""

import asyncio

import uvloop

from felix_broker.wire.link import Link


async def test_a_request_ends_with_its_cancellation_whichever_turn_that_comes_in(link):
    async def ask_for_ever():
        while True:
            await link.jetstream.account_info()

    for turns in range(300):
        asking = asyncio.create_task(ask_for_ever())
        for _ in range(turns):
            await asyncio.sleep(0)
        asking.cancel()
        await asyncio.wait([asking], timeout=5)
        assert asking.cancelled(), f"a cancellation after {turns} turns was lost"


def test_a_link_comes_back_when_its_socket_breaks_with_bytes_unsent(stack):
    async def break_and_ask():
        link, changes = Link(stack.running.nats_url, stack.home.keys().broker_token()), asyncio.Queue()
        await link.open(30)
        link.on_change.append(lambda: changes.put_nowait(link.connected))
        try:
            broken = link.client
            broken._transport._io_writer.transport.abort()
            broken._pending, broken._pending_data_size = [b"PING\r\n"], 6
            async with asyncio.timeout(30):
                assert [await changes.get(), await changes.get()] == [False, True]
            assert link.client is not broken
            assert (await link.jetstream.account_info()).streams > 0
        finally:
            await link.close()

    # Where asyncio ignores a write to a closed socket, the loop that the product runs on raises.
    uvloop.run(break_and_ask())
