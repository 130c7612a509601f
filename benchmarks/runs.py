"""How long `agents-tool run list` and start-up take with 500 runs in one home."""

import asyncio
import signal
import statistics
import time
from collections.abc import AsyncIterator

from benchmarks.stack import NOOP, child, new_run, open_run, serving, stop_broker
from felix_broker.local.home import Home

RUNS = 500
TASKS_PER_RUN = 10
ROUNDS = 3


async def measure(home: Home) -> AsyncIterator[str]:
    for number in range(RUNS):
        async with new_run(home, _name(number)) as operator:
            await operator.task_post([NOOP] * TASKS_PER_RUN)
    yield f"run list with {RUNS} runs: {await _listings(home)}"

    await stop_broker(home, signal.SIGTERM)
    started = time.perf_counter()
    with serving(str(home.path)):
        ready_s = time.perf_counter() - started
        async with open_run(home, _name(RUNS - 1)) as operator:
            await operator.run_show()
            yield f"start-up: ready in {ready_s:.2f} s, first answer on a run in {time.perf_counter() - started:.2f} s"
        yield f"run list after that start: {await _listings(home)}"


def _name(number: int) -> str:
    return f"run-{number:04}"


async def _listings(home: Home) -> str:
    samples_s = [await asyncio.to_thread(_list_s, home) for _ in range(ROUNDS)]
    return f"{statistics.median(samples_s):.2f} s (median of {', '.join(f'{each:.2f}' for each in samples_s)})"


def _list_s(home: Home) -> float:
    started = time.perf_counter()
    with child("agents_tool", "run", "list", FELIX_HOME=str(home.path)) as command:
        table, _ = command.communicate()
    seconds = time.perf_counter() - started
    assert all(_name(number) in table for number in range(RUNS)), table
    return seconds
