"""Timing, and what a process costs."""

import statistics
import subprocess
import time
from collections.abc import Awaitable, Callable
from pathlib import Path


async def timed_ms(call: Awaitable[object]) -> float:
    started = time.perf_counter()
    await call
    return (time.perf_counter() - started) * 1000


def spread(samples_ms: list[float]) -> str:
    p95 = statistics.quantiles(samples_ms, n=20, method="inclusive")[-1]
    return f"p50 {statistics.median(samples_ms):.2f} ms, p95 {p95:.2f} ms, most {max(samples_ms):.1f} ms"


def peak_memory_mb(pid: int) -> float:
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) / 1024


def size_mb(folder: Path) -> int:
    return int(subprocess.run(["du", "-sk", folder], capture_output=True, text=True).stdout.split()[0]) // 1024


def processor_s(pid: int) -> float:
    """Of all its threads. Linux numbers each process's clock thus, and /proc counts only in steps of 10 ms."""
    return time.clock_gettime(~pid << 3 | 2)


def core_meter(pid: int) -> Callable[[], float]:
    """Returns a function that gives the share of one core that the process has used since this call."""
    started, used_s = time.perf_counter(), processor_s(pid)
    return lambda: (processor_s(pid) - used_s) / (time.perf_counter() - started)
