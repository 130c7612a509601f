"""What the soak asks of the stack, and how it checks that nothing which was acknowledged is lost."""

import asyncio
import json
import secrets
import shutil
import subprocess
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import httpx2

from benchmarks.services.model import LAST
from benchmarks.soak.programs import Program
from felix_agents import Admin, Unavailable

SERVICE = """
version: 2
budget: 0.10
service: {daily_budget: 1000, retention: 4m}
prices: {"openai:scripted": {input: 1, output: 1}}
agents:
  a: {model: "openai:scripted", api: chat}
schedules:
  - {name: tick, cron: "*/5 * * * * *", input: Tick., overlap: allow}
"""
CALLERS = 4
_TURNS_PER_THREAD = 3
_PAUSE_S = 0.6
_CHANGES = 30
_AT_REST_S = 75

T = TypeVar("T")


async def patiently(call: Callable[[], Awaitable[T]]) -> T:
    while True:
        with suppress(Unavailable):
            return await call()
        await asyncio.sleep(1)


class Loads:
    def __init__(self, admin: Admin, http: httpx2.AsyncClient) -> None:
        """`http` has the gateway's address and an admin's token."""
        self.counts, self.problems = Counter[str](), list[str]()
        self.is_ending = False
        self.night: Program | None = None
        self._admin, self._http = admin, http
        self._acknowledged: dict[str, dict[int, str | None]] = {}
        """By run, each turn's answer as its caller got it, until the thread has been checked."""
        self._checked: set[str] = set()

    async def call(self) -> None:
        """A caller that is cut off asks again under the same idempotency key."""
        while not self.is_ending:
            thread = secrets.token_hex(8)
            for number in range(1, _TURNS_PER_THREAD + 1):
                turn = await self._turn({"input": f"Turn {number}.", "thread": thread}, f"{number}")
                self._acknowledged.setdefault(turn["run"], {})[turn["turn"]] = turn["output"]
                self._expect(turn["turn"] == number and LAST in (turn["output"] or ""), f"turn {number} gave {turn}")
                self.counts["turns"] += 1
                await asyncio.sleep(_PAUSE_S)

    async def land_backlogs(self, folder: Path, env: dict[str, str]) -> None:
        while not self.is_ending:
            name = f"night-{self.counts['backlogs']}"
            repository = await asyncio.to_thread(_repository, folder / name)
            flags = "--run", name, "--jobs", 2, "--check", "sleep 0.5"
            coder = "sh", "-c", 'sleep 1; echo "$FELIX_CHANGE" > "$FELIX_CHANGE.txt"'
            command = "agents_run", "backlog", "tasks.json", *flags, "--", *coder
            self.night = Program(repository, env, "backlog", *command)
            self.night.output = folder / "backlog.log"
            while code := await self.night.run():
                self.counts["resumed backlogs" if code < 0 else "backlogs that gave up and were resumed"] += 1
                await asyncio.sleep(1)
            trailers = "--format=%(trailers:key=Felix-Change,valueonly)"
            landed = sorted(_git(repository, "log", trailers, f"felix/{name}").split())
            self._expect(landed == sorted(f"{name}/c{n}" for n in range(_CHANGES)), f"{name} landed {landed}")
            await self._verify(name)
            await patiently(lambda: self._admin.run_delete(name))  # noqa: B023
            await asyncio.to_thread(shutil.rmtree, repository)
            self.counts.update(backlogs=1, changes=len(landed))

    async def check_threads(self) -> None:
        """Each is read back once it has been at rest for longer than a restart takes, and before it is erased."""
        while not self.is_ending or self._acknowledged:
            await asyncio.sleep(15)
            was_ending, due = self.is_ending, set(self._acknowledged)
            threads, cursor = [], None
            while True:
                page = await patiently(lambda: self._admin.thread_list("soak", cursor))  # noqa: B023
                threads += page
                if (cursor := page.cursor) is None:
                    break
            self._checked &= {each["run"] for each in threads}
            fired = [each["thread"] for each in threads if each["caller"] == "schedule"]
            self._expect(len(set(fired)) == len(fired), "a firing has two threads")
            for each in threads:
                if each["run"] not in self._checked and each["time_ms"] / 1000 < time.time() - _AT_REST_S:
                    await self._check_thread(each["run"], each["caller"] == "schedule")
            # Only those that were acknowledged, and no longer in use, before the list was read must be on it.
            if was_ending and (gone := (due & self._acknowledged.keys()) - {each["run"] for each in threads}):
                self._expect(False, f"these threads were acknowledged, and never found: {gone}")
                return

    async def _check_thread(self, run: str, is_a_firing: bool) -> None:
        shown = await self._request("GET", f"/threads/{run}")
        stored = {each["turn"]: each["output"] for each in shown["history"]}
        if is_a_firing:
            self._expect(list(stored) == [1] and LAST in (stored[1] or ""), f"a firing ended as {shown}")
        else:
            self._expect(stored == self._acknowledged.pop(run, None), f"{run} holds {shown}")
        await self._verify(run)
        self._checked.add(run)
        self.counts["firings" if is_a_firing else "threads"] += 1

    async def _turn(self, body: dict[str, str], key: str) -> dict:
        return await self._request("POST", "/services/soak/turns", json=body, headers={"Idempotency-Key": key})

    async def _request(self, method: str, path: str, **options: object) -> dict:
        while True:
            with suppress(httpx2.TransportError):
                response = await self._http.request(method, f"/api/v1{path}", **options)
                if response.is_success:
                    return response.json()
                if response.json()["error"]["code"] != "unavailable":
                    raise RuntimeError(f"{path} was answered with {response.text}")
            self.counts["requests repeated"] += 1
            await asyncio.sleep(0.5)

    async def _verify(self, run: str) -> None:
        found = await patiently(lambda: self._admin.run_verify(run))
        self._expect(found["ok"], f"{run} does not verify: {found['problems']}")

    def _expect(self, holds: bool, otherwise: str) -> None:
        if not holds:
            self.problems.append(otherwise)


def _repository(folder: Path) -> Path:
    folder.mkdir()
    (folder / "tasks.json").write_text(json.dumps([{"id": f"c{n}", "title": f"Add {n}"} for n in range(_CHANGES)]))
    identity = [("config", "user.name", "Soak"), ("config", "user.email", "soak@example.invalid")]
    for command in (("init",), *identity, ("add", "--all"), ("commit", "-m", "Begin")):
        _git(folder, *command)
    return folder


def _git(folder: Path, *command: str) -> str:
    return subprocess.run(["git", *command], cwd=folder, check=True, capture_output=True, text=True).stdout
