"""The cost per task of a deep queue, a long chain and a wide fan-in, each against a small one."""

import asyncio
import statistics
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from benchmarks.measures import timed_ms
from benchmarks.noop_worker import AT_ONCE, TEXT
from benchmarks.stack import NOOP, new_run
from felix_agents import Agent, connect
from felix_broker.local.home import Home

FEW_QUEUED = 2_000
MANY_QUEUED = 200_000
FEW_DEPENDENCIES = 200
MANY_DEPENDENCIES = 10_000
ROUNDS = 3
SLICES = 20

Specs = list[dict[str, Any]]


async def measure(home: Home) -> AsyncIterator[str]:
    few_ms, many_ms = await _queued_ms(home, FEW_QUEUED), await _queued_ms(home, MANY_QUEUED)
    yield _compare("queue", FEW_QUEUED, few_ms, MANY_QUEUED, many_ms)
    for name, shape in (("chain", _chain), ("fan-in", _fan_in)):
        tasks, small = shape(MANY_DEPENDENCIES), []
        async with _pair(home, name) as (operator, worker):
            many_ms = await timed_ms(operator.task_post(tasks))
            # In turn, since a machine's speed drifts.
            for n in range(SLICES):
                small.append(await _graph_ms(home, f"{name}-{n}", shape(FEW_DEPENDENCIES)))
                many_ms += await timed_ms(_finish(worker, len(tasks[n::SLICES])))
        yield _compare(name, FEW_DEPENDENCIES, statistics.mean(small), MANY_DEPENDENCIES, many_ms / len(tasks))


def _compare(name: str, few: int, few_ms: float, many: int, many_ms: float) -> str:
    return f"a {name} of {many:,}: {many_ms:.3f} ms a task; of {few:,}: {few_ms:.3f} ms; {many_ms / few_ms:.2f} times"


def _chain(dependencies: int) -> Specs:
    return [{**NOOP, "id": f"n{n}", "after": [f"n{n - 1}"] if n else []} for n in range(dependencies + 1)]


def _fan_in(dependencies: int) -> Specs:
    ids = [f"n{n}" for n in range(dependencies)]
    return [*({**NOOP, "id": each} for each in ids), {**NOOP, "after": ids}]


async def _queued_ms(home: Home, depth: int) -> float:
    """Every round starts with the queue this deep, and finishes the same number of tasks whatever the depth."""
    async with _pair(home, f"queue-{depth}") as (operator, worker):
        samples_ms = []
        for missing in (depth, *[FEW_QUEUED] * (ROUNDS - 1)):
            await operator.task_post([NOOP] * missing)
            samples_ms.append(await timed_ms(_finish(worker, FEW_QUEUED)))
    return statistics.median(samples_ms) / FEW_QUEUED


async def _graph_ms(home: Home, run: str, tasks: Specs) -> float:
    """Posting is timed too, since that is where dependencies are checked and put in order."""
    async with _pair(home, run) as (operator, worker):
        return (await timed_ms(operator.task_post(tasks)) + await timed_ms(_finish(worker, len(tasks)))) / len(tasks)


@asynccontextmanager
async def _pair(home: Home, run: str) -> AsyncIterator[tuple[Agent, Agent]]:
    async with (
        new_run(home, run) as operator,
        connect((await operator.agent_add("worker", "worker"))["token"]) as worker,
    ):
        yield operator, worker


async def _finish(worker: Agent, tasks: int) -> None:
    while tasks:
        claims = await worker.task_claim_many(min(tasks, AT_ONCE), wait_s=10)
        assert claims, f"{tasks:,} tasks never became ready"
        await asyncio.gather(*(worker.task_complete(claim, TEXT) for claim in claims))
        tasks -= len(claims)
