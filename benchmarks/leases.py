"""What one more lease costs while 10,000 are held. A board write, timed in turn with it, stands for the commit."""

import asyncio
import statistics
from collections.abc import AsyncIterator

from benchmarks.measures import spread, timed_ms
from benchmarks.stack import new_run
from felix_agents import connect
from felix_broker.local.home import Home

HELD = 10_000
SHAPES = ("src/m{n}/file.py", "src/m{n}/**", "src/*_{n}.py", "*/m{n}/*.py")


async def measure(home: Home) -> AsyncIterator[str]:
    for number, shape in enumerate(SHAPES):
        async with (
            new_run(home, f"leases-{number}") as operator,
            connect((await operator.agent_add("holder", "worker"))["token"]) as holder,
            connect((await operator.agent_add("taker", "worker"))["token"]) as taker,
        ):
            for first in range(0, HELD, 10):
                await asyncio.gather(*(holder.lease_take([shape.format(n=n)]) for n in range(first, first + 10)))
            takes, commits = [], []
            for n in range(200):
                takes.append(await timed_ms(taker.lease_take([f"src/new{n}/file.py"])))
                commits.append(await timed_ms(taker.board_put(f"shared/{n}", "x")))
            beyond = statistics.median(takes) - statistics.median(commits)
            yield f"{HELD:,} held like {shape}: {spread(takes)}; {beyond:.2f} ms beyond the commit"
