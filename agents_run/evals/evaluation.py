"""An eval's own run. It has the one budget, and a task for each case, whose result is how that case did."""

import asyncio
import json
import os
import stat
import tempfile
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from pathlib import Path

from agents_run.evals.budget import Share
from agents_run.evals.judging import Panel
from agents_run.evals.scorer import OURS, Scorer, scorer_of
from agents_run.evals.target import Target
from agents_run.evals.trial import Setting, Trial
from agents_run.runner.advice import raise_command
from agents_run.runner.outages import watching
from agents_run.runner.running import open_run
from agents_run.worker.cancelling import cancel_all
from felix_broker.client.admin import Admin
from felix_broker.client.agent import Agent, connect
from felix_broker.core import limits
from felix_broker.core.errors import Refused
from felix_broker.core.evidence import CaseResult
from felix_broker.core.money import RAISE_ADVICE
from felix_broker.core.wording import excerpt

JOBS = 4

_BODY_CHARS = 300
_TASKS_PER_POST = 200


@asynccontextmanager
async def operator_of(admin: Admin, run: str, goal: str) -> AsyncIterator[Agent]:
    """The run is made if there is none."""
    token = await open_run(admin.token, run, goal)
    async with connect(token, join=False, patience_s=limits.RETRY_WINDOW_S) as operator, watching(operator):
        yield operator


class Evaluation:
    def __init__(self, admin: Admin, operator: Agent, parts: AsyncExitStack) -> None:
        """What it opens is closed with `parts`."""
        self.run, self.operator = operator.identity.run or "", operator
        self._admin, self._parts = admin, parts
        self._scorer: Scorer | None = None
        self._done: dict[str, CaseResult] | None = None

    def run_name(self, number: int) -> str:
        """For a case. With part of the eval's id, so that an eval which was deleted leaves nothing to its namesake."""
        return f"{self.run[:30]}-{(self.operator.identity.run_id or '')[:4]}-{number}"

    async def setting(self, target: Target, panel: Panel, cases_file: Path | None = None) -> Setting:
        models = {}
        for name, spec in (target.loaded.manifest.agents | panel.manifest.agents).items():
            if spec.model:
                from agents_run.model.handler import lasting_model

                models[name] = await self._parts.enter_async_context(lasting_model(spec))
        return Setting(self._admin, target, panel, models, self._folder(), cases_file)

    async def done(self) -> dict[str, CaseResult]:
        """By task, those of earlier goes too."""
        if self._done is None:
            self._done = {task.id: json.loads(task.result or "") async for task in self.operator.all_tasks("done")}
        return self._done

    async def join(self) -> Scorer:
        """Takes the run over from any other process."""
        if self._scorer is None:
            joining = scorer_of(self.operator, lambda token: connect(token, patience_s=limits.RETRY_WINDOW_S))
            self._scorer = await self._parts.enter_async_context(joining)
        return self._scorer

    async def post(self, trials: Sequence[Trial], *, with_inputs: bool = True) -> None:
        """A case that could not be scored before gets another go."""
        done = await self.done()
        specs = [
            {"id": each.task, "title": f"Case {each.case.id}", "meta": {"run": each.run}, **OURS}
            | ({"body": excerpt(each.case.input, _BODY_CHARS)} if with_inputs else {})
            for each in trials
            if each.task not in done
        ]
        if not specs:
            return
        await self.join()
        for start in range(0, len(specs), _TASKS_PER_POST):
            await self.operator.task_post(specs[start : start + _TASKS_PER_POST])
        wanted = {each.task for each in trials}
        for status in ("dead", "cancelled"):
            for task in [each async for each in self.operator.all_tasks(status, brief=True) if each.id in wanted]:
                await self.operator.task_requeue(task.id)

    async def work(self, trials: Sequence[Trial], jobs: int, tell: Callable[[CaseResult], None]) -> list[CaseResult]:
        """For trials that are posted. After a refusal the cases in hand finish, so that no call is cut off."""
        results, refusals = dict(await self.done()), list[Refused]()
        waiting = iter([each for each in trials if each.task not in results])

        async def take_cases() -> None:
            while not refusals and (trial := next(waiting, None)):
                try:
                    results[trial.task] = await self._play(trial)
                    tell(results[trial.task])
                except Refused as refusal:
                    refusals.append(refusal)

        workers = [asyncio.create_task(take_cases()) for _ in range(jobs)]
        try:
            await asyncio.gather(*workers)
        finally:
            await cancel_all(workers)
        if refusals:
            raise await self._explained(refusals[0])
        return [results[each.task] for each in trials]

    async def end(self) -> None:
        await self.operator.run_end()

    async def _play(self, trial: Trial) -> CaseResult:
        scorer = await self.join()
        if (claim := await scorer.claim(trial.task)) is None:
            raise Refused("cancelled", f"The case {trial.case.id!r} was cancelled.")
        with closing(Share(scorer.runtime, trial.task)) as share:
            result = await trial.play(share)
        if result["status"] == "error":
            await scorer.agent.task_fail(claim, result["why"], retry=False)
        else:
            await scorer.agent.task_complete(claim, json.dumps(result, ensure_ascii=False))
            (await self.done())[trial.task] = result
            await end_run(self._admin, trial.run)
        return result

    async def _explained(self, refusal: Refused) -> Refused:
        if refusal.code in ("denied", "session_lost", "claim_lost"):
            refusal.message += " A resume of this eval by another process does that too, and takes it over."
        if refusal.code != "budget_exhausted" or "asked" not in refusal.details:
            return refusal
        command = await raise_command(self.operator, "run", refusal.details["asked"])
        lines = [
            f"The eval's budget is out, and no work is lost. {refusal.message.partition(RAISE_ADVICE)[0].strip()}",
            "It is for all the cases and judges together. Raise it with --budget USD" + ", or with:" * bool(command),
            *[f"  {command}"] * bool(command),
        ]
        return Refused(refusal.code, "\n".join(lines), {"raise": [command] if command else []})

    def _folder(self) -> Path:
        folder = Path(tempfile.gettempdir()).resolve() / f"felix-eval-{self.operator.identity.run_id}"
        folder.mkdir(0o700, exist_ok=True)
        if (facts := folder.lstat()).st_uid != os.getuid() or not stat.S_ISDIR(facts.st_mode):
            raise Refused("denied", f"{folder} is another user's. Set TMPDIR to a folder of your own.")
        self._parts.callback(_remove_if_empty, folder)
        return folder


async def end_run(admin: Admin, run: str) -> None:
    """Unless it is gone."""
    with suppress(Refused):
        async with connect(await admin.operator_token(run), join=False) as operator:
            await operator.run_end()


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
