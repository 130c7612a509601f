"""A worker process that does no work, so that all the time measured is the broker's and the client's."""

import sys

import uvloop

from benchmarks.peers.workload import AT_ONCE, TEXT
from felix_agents import Claim, Worker


async def handle(claim: Claim) -> str:
    return TEXT


if __name__ == "__main__":
    uvloop.run(Worker(None, handle, concurrency=AT_ONCE, prefetch=int(sys.argv[1]) if sys.argv[1:] else 0).run())
