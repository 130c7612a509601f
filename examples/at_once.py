"""Runs several manifests at once, and prints what their models write as they write it.

python examples/at_once.py examples/review.yaml examples/research.yaml
"""

import asyncio
import sys

from felix_agents import SwarmResult, start_swarm


async def follow(manifest: str) -> SwarmResult:
    async with start_swarm(manifest) as swarm:
        async for event in swarm.events():
            if event.kind == "delta":
                print(f"{swarm.run} {event.task}: {event.text!r}", flush=True)
        return await swarm.result()


async def main() -> None:
    for result in await asyncio.gather(*map(follow, sys.argv[1:])):
        print(f"{result.run} spent {result.spent_tokens} tokens on: {result.output}")


if __name__ == "__main__":
    asyncio.run(main())
