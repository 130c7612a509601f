"""The adapter around nats-py."""

import asyncio

from broker.wire.link import Link


async def test_a_request_ends_with_its_cancellation_whichever_turn_that_comes_in(stack):
    link = Link(stack.running.nats_url, stack.home.keys().broker_token())
    await link.open(10)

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
    await link.close()
