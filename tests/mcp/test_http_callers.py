"""The gateway's callers, with limits small enough to reach."""

import asyncio
import json

import pytest

from felix_broker.core.errors import Unavailable
from felix_mcp.calls import call
from felix_mcp.http_callers import HttpCallers
from felix_mcp.tools import TOOLS
from tests.support.run import eventually


@pytest.fixture
async def new_callers(stack):
    made = []

    def new(**limits):
        made.append(HttpCallers(stack.running.nats_url, **limits))
        return made[-1]

    yield new
    for callers in made:
        await callers.close()


async def answer(callers, token, tool, **arguments):
    reply = await call(TOOLS[tool], await callers.admit(token), arguments)
    return reply.text if reply.is_error else json.loads(reply.text)


async def test_a_silent_agent_is_kept_alive_then_lapses_and_is_told_what_it_lost(stack, new_run, new_callers):
    run, callers = await new_run(stack, ttl_s=1), new_callers(idle_s=2.5)
    token = await run.token("w1")
    await run.operator.task_post([{"id": "a", "title": "A"}])
    await answer(callers, token, "task_claim")
    await answer(callers, token, "lease_take", keys="a.py")
    held = await callers.admit(token)

    await run.record("agent_lost", agent="w1")
    assert held.lapsed_at is not None
    await (await run.agent("w2")).task_claim(task="a", wait_s=30)

    notices = (await answer(callers, token, "status"))["notices"]
    assert sorted(notice.partition(":")[0] for notice in notices) == ["claim_lost", "lease_lost"]
    assert (await answer(callers, token, "lease_take", keys="a.py"))["keys"] == ["a.py"]


async def test_a_process_may_have_the_agent_while_its_caller_has_lapsed(stack, new_run, new_callers):
    run, callers = await new_run(stack, ttl_s=1), new_callers(idle_s=2)
    token = await run.token("w1")
    await answer(callers, token, "status")
    await run.record("agent_lost", agent="w1")

    process = await run.connect(token)
    assert (await answer(callers, token, "status")).startswith("held: ")
    await process.close()
    assert (await answer(callers, token, "status"))["name"] == "w1"


async def test_callers_are_bounded_and_one_token_takes_one(run, new_callers):
    callers = new_callers(most=2)
    first, second, third = [await run.token(name) for name in ("w1", "w2", "w3")]

    assert len(set(await asyncio.gather(*map(callers.admit, [first, first, second, first + "=="])))) == 2
    with pytest.raises(Unavailable, match="already serves 2 agents"):
        await callers.admit(third)


async def test_a_lapsed_caller_makes_room(run, new_callers):
    callers = new_callers(most=1, idle_s=0.2)
    held = await callers.admit(await run.token("w1"))

    async def has_lapsed():
        return held.lapsed_at

    await eventually(has_lapsed, "the caller lapses")
    assert await callers.admit(await run.token("w2")) is not held
