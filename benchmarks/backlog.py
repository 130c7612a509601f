"""A backlog of 100 changes on 10,000 files: runs of the check in the merge queue, time for each change, and disk."""

import asyncio
import json
import subprocess
import tempfile
import time
from collections.abc import AsyncIterator
from pathlib import Path

from benchmarks.measures import size_mb
from felix_agents import start_swarm
from felix_broker.local.home import Home

CHANGES, FILES, CODERS = 100, 10_000, 8
_SAMPLE_EVERY = 20


async def measure(home: Home) -> AsyncIterator[str]:
    yield await _run(home, f"{CODERS} coders and a 1 s check", CODERS, "sleep 1", chained=False)
    yield await _run(home, "Each after the last, with a check that does nothing", 1, "true", chained=True)


async def _run(home: Home, title: str, coders: int, check: str, *, chained: bool) -> str:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        checkout_mb = await asyncio.to_thread(_make_repository, folder / "project")
        tasks = [
            {"id": f"c{n}", "title": f"Add {n}", "after": [f"c{n - 1}"] * (chained and n > 0)} for n in range(CHANGES)
        ]
        (folder / "tasks.json").write_text(json.dumps(tasks))
        coder = {"command": ["sh", "-c", 'echo "$FELIX_CHANGE" > "$FELIX_CHANGE.txt"'], "count": coders}
        options = {"tasks": "tasks.json", "repository": "project", "check": [check]}
        manifest = {"version": 2, "pattern": "backlog", "options": options, "agents": {"coder": coder}}
        (folder / "backlog.yaml").write_text(json.dumps(manifest))
        started, runs, landed, disk_mb = time.perf_counter(), -1, 0, list[int]()
        async with start_swarm(folder / "backlog.yaml", token=home.admin_token("default")) as swarm:
            async for event in swarm.events():
                if event.kind == "task_done" and event.task:
                    runs += event.task.startswith("backlog/check-")
                    landed += "/" not in event.task
                    if "/" not in event.task and landed % _SAMPLE_EVERY == _SAMPLE_EVERY // 2:
                        disk_mb.append(await asyncio.to_thread(size_mb, folder / "project/.git/felix"))
            await swarm.result()
        took_s, left_mb = time.perf_counter() - started, size_mb(folder / "project/.git/felix")
    return (
        f"{title}: {landed} of {CHANGES} landed in {took_s:.1f} s, {took_s / CHANGES:.2f} s a change, with {runs} runs "
        f"of the check in the queue. A checkout is {checkout_mb} MB. Clones took {', '.join(map(str, disk_mb))} MB, "
        f"every {_SAMPLE_EVERY} changes, and {left_mb} MB at the end."
    )


def _make_repository(folder: Path) -> int:
    for number in range(FILES):
        (file := folder / f"package{number % 200}" / f"module{number}.py").parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"VALUE = {number}\n" * 100)
    checkout_mb = size_mb(folder)
    identity = [["config", "user.name", "Benchmark"], ["config", "user.email", "benchmark@example.invalid"]]
    for command in (["init"], *identity, ["add", "--all"], ["-c", "gc.auto=0", "commit", "-m", "Begin"], ["gc"]):
        subprocess.run(["git", *command], cwd=folder, check=True, capture_output=True)
    return checkout_mb
