"""The work that every system is given, and how its producer times it."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable
from dataclasses import asdict, dataclass

AT_ONCE = 64
PREFETCH = 64
TEXT = "x" * 200
WARM_UP = 10
SINGLES = 100
LIMIT_S = 600
_COUNT_EVERY_S = 0.01


@dataclass
class Figures:
    tasks_per_s: float
    singles_ms: list[float]
    results_lag_ms: float | None = None

    def send(self) -> None:
        print(json.dumps(asdict(self)))


async def time_work(one: Callable[[], Awaitable[object]], many: Callable[[], Awaitable[object]], tasks: int) -> Figures:
    """`one` posts a task and returns its result. `many` posts `tasks` and returns when the last result is stored."""
    singles_ms = []
    for _ in range(WARM_UP + SINGLES):
        started = time.perf_counter()
        result = await one()
        singles_ms.append((time.perf_counter() - started) * 1000)
        assert result == TEXT, result
    started = time.perf_counter()
    await many()
    return Figures(tasks / (time.perf_counter() - started), singles_ms[WARM_UP:])


async def post_concurrently(post: Callable[[], Awaitable[object]], tasks: int) -> None:
    remaining = iter(range(tasks))

    async def lane() -> None:
        for _ in remaining:
            await post()

    await asyncio.gather(*(lane() for _ in range(AT_ONCE)))


async def until_stored(count: Callable[[], Awaitable[int]], tasks: int) -> None:
    """`count` also sees the results of the tasks that went one at a time."""
    while await count() < WARM_UP + SINGLES + tasks:
        await asyncio.sleep(_COUNT_EVERY_S)
