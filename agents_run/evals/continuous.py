"""Continuous evals: samples the day's turns of the stable version, and replays each through the canary.

A service has one run a day for this, which holds the budget. Every runner tries, and the one that is its scorer works.
"""

import asyncio
import hashlib
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, suppress
from datetime import UTC, date, datetime, timedelta

from agents_run.evals import paired, recorded, results
from agents_run.evals.evaluation import Evaluation, end_run, operator_of
from agents_run.evals.judging import Panel
from agents_run.evals.replay import Replay
from agents_run.evals.target import Target
from agents_run.evals.trace import SCORER
from agents_run.evals.trial import Setting
from agents_run.patterns.swarm import put_entry
from agents_run.runner.notices import log
from felix_broker.client.admin import Admin
from felix_broker.client.agent import connect
from felix_broker.core import limits
from felix_broker.core.errors import Refused
from felix_broker.core.evidence import CaseResult
from felix_broker.core.names import EVAL_BUDGET, replays_of

_LOOK_S = 3
_STAND_BY_S = 10
_THREADS_PER_PAGE = 25
_THREADS_PER_LOOK = 1_000
_OVERLAP_MS = 10_000
"""A thread is listed a moment after its turn has ended."""


def is_sampled(thread: str, turn: int, percent: float) -> bool:
    return int.from_bytes(hashlib.sha256(f"{thread} {turn}".encode()).digest()[:8]) * 100 < percent * 2**64


