"""Calls that wait. Each is parked under a topic, and is decided again when a fold wakes that topic."""

import heapq
import itertools
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass

from felix_broker.core.machine import Call
from felix_broker.core.rules import Wait
from felix_broker.core.state import EVERYTHING

# A client repeats a waiting call every few seconds. One that has stopped is gone, and must not be handed a task.
_FORGET_AFTER_MS = 10_000
_LONG_WAIT_MS = 20_000
# Under the second after which a client asks again about a wait that should have ended.
_LONG_WAIT_STEP_MS = 500


def end_of_wait_ms(now_ms: int, wait_ms: int) -> int:
    """Long waits end together on the clock's steps, since waking the broker costs more than answering one."""
    end_ms = now_ms + wait_ms
    return end_ms + -end_ms % _LONG_WAIT_STEP_MS if wait_ms >= _LONG_WAIT_MS else end_ms


@dataclass(slots=True)
class Job:
    """A call, with what it takes to answer it."""

    call: Call
    reply_to: str
    heard_ms: int
    deadline_ms: int | None = None
    wait: Wait | None = None
    since_ms: int = 0
    """When it began to wait for what it now waits for."""

    @property
    def key(self) -> tuple[str, str]:
        return self.call.credential, self.call.id


class Waits:
    def __init__(self) -> None:
        self.topics: dict[Hashable, dict[Hashable, dict[tuple[str, str], Job]]] = {EVERYTHING: {}}
        """Topic, then peers, then the calls in the order in which they came."""
        self.jobs: dict[tuple[str, str], Job] = {}
        self.count = Counter[str]()
        self._deadlines: list[tuple[int, int, tuple[str, str]]] = []
        self._order = itertools.count()

    def park(self, job: Job, wait: Wait, now_ms: int) -> None:
        previous = job.wait
        if previous is None or previous.for_offer != wait.for_offer:
            job.since_ms = now_ms
        if previous is not None and previous[:2] != wait[:2]:
            self._unlist(job, previous)
        job.wait = wait
        self.topics.setdefault(wait.topic, {}).setdefault(wait.peers, {})[job.key] = job
        if previous is None:
            self.jobs[job.key] = job
            self.count[job.call.credential] += 1
            self.watch_deadline(job)

    def watch_deadline(self, job: Job) -> None:
        if len(self._deadlines) > 4 * len(self.jobs) + 1_000:
            self._deadlines = [entry for entry in self._deadlines if entry[2] in self.jobs]
            heapq.heapify(self._deadlines)
        heapq.heappush(self._deadlines, (job.deadline_ms or 0, next(self._order), job.key))

    def remove(self, job: Job) -> None:
        if job.wait is not None:
            self._unlist(job, job.wait)
            del self.jobs[job.key]
            self.count[job.call.credential] -= 1
            job.wait = None

    @property
    def next_deadline_ms(self) -> int | None:
        return self._deadlines[0][0] if self._deadlines else None

    def expired(self, now_ms: int) -> Iterator[Job]:
        while self._deadlines and self._deadlines[0][0] <= now_ms:
            if job := self.jobs.get(heapq.heappop(self._deadlines)[2]):
                yield job

    def abandoned(self, now_ms: int) -> list[Job]:
        return [job for job in self.jobs.values() if job.heard_ms + _FORGET_AFTER_MS <= now_ms]

    def wake(self, topic: Hashable, decide: Callable[[Job], None]) -> None:
        if topic == EVERYTHING:
            for job in list(self.jobs.values()):
                decide(job)
            return
        for peers, line in list(self.topics.get(topic, {}).items()):
            if peers is None:
                for job in list(line.values()):
                    decide(job)
                continue
            while line:
                first = next(iter(line.values()))
                decide(first)
                if first.key in line:
                    break

    def _unlist(self, job: Job, wait: Wait) -> None:
        groups = self.topics[wait.topic]
        del groups[wait.peers][job.key]
        if not groups[wait.peers]:
            del groups[wait.peers]
        if not groups:
            del self.topics[wait.topic]
