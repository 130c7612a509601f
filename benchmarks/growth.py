"""Throughput on a short log and on a long one, the broker's memory, and how soon it answers after being killed."""

import signal
import statistics
import time
from collections.abc import AsyncIterator
from contextlib import ExitStack

from benchmarks.measures import peak_memory_mb
from benchmarks.stack import (
    broker_pid,
    fill,
    finish_noops_s,
    fresh_stack,
    new_run,
    noop_worker,
    open_run,
    serving,
    stop_broker,
)
from felix_broker.local.home import Home

FEW_RECORDS = 10_000
MANY_RECORDS = 1_000_000
TASKS = 5_000
ROUNDS = 5
RESTARTS = 3


async def measure(home: Home) -> AsyncIterator[str]:
    short, long = [], []
    async with new_run(home, "long") as operator:
        await fill(operator, MANY_RECORDS)
        # In turn, since a machine's speed drifts, and on another broker, which a large state must not slow.
        with fresh_stack() as other:
            async with noop_worker(operator):
                for number in range(ROUNDS):
                    short.append(await _short_rate(other, f"short-{number}"))
                    long.append(TASKS / await finish_noops_s(operator, TASKS))
        before = await operator.run_show()
    kept = statistics.median(long) / statistics.median(short)
    yield f"from {FEW_RECORDS:,} records: {_rates(short)}"
    yield f"from {MANY_RECORDS:,} records: {_rates(long)}, which is {kept:.0%} of that"
    yield f"the broker's peak memory: {peak_memory_mb(broker_pid(home)):.0f} MB"

    with ExitStack() as brokers:
        for _ in range(RESTARTS):
            await stop_broker(home, signal.SIGKILL)
            started = time.perf_counter()
            brokers.enter_context(serving(str(home.path)))
            ready_s = time.perf_counter() - started
            async with open_run(home, "long") as operator:
                after = await operator.run_show()
                answered_s = time.perf_counter() - started
            assert after["tasks"] == before["tasks"], (before, after)
            yield (
                f"serve after SIGKILL: ready in {ready_s:.2f} s, first answer on {after['offset']:,} records in "
                f"{answered_s:.2f} s, peak memory {peak_memory_mb(broker_pid(home)):.0f} MB"
            )


async def _short_rate(home: Home, run: str) -> float:
    """A round lengthens its log, so each has a run of its own."""
    async with new_run(home, run) as operator:
        await fill(operator, FEW_RECORDS)
        async with noop_worker(operator):
            return TASKS / await finish_noops_s(operator, TASKS)


def _rates(rates: list[float]) -> str:
    return f"{statistics.median(rates):,.0f} tasks/s (median of {'; '.join(f'{rate:,.0f}' for rate in rates)})"
