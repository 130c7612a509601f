"""A throwaway stack with its default durability, and child processes to load it."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any

from benchmarks.noop_worker import TEXT
from broker.local.home import Home
from felix_agents import Agent, connect, connect_admin


@contextmanager
def child(module: str, *arguments: object, **environment: str) -> Iterator[subprocess.Popen[str]]:
    """Runs `python -m module` for the length of the block."""
    command = [sys.executable, "-u", "-m", module, *map(str, arguments)]
    with subprocess.Popen(command, env=os.environ | environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()


def next_line(process: subprocess.Popen[str]) -> Any:
    assert process.stdout is not None
    return json.loads(process.stdout.readline())


@contextmanager
def fresh_stack(**environment: str) -> Iterator[Home]:
    with (
        tempfile.TemporaryDirectory() as folder,
        child(
            "agents_tool", "serve", "--port", 0, "--nats-port", 0, "--json", FELIX_HOME=folder, **environment
        ) as serve,
    ):
        next_line(serve)
        yield Home(Path(folder))


@asynccontextmanager
async def new_run(home: Home, name: str, **settings: Any) -> AsyncIterator[Agent]:
    """A run with its rate limit lifted, as its operator."""
    async with connect_admin(home.admin_token("default")) as admin:
        await admin.run_create(name, **{"rate": 0, **settings})
        async with connect(await admin.operator_token(name), join=False) as operator:
            yield operator


async def fill(operator: Agent, records: int) -> None:
    """Has a worker process finish no-op tasks until the log has about this many records."""
    token = (await operator.agent_add(f"filler-{records}", "worker"))["token"]
    with child("benchmarks.noop_worker", FELIX_TOKEN=token):
        while (tasks := min((records - (await operator.run_show())["offset"]) // 3, 20_000)) > 0:
            await operator.task_post([{"title": "no-op", "body": TEXT}] * tasks)
            await operator.call("task_wait", wait_s=3_600)
