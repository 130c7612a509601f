"""A service beside Agno's server: first token, new threads a second and open streams; then with many threads stored."""

import asyncio
import os
import signal
import statistics
import subprocess
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from agents_run.worker.open_files import raise_limit
from benchmarks.measures import peak_memory_mb, spread, timed_ms
from benchmarks.peers.programs import python_with
from benchmarks.services.callers import Target, agno_at, new_thread, openai_at, streams_at_once, threads_a_second
from benchmarks.services.model import FIRST, LAST
from benchmarks.stack import child, next_line, serving, stop_broker
from felix_agents import connect_admin
from felix_broker.local.home import Home, Running

_MANIFEST = """
version: 2
budget: 0.10
service: {daily_budget: 1000}
prices: {"openai:scripted": {input: 1, output: 1}}
agents:
  a: {model: "openai:scripted", api: chat}
"""
_FILLER = """
version: 2
budget: 0.10
agents:
  a: {function: "filler.py:work"}
"""
"""A function's turn takes half the time of a model's. Its long answer makes its thread as large."""
_HERE = Path(__file__).parent
_FIRST_TOKENS = 200
_ROUND = 400
_ROUNDS = 3
_STREAMS = 500
_HOLD_S = 15
_FILL_STEP = 10_000


async def measure(stored: int) -> AsyncIterator[str]:
    raise_limit()
    python = python_with(_HERE / "requirements.txt")
    with tempfile.TemporaryDirectory() as folder, ExitStack() as parts:
        model_port = next_line(parts.enter_context(child("benchmarks.services.model")))
        env = {"OPENAI_BASE_URL": f"http://127.0.0.1:{model_port}/v1", "OPENAI_API_KEY": "scripted"}
        home, felix, filler = await _service(Path(folder, "full"), env, parts)
        direct = openai_at(model_port, "scripted")
        with _agno(python, folder, env) as agno:
            targets = {"felix-agents": felix, "Agno": agno}
            async for line in _side_by_side(direct, targets):
                yield line
            for name, target in targets.items():
                yield f"{name}: streams: {await streams_at_once(target, _STREAMS, model_port, _HOLD_S)}"
        if not stored:
            return

        for done in range(0, stored, _FILL_STEP):
            rate = await threads_a_second(filler, count := min(_FILL_STEP, stored - done))
            yield f"{done + count:,} more threads stored, at {rate:.1f} a second; {_footprint(home)}"
        _, fresh, _ = await _service(Path(folder, "fresh"), env, parts)
        async for line in _side_by_side(direct, {"that home": felix, "a new home": fresh}):
            yield line
        yield _footprint(home)
        for how in (signal.SIGTERM, signal.SIGKILL):
            restart_s = await _restart_s(home, how, felix, parts)
            yield f"from starting `serve` after {how.name} to a turn's end: {restart_s:.1f} s; {_footprint(home)}"
        yield f"deleting a thread: {spread(await _deletions_ms(home))}"


async def _service(folder: Path, env: dict[str, str], parts: ExitStack) -> tuple[Home, Target, Target]:
    """A stack with a runner, and how to call its model and its filler."""
    folder.mkdir()
    home = parts.enter_context(serving(f"{folder}/home"))
    (folder / "filler.py").write_text(f"def work(claim):\n    return '{FIRST}' + ' word' * 200 + ' {LAST}'\n")
    files = {folder / "bench.yaml": _MANIFEST, folder / "filler.yaml": _FILLER}
    for file, text in files.items():
        file.write_text(text)
    runner = parts.enter_context(child("agents_run", "serve", *files, "--json", FELIX_HOME=str(home.path), **env))
    port = urlsplit(next_line(runner)["http_url"]).port or 0
    async with connect_admin(home.admin_token("default")) as admin:
        key = (await admin.key_create("bench", daily_microusd=10**9))["key"]
    return home, openai_at(port, key), openai_at(port, key, "filler")


async def _side_by_side(direct: Target, targets: dict[str, Target]) -> AsyncIterator[str]:
    for name, added in zip(targets, await _added_ms(direct, *targets.values()), strict=True):
        yield f"{name}: added to a new thread's first token: {spread(added)}"
    rounds = [[await threads_a_second(target, _ROUND) for target in targets.values()] for _ in range(_ROUNDS)]
    for name, rates in zip(targets, zip(*rounds, strict=True), strict=True):
        yield f"{name}: new threads a second: {statistics.median(rates):.1f} ({min(rates):.1f} to {max(rates):.1f})"


@contextmanager
def _agno(python: Path, folder: str, env: dict[str, str]) -> Iterator[Target]:
    command = [python, "-P", _HERE / "on_agno.py", f"{folder}/agno.db"]
    with subprocess.Popen(command, env=os.environ | env, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout is not None
            yield agno_at(int(next(line for line in process.stdout if line.startswith("port ")).split()[1]))
        finally:
            process.kill()


async def _added_ms(direct: Target, *targets: Target) -> list[list[float]]:
    """Against calls to the model itself, made in turn with them."""
    added: list[list[float]] = [[] for _ in targets]
    for _ in range(_FIRST_TOKENS + 1):
        for samples, target in zip(added, targets, strict=True):
            samples.append(await new_thread(target) - await new_thread(direct))
            # What a turn leaves to be done is not the next one's.
            await asyncio.sleep(0.03)
    return [samples[1:] for samples in added]


def _running(home: Home) -> Running:
    running = home.running()
    assert running is not None
    return running


def _footprint(home: Home) -> str:
    broker, nats = peak_memory_mb(_running(home).broker_pid), peak_memory_mb(_running(home).nats_pid)
    disk = sum(file.stat().st_size for file in home.path.rglob("*") if file.is_file()) / 2**20
    return f"peak memory: broker {broker:.0f} MB, nats-server {nats:.0f} MB; on disk {disk:.0f} MB"


async def _restart_s(home: Home, how: signal.Signals, felix: Target, parts: ExitStack) -> float:
    if how == signal.SIGKILL:
        os.kill(_running(home).broker_pid, signal.SIGSTOP)
        os.kill(_running(home).nats_pid, how)
    await stop_broker(home, how)
    started = time.perf_counter()
    parts.enter_context(serving(str(home.path)))
    await new_thread(felix)
    return time.perf_counter() - started


async def _deletions_ms(home: Home) -> list[float]:
    async with connect_admin(home.admin_token("default")) as admin:
        oldest = await admin.thread_list("bench", 100, limit=50)
        return [await timed_ms(admin.thread_delete(each["run"])) for each in oldest]
