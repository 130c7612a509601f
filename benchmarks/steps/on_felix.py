"""Runs `swarm.yaml` for each line that it reads, and prints each answer."""

import asyncio
import json
import sys
from pathlib import Path

from felix_agents import run_swarm


async def _main() -> None:
    while task := await asyncio.to_thread(sys.stdin.readline):
        print(json.dumps((await run_swarm(Path(__file__).with_name("swarm.yaml"), task)).output), flush=True)


asyncio.run(_main())
