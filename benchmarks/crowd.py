"""What 1,000 connected agents cost the broker while they wait, and whether any is lost while they work."""

import asyncio
import resource
import sys
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, ExitStack

import uvloop

from benchmarks.measures import core_meter
from benchmarks.noop_worker import TEXT
from benchmarks.stack import broker_pid, child, finish_noops_s, new_run, next_line, open_run
from felix_agents import Agent, connect
from felix_broker.local.home import Home

PROCESSES = 4
AGENTS_PER_PROCESS = 250
IDLE_S = 15
TASKS = 20_000

_RUN = "crowd"
_WAIT_S = 60


async def measure(home: Home) -> AsyncIterator[str]:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    async with new_run(home, _RUN) as operator:
        with ExitStack() as parts:
            crowds = [
                parts.enter_context(child("benchmarks.crowd", home.path, f"p{n}", AGENTS_PER_PROCESS))
                for n in range(PROCESSES)
            ]
            agents = sum([await asyncio.to_thread(next_line, crowd) for crowd in crowds])
            share = core_meter(broker_pid(home))
            await asyncio.sleep(IDLE_S)
            yield f"{agents:,} agents waiting for {IDLE_S} s: the broker used {share():.1%} of a core"
            seconds = await finish_noops_s(operator, TASKS)
            kinds = Counter([record["kind"] async for record in operator.log()])
        yield (
            f"{TASKS:,} tasks in {seconds:.1f} s ({TASKS / seconds:,.0f} tasks/s): {kinds['task_claimed']:,} claims, "
            f"{kinds['task_lapsed']} lapses, {kinds['agent_lost']} lost agents"
        )


async def _work(agent: Agent) -> None:
    while True:
        if claim := await agent.task_claim(wait_s=_WAIT_S):
            await agent.task_complete(claim, TEXT)


async def _crowd(home: Home, prefix: str, agents: int) -> None:
    async with open_run(home, _RUN) as operator:
        added = await asyncio.gather(*(operator.agent_add(f"{prefix}-{n}", "worker") for n in range(agents)))
    async with AsyncExitStack() as parts, asyncio.TaskGroup() as workers:
        for each in added:
            workers.create_task(_work(await parts.enter_async_context(connect(each["token"]))))
        print(len(added))


if __name__ == "__main__":
    uvloop.run(_crowd(Home(sys.argv[1]), sys.argv[2], int(sys.argv[3])))
