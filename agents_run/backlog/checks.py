"""Runs a backlog's `setup` and `check` on a commit, each time in a fresh clone, and remembers how each tree did."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

from agents_run.backlog.clones import Clones
from agents_run.backlog.git import in_thread
from agents_run.backlog.job import Job
from agents_run.backlog.slots import Failure, Slot
from felix_broker.client.agent import Agent


class Verdict(NamedTuple):
    failure: Failure | None = None
    flaky: str | None = None
    """The line that had failed on the same tree."""

    def __str__(self) -> str:
        flaky = f" `{self.flaky}` is flaky: it failed, and then passed on the same tree." if self.flaky else ""
        return str(self.failure) if self.failure else f"The checks passed.{flaky}"


class Checks:
    def __init__(self, job: Job, clones: Clones, agent: Agent) -> None:
        self.took_s = 0.0
        """The last run that passed."""
        self._job, self._clones, self._agent = job, clones, agent
        self._lines = [*job.options.setup, *job.options.check]
        self._passed: set[str] = set()
        self._failed: dict[str, str] = {}
        self._room = asyncio.Semaphore(job.manifest.agents[job.coder].count)
        self._free: list[Slot] = []
        self._made = 0

    def has_passed(self, tree: str) -> bool:
        return tree in self._passed or not self._lines

    def has_failed(self, tree: str) -> bool:
        return tree in self._failed

    async def of_a_change(self, commit: str, tree: str) -> Verdict:
        """As many run at once as there are coders. The merge queue does not wait for them."""
        async with self._room:
            return await self.run(commit, tree)

    async def run(self, commit: str, tree: str, *, twice: bool = True, warms_cache: bool = False) -> Verdict:
        """With `twice`, a tree's first failure is not believed."""
        if self.has_passed(tree):
            return Verdict()
        async with self._slot() as slot:
            while True:
                started, is_first = time.monotonic(), tree not in self._failed
                await slot.fill(commit, tree)
                if (failure := await slot.run(self._agent, self._lines)) is None:
                    break
                self._failed[tree] = failure.line
                if failure.timed_out or not (twice and is_first):
                    return Verdict(failure)
            self.took_s = time.monotonic() - started
            if warms_cache:
                await in_thread(slot.share_cache)
        self._passed.add(tree)
        return Verdict(flaky=self._failed.pop(tree, None))

    @asynccontextmanager
    async def _slot(self) -> AsyncIterator[Slot]:
        if not self._free:
            self._made += 1
            # No agent's name has a dot.
            self._free.append(self._clones.slot(f"check.{self._made}", self._job.checker))
        slot = self._free.pop()
        try:
            yield slot
        finally:
            self._free.append(slot)
