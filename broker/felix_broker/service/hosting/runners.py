"""Matches turns that are ready with the runners that ask for them."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field

from felix_broker.core import limits
from felix_broker.core.commands import Command, Count, Line, Name
from felix_broker.core.rules import Answer

_CLAIM_WAIT_S = 5
_REMEMBER_MS = 15_000

Runnable = tuple[str, int]
"""A service's id and a version's number."""
Take = Callable[[str], Awaitable[Answer | None]]
"""Hands a turn to the runner of that name, and gives its ticket. None if the turn no longer waits."""


class Readiness(Command):
    service_id: Name
    version: Count
    room: Count = 0
    """How many more of its turns the runner would take."""
    starting: bool = False
    problem: Line | None = None
    """Why it cannot run that version."""


class ClaimTurns(Command):
    runner: Line
    ready: Annotated[list[Readiness], Field(max_length=4 * limits.SERVICES)]
    limit: Annotated[int, Field(ge=0, le=limits.CLAIMS_PER_CALL)]
    running: Count = 0
    revision: Line | None = None
    """Of the list of versions that the runner has. It is answered at once if that is out of date."""
    wait_s: Annotated[float, Field(ge=0, le=_CLAIM_WAIT_S)] = 0


@dataclass
class _Known:
    claim: ClaimTurns
    heard_ms: int
    woken: asyncio.Event = field(default_factory=asyncio.Event)

    def has_room_for(self, runnable: Runnable) -> bool:
        return bool(self.claim.limit) and any(
            each.room and (each.service_id, each.version) == runnable for each in self.claim.ready
        )


class Runners:
    def __init__(self, now_ms: Callable[[], int]) -> None:
        self._now_ms = now_ms
        self._lines: dict[Runnable, dict[str, Take]] = {}
        """By thread, oldest first."""
        self._known: dict[str, _Known] = {}
        self._asking = deque[_Known]()

    @property
    def wanted(self) -> set[Runnable]:
        return set(self._lines)

    def line_up(self, runnable: Runnable, run: str, take: Take) -> None:
        self._lines.setdefault(runnable, {})[run] = take
        if runner := next((each for each in self._asking if each.has_room_for(runnable)), None):
            self._asking.remove(runner)
            runner.woken.set()

    def leave(self, runnable: Runnable, run: str) -> None:
        if (line := self._lines.get(runnable)) and line.pop(run, None) and not line:
            del self._lines[runnable]

    def wake_all(self) -> None:
        for runner in self._asking:
            runner.woken.set()

    async def claim(self, command: ClaimTurns, *, may_wait: bool) -> list[Answer]:
        runner = self._known[command.runner] = _Known(command, self._now_ms())
        if not (takes := self._pick(command)) and may_wait:
            self._asking.append(runner)
            try:
                with suppress(TimeoutError):
                    async with asyncio.timeout(command.wait_s):
                        await runner.woken.wait()
            finally:
                if runner in self._asking:
                    self._asking.remove(runner)
            takes = self._pick(command)
        return list(filter(None, await asyncio.gather(*(take(command.runner) for take in takes))))

    def serving(self, service_id: str) -> list[Answer]:
        """The runners that have been heard from lately, and how each stands with this service."""
        self._known = {
            name: each for name, each in self._known.items() if each.heard_ms + _REMEMBER_MS > self._now_ms()
        }
        found = []
        for name, runner in self._known.items():
            if ready := [each for each in runner.claim.ready if each.service_id == service_id]:
                problems = [f"Version {each.version}: {each.problem}" for each in ready if each.problem]
                versions = {
                    "versions": [each.version for each in ready if not (each.problem or each.starting)],
                    "starting": [each.version for each in ready if each.starting],
                }
                found.append({"name": name, **versions, "turns": runner.claim.running, "problems": problems})
        return found

    def why_none(self, service: str, runnable: Runnable) -> str:
        start, runners = f"No runner took the turn within {limits.RUNNER_WAIT_S} s.", self.serving(runnable[0])
        if any(runnable[1] in each["versions"] for each in runners):
            return f"{start} All that serve {service} are full. Start another, or raise --jobs."
        if any(runnable[1] in each["starting"] for each in runners):
            return f"{start} Version {runnable[1]} of {service} is still starting."
        if problems := [f"{each['name']} cannot: {problem}" for each in runners for problem in each["problems"]]:
            return f"{start} {problems[0]}"
        return f"{start} None is serving {service}. Start one with `agents-run serve --service {service}`."

    def _pick(self, command: ClaimTurns) -> list[Take]:
        """One from each version in turn, so that a busy service cannot starve a quiet one."""
        room, takes = {(each.service_id, each.version): each.room for each in command.ready}, list[Take]()
        while len(takes) < command.limit and (runnable := next(filter(room.get, self._lines), None)):
            line = self._lines.pop(runnable)
            takes.append(line.pop(next(iter(line))))
            room[runnable] -= 1
            if line:
                self._lines[runnable] = line
        return takes
