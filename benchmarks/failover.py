"""How long work stands still after each fault, on three nodes with two brokers. It uses the fault tests' cluster."""

import statistics
import tempfile
from collections.abc import AsyncIterator, Collection
from pathlib import Path

from tests.cluster.cluster import Cluster
from tests.cluster.faults import FAULTS
from tests.cluster.load import loaded

NAMES = [fault.__name__.replace("_", "-") for fault in FAULTS]


async def measure(names: Collection[str], rounds: int) -> AsyncIterator[str]:
    with tempfile.TemporaryDirectory() as folder, Cluster(Path(folder)) as cluster:
        for name, fault in zip(NAMES, FAULTS, strict=True):
            if name not in names:
                continue
            waits_s = []
            for _ in range(rounds):
                await cluster.start()
                async with loaded(cluster) as load:
                    load.longest_wait_s = 0
                    await fault(cluster, load)
                    waits_s.append(load.longest_wait_s)
            yield f"{name}: {statistics.median(waits_s):.1f} s at p50, {max(waits_s):.1f} s at most"