class Replays:
    def __init__(self, admin: Admin, target: Target, service_id: str) -> None:
        manifest = target.loaded.manifest
        assert manifest.evals.continuous is not None
        self._admin, self._target, self._service_id, self._terms = admin, target, service_id, manifest.evals.continuous
        self.panel = Panel.of(manifest, manifest.judges)
        self._errors: list[CaseResult] = []
        """The day's replays that could not be scored, and so have no result in its run."""

    async def work(self) -> None:
        while True:
            today = _today()
            await end_run(self._admin, self._run_of(today - timedelta(days=1)))
            goal = f"Replay the day's turns of {self._target.name} through its canary"
            async with AsyncExitStack() as parts:
                operator = await parts.enter_async_context(operator_of(self._admin, self._run_of(today), goal))
                is_taken = any(
                    each["name"] == SCORER and each["state"] in ("busy", "idle") for each in await operator.agent_list()
                )
                if not (is_taken or (await operator.run_show())["ended"]):
                    await self._day(Evaluation(self._admin, operator, parts), today)
            await asyncio.sleep(_STAND_BY_S)

    def _run_of(self, day: date) -> str:
        return f"{self._target.name[:24]}-replays-{self._service_id[:4]}-{day:%Y%m%d}"

    async def _day(self, evaluation: Evaluation, day: date) -> None:
        operator, budget = evaluation.operator, self._terms.daily_budget
        await evaluation.join()
        self._errors.clear()
        if (await operator.board_get(EVAL_BUDGET)).value != budget.model_dump_json():
            # A budget that is less than the day has spent leaves nothing.
            spent = await operator.budget_get()
            microusd = budget.microusd and max(budget.microusd, spent["spent_microusd"] + spent["reserved_microusd"])
            tokens = budget.tokens and max(budget.tokens, spent["spent_tokens"] + spent["reserved_tokens"])
            await operator.budget_set(microusd, tokens, unlimited=True)
            await put_entry(operator, EVAL_BUDGET, budget.model_dump_json())
        setting = await evaluation.setting(self._target, self.panel)
        midnight_ms = since_ms = round(datetime.combine(day, datetime.min.time(), UTC).timestamp() * 1000)
        tried = await self._tried(evaluation)
        await self._publish(evaluation)
        while _today() == day:
            looked_ms = time.time_ns() // 1_000_000
            async for thread, number in self._sampled(since_ms):
                task = f"v{self._target.version}/{thread}/{number}"
                if task in tried:
                    continue
                is_spent = (await operator.run_show())["waiting"]["budgets"]
                if is_spent or len(await self._own(evaluation)) >= limits.REPLAYS_PER_DAY:
                    break
                tried.add(task)
                await self._replay(evaluation, setting, thread, number, task, midnight_ms)
            since_ms = max(looked_ms - _OVERLAP_MS, midnight_ms)
            await asyncio.sleep(_LOOK_S)

    async def _tried(self, evaluation: Evaluation) -> set[str]:
        """One that a runner died over is not among them. It is taken up again if it is this canary's."""
        tasks = [task async for task in evaluation.operator.all_tasks(brief=True)]
        for task in tasks:
            if task.status in ("ready", "blocked") and not task.id.startswith(f"v{self._target.version}/"):
                await evaluation.operator.task_cancel(task.id)
        return {task.id for task in tasks if task.status not in ("ready", "blocked")}

    async def _sampled(self, since_ms: int) -> AsyncIterator[tuple[str, int]]:
        cursor = None
        for _ in range(_THREADS_PER_LOOK // _THREADS_PER_PAGE):
            page = await self._admin.thread_list(self._target.name, cursor, limit=_THREADS_PER_PAGE)
            for thread in (each for each in page if each["time_ms"] >= since_ms):
                ended = thread["turns"] - (thread["status"] in ("waiting", "running", "approval"))
                for number in range(ended, 0, -1):
                    if is_sampled(thread["run"], number, self._terms.sample):
                        yield thread["run"], number
            if (cursor := page.cursor) is None or page[-1]["time_ms"] < since_ms:
                return

    async def _replay(
        self, evaluation: Evaluation, setting: Setting, thread: str, number: int, task: str, midnight_ms: int
    ) -> None:
        run = f"{replays_of(thread)}{number}-v{self._target.version}"
        if (found := await self._recorded(thread, number, midnight_ms)) is None:
            return
        trial = Replay(setting, found, thread, run, task)
        await evaluation.post([trial], with_inputs=False)
        try:
            [result] = await evaluation.work([trial], 1, lambda _: None)
            if result["status"] == "error":
                self._errors.append(result)
        except Refused as refusal:
            # This raises in turn if another runner has taken over.
            await (await evaluation.join()).agent.status()
            log.warning("A replay of %s was given up: %s", thread, refusal.message.partition("\n")[0])
        if task not in await evaluation.done():
            with suppress(Refused):
                await evaluation.operator.task_cancel(task)
            await end_run(self._admin, run)
            await trial.discard()
        if not await self._exists(thread):
            with suppress(Refused):
                await self._admin.run_delete(run)
        await self._publish(evaluation)

    async def _recorded(self, thread: str, number: int, midnight_ms: int) -> recorded.Recorded | None:
        """None for a turn that cannot be played again, or set beside the canary's."""
        try:
            async with connect(await self._admin.operator_token(thread), join=False) as operator:
                turn = (await operator.call("turn_list", cursor=number - 1))["turns"][0]
                is_answered = turn["status"] == "done" and turn["root"] == number and turn["variant"] == "stable"
                if not is_answered or turn["created_ms"] < midnight_ms:
                    return None
                found = await recorded.of_a_turn(operator, number)
        except Refused:
            return None
        return None if found.has_images else found

    async def _exists(self, thread: str) -> bool:
        try:
            return bool(await self._admin.call("thread_find", run=thread))
        except Refused:
            return False

    async def _own(self, evaluation: Evaluation) -> list[CaseResult]:
        done = await evaluation.done()
        return [*(each for task, each in done.items() if task.startswith(f"v{self._target.version}/")), *self._errors]

    async def _publish(self, evaluation: Evaluation) -> None:
        if not (cases := await self._own(evaluation)):
            return
        result = results.result_of("replay", evaluation.run, self._target, f"{self._target.name} (live traffic)", cases)
        pairs = [(each["stable_score"], each["score"]) for each in cases if each["score"] is not None]
        spent = await evaluation.operator.budget_get()
        result["id"] += f"-v{self._target.version}"
        result["spent_microusd"], result["spent_tokens"] = spent["spent_microusd"], spent["spent_tokens"]
        result["difference"] = paired.difference(pairs, ("stable", "canary"))
        await results.keep(self._admin, result)


def _today() -> date:
    return datetime.now(UTC).date()
