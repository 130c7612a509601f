"""A throwaway stack with its default durability, and child processes to load it."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any

from benchmarks.noop_worker import TEXT
from felix_agents import Agent, connect, connect_admin
from felix_broker.local.home import Home

NOOP = {"title": "no-op", "body": TEXT}
_PATIENCE_S = 300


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
def serving(folder: str, **environment: str) -> Iterator[Home]:
    with child(
        "agents_tool", "serve", "--port", 0, "--nats-port", 0, "--json", FELIX_HOME=folder, **environment
    ) as serve:
        next_line(serve)
        yield Home(Path(folder))


@contextmanager
def fresh_stack(**environment: str) -> Iterator[Home]:
    with tempfile.TemporaryDirectory() as folder, serving(folder, **environment) as home:
        yield home


def broker_pid(home: Home) -> int:
    pid = home.serve_pid()
    assert pid is not None
    return pid


async def stop_broker(home: Home, how: signal.Signals) -> None:
    os.kill(broker_pid(home), how)
    while home.serve_pid() is not None:
        await asyncio.sleep(0.01)


@asynccontextmanager
async def open_run(home: Home, name: str) -> AsyncIterator[Agent]:
    """A run that exists, as its operator."""
    async with (
        connect_admin(home.admin_token("default")) as admin,
        connect(await admin.operator_token(name), join=False) as operator,
    ):
        yield operator


@asynccontextmanager
async def noop_worker(operator: Agent, name: str = "worker") -> AsyncIterator[None]:
    """A worker process that has finished its first task, so that its start is in no figure."""
    with child("benchmarks.noop_worker", FELIX_TOKEN=(await operator.agent_add(name, "worker"))["token"]):
        await finish_noops_s(operator, 1)
        yield


async def finish_noops_s(operator: Agent, tasks: int) -> float:
    """The time from posting this many tasks until the run's workers have finished them all."""
    started = time.perf_counter()
    await operator.task_post([NOOP] * tasks)
    await until_all_done(operator)
    return time.perf_counter() - started


async def until_all_done(operator: Agent) -> None:
    await operator.call("task_wait", wait_s=_PATIENCE_S)
    counts = (await operator.run_show())["tasks"]
    if counts["done"] != sum(counts.values()):
        raise RuntimeError(f"Not every task was done: {counts}")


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
            await finish_noops_s(operator, tasks)
