"""Backlogs, a service under load and a schedule at once, with random SIGKILLs: what is lost, and what grows."""

import asyncio
import os
import random
import tempfile
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path

import click
import httpx2
import psutil

from benchmarks.measures import size_mb
from benchmarks.soak.loads import CALLERS, SERVICE, Loads
from benchmarks.soak.programs import Program
from benchmarks.stack import child, next_line
from felix_agents import connect_admin
from felix_broker.local.background import ensure_down
from felix_broker.local.home import Home

_SAMPLES = 15
_BETWEEN_KILLS_S = (15, 45)


async def measure(minutes: float, seed: int) -> AsyncIterator[str]:
    """The broker and nats-server are killed only in the first third, so that the rest shows whether they level off."""
    async with AsyncExitStack() as parts:
        folder = Path(parts.enter_context(tempfile.TemporaryDirectory()))
        port = next_line(parts.enter_context(child("benchmarks.services.model")))
        home = Home(folder / "home")
        env = os.environ | {"OPENAI_BASE_URL": f"http://127.0.0.1:{port}/v1", "OPENAI_API_KEY": "scripted"}
        env["FELIX_HOME"] = str(home.path)
        (folder / "soak.yaml").write_text(SERVICE)

        def keep(name: str, *command: object) -> Program:
            program = Program(folder, env, name, *command)
            parts.push_async_callback(_stop, asyncio.create_task(program.keep_running()))
            return program

        # A runner too starts the broker again when it finds it gone, so whose child it is cannot be known.
        parts.callback(ensure_down, home)
        starter = Program(folder, env, "up", "agents_tool", "up", "--port", 0, "--nats-port", 0)
        parts.push_async_callback(_stop, asyncio.create_task(_keep_up(home, starter)))
        while (running := home.running()) is None:
            await asyncio.sleep(0.1)
        token = env["FELIX_TOKEN"] = home.admin_token("default")
        await Program(folder, env, "deploy", "agents_run", "deploy", "soak.yaml").run()
        spared, runner = keep("spared", "agents_run", "serve"), keep("runner", "agents_run", "serve")
        http = httpx2.AsyncClient(base_url=running.http_url, headers={"Authorization": f"Bearer {token}"}, timeout=300)
        loads = Loads(await parts.enter_async_context(connect_admin(token)), await parts.enter_async_context(http))
        others = {"runner": runner.kill, "backlog": lambda: loads.night and loads.night.kill()}
        servers = {name: partial(_kill_server, home, name) for name in ("broker", "nats-server")}
        started = time.monotonic()

        async def kill() -> None:
            dice = random.Random(seed)
            while True:
                await asyncio.sleep(dice.uniform(*_BETWEEN_KILLS_S))
                victims = others | (servers if time.monotonic() - started < minutes * 20 else {})
                victims[name := dice.choice(list(victims))]()
                loads.counts[f"kills of the {name}"] += 1

        killing = asyncio.create_task(kill())
        work = [*(loads.call() for _ in range(CALLERS)), loads.land_backlogs(folder, env)]
        working, checking = asyncio.gather(*work), asyncio.create_task(loads.check_threads())
        for each in (killing, working, checking):
            parts.push_async_callback(_stop, each)
        for _ in range(_SAMPLES):
            pause_s = minutes * 60 / _SAMPLES
            for failed in (await asyncio.wait([working, checking], timeout=pause_s, return_when="FIRST_COMPLETED"))[0]:
                failed.result()
            sizes = {name: _server(home, name) for name in servers} | {"a runner": spared.tree()}
            footprints = "; ".join(f"{name} {_footprint(processes)}" for name, processes in sizes.items())
            ledgers_mb = sum(map(size_mb, home.path.glob("store/jetstream/*/streams/felix_log_ledger_*")))
            disk = f"home {size_mb(home.path)} MB, with {ledgers_mb} of ledgers"
            yield f"minute {(time.monotonic() - started) / 60:.0f}: {footprints}; {disk}"
        await _stop(killing)
        loads.is_ending = True
        await asyncio.gather(working, checking)
        yield ", ".join(f"{count:,} {name}" for name, count in sorted(loads.counts.items()))
        logs = [file.read_text() for file in (*folder.glob("*.log"), *home.path.glob("logs/serve.log*"))]
        loads.problems += [text[text.index("Traceback") :][:3_000] for text in logs if "Traceback" in text]
    if loads.problems:
        raise click.ClickException("\n".join(loads.problems))
    yield "Every acknowledged turn and change is there once, and every run verifies."


async def _stop(task: asyncio.Future) -> None:
    task.cancel()
    await asyncio.wait([task])


async def _keep_up(home: Home, starter: Program) -> None:
    while True:
        if home.serve_pid() is None:
            await starter.run()
        await asyncio.sleep(1)


def _server(home: Home, name: str) -> list[psutil.Process]:
    """Nothing while it is down."""
    with suppress(psutil.Error):
        if (running := home.running()) and (pid := running.broker_pid if name == "broker" else running.nats_pid):
            return [psutil.Process(pid)]
    return []


def _kill_server(home: Home, name: str) -> None:
    for process in _server(home, name):
        with suppress(psutil.Error):
            process.kill()


def _footprint(processes: list[psutil.Process]) -> str:
    def total(read: Callable[[psutil.Process], int]) -> int:
        with suppress(psutil.Error):
            return sum(map(read, processes))
        return 0

    return f"{total(lambda each: each.memory_info().rss) >> 20} MB, {total(psutil.Process.num_fds)} files"
