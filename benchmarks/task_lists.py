"""How the time to post a task list grows with its items, in each format."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Callable

from benchmarks.stack import child, new_run
from felix_broker.local.home import Home

SIZES = (2_000, 20_000, 100_000)
BODY = "What to do, and how to tell that it is done."


def _markdown(count: int) -> str:
    return "".join(f"- [ ] Item {n}\n  {BODY}\n" for n in range(count))


def _spec_kit(count: int) -> str:
    """Two phases of parallel tasks, where a link for each pair would grow as the square."""
    return "".join(f"## Phase {n}\n" * (n in (0, count // 2)) + f"- [ ] T{n:05} [P] Item\n" for n in range(count))


def _beads(count: int) -> str:
    def bead(n: int) -> dict[str, object]:
        needs = [{"depends_on_id": f"bd-{n + 1}", "type": "blocks"}] * (n + 1 < count)
        return {"id": f"bd-{n}", "title": "Item", "description": BODY, "status": "open", "dependencies": needs}

    return "\n".join(json.dumps(bead(n)) for n in range(count))


def _task_master(count: int) -> str:
    tasks = [{"id": n, "title": "Item", "details": BODY, "dependencies": [n - 1] * bool(n)} for n in range(count)]
    return json.dumps({"master": {"tasks": tasks}}, indent=2)


def _github(count: int) -> str:
    return json.dumps([{"number": n, "title": "Item", "body": BODY, "state": "OPEN"} for n in range(count)])


def _csv(count: int) -> str:
    return "id,title,body,after\n" + "".join(f't{n},Item,"{BODY}",{f"t{n - 1}" * bool(n)}\n' for n in range(count))


FORMATS: dict[str, Callable[[int], str]] = {
    "markdown": _markdown,
    "spec-kit": _spec_kit,
    "beads": _beads,
    "taskmaster": _task_master,
    "github": _github,
    "csv": _csv,
}


async def measure(home: Home) -> AsyncIterator[str]:
    for name, write in FORMATS.items():
        times = []
        for count in SIZES:
            (file := home.path / "list").write_text(write(count))
            async with new_run(home, run := f"{name}-{count}") as operator:
                first_s, again_s = [await asyncio.to_thread(_post_s, home, run, str(file)) for _ in range(2)]
                assert sum((await operator.run_show())["tasks"].values()) == count
            times.append(f"{count:,} items in {first_s:.2f} s, and again in {again_s:.2f} s")
        yield f"{name}: {'; '.join(times)}"


def _post_s(home: Home, run: str, file: str) -> float:
    started = time.perf_counter()
    with child("agents_tool", "task", "post", run, "--file", file, FELIX_HOME=str(home.path)) as command:
        command.communicate()
    assert command.returncode == 0
    return time.perf_counter() - started
