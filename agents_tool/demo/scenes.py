"""The demo's scenes. Each plays its part on the stage, and finds its own story in the log."""

import asyncio
import json
import math
from collections.abc import Coroutine, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from agents_tool.demo.findings import visible
from agents_tool.demo.processes import Member, WorkerProcesses
from agents_tool.demo.review import Review
from agents_tool.demo.survey import Survey
from felix_broker.client.agent import Agent
from felix_broker.client.answers import Task
from felix_broker.core import limits
from felix_broker.core.errors import Unavailable
from felix_broker.core.wording import counted

Record = Mapping[str, Any]

SUMMARY = "summary"

_REVIEW_QUEUE = "review"
_WORKERS = ("alder", "birch", "cedar")
_VICTIM = "damson"
# However many files there are, each worker's share of them takes this many paces.
_REVIEW_PACES = 18
_TITLE_CHARS = 200


@dataclass
class Stage:
    operator: Agent
    planner: Agent
    processes: WorkerProcesses
    pace_s: float
    """How long each step lingers, for a person to follow it."""

    async def pause(self, paces: float = 1) -> None:
        await asyncio.sleep(paces * self.pace_s)

    async def outcome(self, task_id: str) -> Task:
        return await self.alongside(self._watch_processes(), until=task_id)

    async def alongside(self, work: Coroutine[Any, Any, None], *, until: str) -> Task:
        """Keeps `work` going until that task can go no further. `work` ends only by raising."""
        waiting = asyncio.create_task(self.planner.task_wait([until], wait_s=limits.WAIT_S))
        working = asyncio.create_task(work)
        try:
            done, _ = await asyncio.wait([waiting, working], return_when=asyncio.FIRST_COMPLETED)
        finally:
            waiting.cancel()
            working.cancel()
        if working in done:
            working.result()
        return waiting.result()[0]

    async def _watch_processes(self) -> None:
        await self.processes.all_gone()
        raise Unavailable("Every worker process ended before the review did. Run the demo again.")


class Scene:
    """Scenes are prepared in turn, then opened in turn, and then all play at once."""

    def __init__(self, stage: Stage) -> None:
        self.stage = stage

    async def prepare(self) -> None:
        """Posts tasks and hires workers."""

    async def open(self) -> None:
        """Whatever must happen before the review's workers are let in."""

    async def play(self) -> None:
        """Returns when the scene is over."""

    def narrate(self, record: Record) -> str | None:
        """A sentence if the record is part of this scene's story. `{title}` and `{body}` stand for its texts."""
        return None

    def conclusion(self) -> str | None:
        """A line for the end, once the whole log has been heard."""
        return None


class CodeReview(Scene):
    """A task for each file, and a summary that depends on them all."""

    def __init__(self, stage: Stage, survey: Survey) -> None:
        super().__init__(stage)
        self.summary: Review = {}
        self._files = survey.files
        self._workers: list[Member] = []

    async def prepare(self) -> None:
        self._workers = [await self.stage.processes.hire(name) for name in _WORKERS]
        paces = round(_REVIEW_PACES / math.ceil(len(self._files) / len(_WORKERS) or 1), 4)
        reviews = [
            {
                "id": f"file-{number}",
                "title": f"Review {visible(name)[-_TITLE_CHARS:]}",
                # Quoted, because a file's name need not be valid text.
                "body": quote(name, errors="surrogateescape"),
                "queue": _REVIEW_QUEUE,
                "meta": {"job": "review", "paces": paces},
            }
            for number, name in enumerate(self._files, 1)
        ]
        summary = {
            "id": SUMMARY,
            "title": "Summarise the reviews",
            "queue": _REVIEW_QUEUE,
            "after": [review["id"] for review in reviews],
            "meta": {"job": "summarise"},
        }
        await self.stage.planner.task_post([*reviews, summary])

    async def play(self) -> None:
        for worker in self._workers:
            worker.begin()
        summary = await self.stage.outcome(SUMMARY)
        if summary.result is None:
            run = self.stage.planner.identity.run
            raise Unavailable(f"The summary is {summary.status}. `agents-tool task show {run} {SUMMARY}` says why.")
        self.summary = json.loads(summary.result)

    def narrate(self, record: Record) -> str | None:
        if record.get("task") != SUMMARY:
            return None
        files = counted(len(self._files), "file")
        return {
            "task_posted": f"{record['by']} posted a task for each of {files}, and a summary that depends on them.",
            "task_done": f"{record['by']} merged the reviews into the summary.",
        }.get(record["kind"])


class KilledWorker(Scene):
    """A worker dies with a task in hand. It is the only one at work by then, so it is sure to get one."""

    _victim: Member | None = None
    _task: str | None = None

    async def prepare(self) -> None:
        self._victim = await self.stage.processes.hire(_VICTIM)

    async def open(self) -> None:
        assert self._victim is not None
        self._victim.begin(queue=_REVIEW_QUEUE, stall=True)
        await self._victim.stalled()
        await self.stage.pause(2)
        self._victim.process.kill()
        await self._victim.process.wait()

    def narrate(self, record: Record) -> str | None:
        if self._victim is None:
            return None
        victim, by = self._victim.name, record["by"]
        if record["kind"] == "task_claimed" and by == victim:
            self._task = record["task"]
            return f"{victim} claimed {{title}}. The demo kills it with SIGKILL before it can report."
        if record["kind"] == "agent_lost" and record["agent"] == victim:
            return f"{victim} sent no heartbeat for a whole TTL, so the broker declared it lost."
        if self._task is None or record.get("task") != self._task:
            return None
        return {
            "task_lapsed": "The claim on {title} lapsed, and the task was offered again.",
            "task_claimed": f"{by} took over {{title}} as attempt {record.get('attempt')}.",
            "task_done": f"{by} finished {{title}}.",
        }.get(record["kind"])


class FailingTask(Scene):
    """A task that can only fail ends as a dead letter. Nothing depends on it."""

    _ID = "always-fails"

    async def prepare(self) -> None:
        task = {"id": self._ID, "title": "A task planted to fail", "priority": "high", "meta": {"job": "fail"}}
        await self.stage.planner.task_post([task])

    async def play(self) -> None:
        await self.stage.outcome(self._ID)

    def narrate(self, record: Record) -> str | None:
        if record.get("task") != self._ID:
            return None
        if record["kind"] == "task_failed":
            failed = f"{record['by']} failed attempt {record['attempt']} at {{title}}."
            if "retry_ms" not in record:
                return failed
            return f"{failed} It backs off for {(record['retry_ms'] - record['time_ms']) / 1000:.0f} s."
        if record["kind"] == "task_dead":
            return f"{{title}} is dead after {record['attempts']} attempts. The log keeps each one's cause."
        return None
