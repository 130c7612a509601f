"""What 600 runs cost the broker while each has an agent that waits for work."""

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack

import uvloop

from agents_run.worker.open_files import raise_limit
from benchmarks.measures import core_meter
from benchmarks.stack import broker_pid, child, new_run, next_line, open_run
from felix_agents import Agent, connect
from felix_broker.local.home import Home

RUNS = 600
IDLE_S = 60


async def measure(home: Home) -> AsyncIterator[str]:
    raise_limit()
    with child("benchmarks.idle", home.path) as agents:
        await asyncio.to_thread(next_line, agents)
        await asyncio.sleep(10)
        share = core_meter(broker_pid(home))
        await asyncio.sleep(IDLE_S)
        used = share()
        lost = 0
        for number in range(RUNS):
            async with open_run(home, f"idle-{number}") as operator:
                lost += sum([record["kind"] == "agent_lost" async for record in operator.log()])
    yield f"{RUNS} runs, each with an agent waiting: the broker used {used:.1%} of a core, {lost} were lost"


async def _wait(agent: Agent) -> None:
    while True:
        await agent.task_claim(wait_s=60)


async def _agents(home: Home) -> None:
    async with AsyncExitStack() as parts, asyncio.TaskGroup() as waiting:
        for number in range(RUNS):
            async with new_run(home, f"idle-{number}") as operator:
                token = (await operator.agent_add("w", "worker"))["token"]
            waiting.create_task(_wait(await parts.enter_async_context(connect(token))))
        print(RUNS)


if __name__ == "__main__":
    uvloop.run(_agents(Home(sys.argv[1])))
