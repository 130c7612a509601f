"""When a worker claims, and how many: not while its budget is out, and slowly while all that it tries fails."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from felix_broker.client import typed

log = logging.getLogger("felix_agents.pace")

_FAILED_TASKS = 3
_FIRST_PAUSE_S = 0.25
_LONGEST_PAUSE_S = 30
_LOOK_EVERY_S = 0.5
_CROWDED_S = 30


class Throttle:
    def __init__(self, name: str, slots: int, status: Callable[[], Awaitable[typed.AgentStatus]]) -> None:
        self._name, self._slots, self._status = name, slots, status
        self._failed: set[str] = set()
        """The tasks that have failed here since one last succeeded, until there are enough to slow down for."""
        self._pause_s = 0.0
        self._done_elsewhere: int | None = None
        self._needs: Mapping[str, int] | None = None
        self._crowded_slots, self._crowded_until = slots, 0.0

    @property
    def slots(self) -> int:
        return self._crowded_slots if self._crowded_until and time.monotonic() < self._crowded_until else self._slots

    @property
    def held_back(self) -> bool:
        return bool(self._pause_s or self._needs)

    def succeeded(self) -> None:
        if self._pause_s:
            log.warning("%s has finished a task, and is back at full speed.", self._name)
        self._failed.clear()
        self._pause_s, self._done_elsewhere = 0, None

    def failed(self, task: str) -> None:
        if self._pause_s:
            return
        self._failed.add(task)
        if len(self._failed) >= _FAILED_TASKS:
            self._pause_s = _FIRST_PAUSE_S
            log.warning(
                "%s has failed %d tasks in a row, and slows down until one succeeds.", self._name, _FAILED_TASKS
            )

    def ran_out(self, needs: Mapping[str, int]) -> bool:
        """Whether that is news."""
        news, self._needs = self._needs is None, needs
        return news

    def crowded(self, running: int, cause: str) -> None:
        if not self._crowded_until:
            log.warning("%s %s runs fewer tasks at once for now.", cause, self._name)
        self._crowded_slots, self._crowded_until = max(running, 1), time.monotonic() + _CROWDED_S

    async def wait(self) -> int:
        """Returns how many tasks the next claim may take."""
        if (needs := self._needs) is not None:
            while _has_work(status := await self._status()) and not _fits(needs, status["budget"]):
                await asyncio.sleep(_LOOK_EVERY_S)
            self._needs = None
        if not self._pause_s:
            return self._slots
        await asyncio.sleep(_FIRST_PAUSE_S)
        status = await self._status()
        done, before = status.get("tasks", {}).get("done", 0), self._done_elsewhere
        self._done_elsewhere = done
        if before in (None, done) and all(each["state"] != "busy" for each in status["teammates"]):
            # Nobody else is getting on, so a longer pause would only put off the end.
            return self._slots
        self._pause_s = min(2 * self._pause_s, _LONGEST_PAUSE_S)
        ends = time.monotonic() + self._pause_s
        while self._pause_s and time.monotonic() < ends and _has_work(await self._status()):
            await asyncio.sleep(_LOOK_EVERY_S)
        return 1 if self._pause_s else self._slots


def _has_work(status: typed.AgentStatus) -> bool:
    """If it has none, a claim is the better place to wait, and the one that learns of the end."""
    counts = status.get("tasks", {"ready": 1})
    return not status["ended"] and bool(counts["ready"] or counts.get("claimed"))


def _fits(needs: Mapping[str, int], budget: Mapping[str, Any]) -> bool:
    return all((left := budget[f"left_{unit}"]) is None or amount <= left for unit, amount in needs.items())
