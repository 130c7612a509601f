"""How long a host waits from spawning felix-mcp to its first list of tools. The aim is 2.5 s at most."""

import asyncio
import json
import os
import subprocess
import sys
import time
from collections.abc import AsyncIterator

from benchmarks.measures import spread
from benchmarks.stack import new_run, next_line
from felix_broker.local.home import Home

ROUNDS = 10
AIM_MS = 2_500

_GREETING = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "benchmark", "version": "1"}}


async def measure(home: Home) -> AsyncIterator[str]:
    async with new_run(home, "mcp-start") as operator:
        tokens = [(await operator.agent_add(f"w{n}", "worker"))["token"] for n in range(ROUNDS)]
        samples = [await asyncio.to_thread(_first_list_ms, token) for token in tokens]
    late = sum(sample > AIM_MS for sample in samples)
    yield f"spawn to first tools/list: {spread(samples)}; {late} of {ROUNDS} over {AIM_MS:,} ms"


def _first_list_ms(token: str) -> float:
    started = time.perf_counter()
    command, env = [sys.executable, "-m", "felix_mcp"], os.environ | {"FELIX_TOKEN": token}
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def send(**message: object) -> None:
            print(json.dumps({"jsonrpc": "2.0", **message}), file=process.stdin, flush=True)

        send(id=1, method="initialize", params=_GREETING)
        next_line(process)
        send(method="notifications/initialized")
        send(id=2, method="tools/list")
        names = [tool["name"] for tool in next_line(process)["result"]["tools"]]
        took_ms = (time.perf_counter() - started) * 1000
    if "task_post" in names:
        raise RuntimeError("The list is not a worker's, so felix-mcp did not reach the broker.")
    return took_ms
