"""The gateway's seats, with limits small enough to reach."""

import asyncio
import json

import pytest

from broker.core.errors import Unavailable
from felix_mcp.calls import call
from felix_mcp.held_seats import HeldSeats
from felix_mcp.tools import TOOLS
from tests.support.run import eventually


@pytest.fixture
async def new_seats(stack):
    made = []

    def new(**limits):
        made.append(HeldSeats(lambda token: stack.home.keys().verify(token).kind, stack.running.nats_url, **limits))
        return made[-1]

    yield new
    for seats in made:
        await seats.close()


async def answer(seats, token, tool, **arguments):
    reply = await call(TOOLS[tool], await seats.admit(token), arguments)
    return reply.text if reply.is_error else json.loads(reply.text)


async def test_a_silent_agent_is_kept_alive_then_lapses_and_is_told_what_it_lost(stack, new_run, new_seats):
    run, seats = await new_run(stack, ttl_s=1), new_seats(idle_s=2.5)
    token = await run.token("w1")
    await run.operator.task_post([{"id": "a", "title": "A"}])
    await answer(seats, token, "task_claim")
    await answer(seats, token, "lease_take", keys="a.py")
    held = await seats.admit(token)

    await run.record("agent_lost", agent="w1")
    assert held.lapsed_at is not None
    await (await run.agent("w2")).task_claim(task="a", wait_s=30)

    notices = (await answer(seats, token, "status"))["notices"]
    assert sorted(notice.partition(":")[0] for notice in notices) == ["claim_lost", "lease_lost"]
    assert (await answer(seats, token, "lease_take", keys="a.py"))["keys"] == ["a.py"]


async def test_a_process_may_have_the_agent_while_its_seat_has_lapsed(stack, new_run, new_seats):
    run, seats = await new_run(stack, ttl_s=1), new_seats(idle_s=2)
    token = await run.token("w1")
    await answer(seats, token, "status")
    await run.record("agent_lost", agent="w1")

    process = await run.connect(token)
    assert (await answer(seats, token, "status")).startswith("held: ")
    await process.close()
    assert (await answer(seats, token, "status"))["name"] == "w1"


async def test_seats_are_bounded_and_one_token_takes_one(run, new_seats):
    seats = new_seats(most=2)
    first, second, third = [await run.token(name) for name in ("w1", "w2", "w3")]

    assert len(set(await asyncio.gather(*map(seats.admit, [first, first, second, first + "=="])))) == 2
    with pytest.raises(Unavailable, match="already serves 2 agents"):
        await seats.admit(third)


async def test_a_lapsed_seat_makes_room(run, new_seats):
    seats = new_seats(most=1, idle_s=0.2)
    held = await seats.admit(await run.token("w1"))

    async def has_lapsed():
        return held.lapsed_at

    await eventually(has_lapsed, "the seat lapses")
    assert await seats.admit(await run.token("w2")) is not held
