"""Throughput on a short log and on a long one, the broker's memory, and how soon it answers after being killed."""

import signal
import statistics
import time
from collections.abc import AsyncIterator

from benchmarks.measures import peak_memory_mb
from benchmarks.stack import broker_pid, fill, finish_noops_s, new_run, noop_worker, open_run, serving, stop_broker
from broker.local.home import Home

FEW_RECORDS = 10_000
MANY_RECORDS = 1_000_000
TASKS = 5_000
ROUNDS = 3


async def measure(home: Home) -> AsyncIterator[str]:
    short = []
    # A round lengthens its log, so each of the short ones has a run of its own.
    for number in range(ROUNDS):
        async with new_run(home, f"short-{number}") as operator:
            await fill(operator, FEW_RECORDS)
            async with noop_worker(operator):
                short.append(TASKS / await finish_noops_s(operator, TASKS))
    yield f"from {FEW_RECORDS:,} records: {_rates(short)}"

    async with new_run(home, "long") as operator:
        await fill(operator, MANY_RECORDS)
        async with noop_worker(operator):
            long = [TASKS / await finish_noops_s(operator, TASKS) for _ in range(ROUNDS)]
        before = await operator.run_show()
    kept = statistics.median(long) / statistics.median(short)
    yield f"from {MANY_RECORDS:,} records: {_rates(long)}, which is {kept:.0%} of that"
    yield f"the broker's peak memory: {peak_memory_mb(broker_pid(home)):.0f} MB"

    await stop_broker(home, signal.SIGKILL)
    started = time.perf_counter()
    with serving(str(home.path)):
        ready_s = time.perf_counter() - started
        async with open_run(home, "long") as operator:
            after = await operator.run_show()
            answered_s = time.perf_counter() - started
        assert after["tasks"] == before["tasks"], (before, after)
        yield (
            f"serve after SIGKILL: ready in {ready_s:.2f} s, first answer on {after['offset']:,} records in "
            f"{answered_s:.2f} s, peak memory {peak_memory_mb(broker_pid(home)):.0f} MB"
        )


def _rates(rates: list[float]) -> str:
    return f"{statistics.median(rates):,.0f} tasks/s (median of {'; '.join(f'{rate:,.0f}' for rate in rates)})"
