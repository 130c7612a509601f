"""An eval or a comparison, from what was asked for to its results."""

import hashlib
import json
import os
import re
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, chdir, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from agents_run.evals import adversarial, paired, results
from agents_run.evals.case_files import read_cases
from agents_run.evals.evaluation import Evaluation, operator_of
from agents_run.evals.judging import Panel
from agents_run.evals.preparing import Asked, own_budget, panel_for, require_fit
from agents_run.evals.target import Target, is_a_service, open_target
from agents_run.evals.trial import Trial
from agents_run.manifest.schema import Budget
from agents_run.patterns.swarm import put_entry
from agents_run.runner.advice import tool_command
from agents_run.runner.notices import log
from agents_run.runner.running import new_run_name
from agents_run.runner.stack import admin_token
from felix_broker.client.admin import Admin, connect_admin
from felix_broker.client.agent import Agent
from felix_broker.core import limits
from felix_broker.core.cases import Case
from felix_broker.core.errors import Refused
from felix_broker.core.evidence import CaseResult, EvalResult
from felix_broker.core.names import EVAL_BUDGET
from felix_broker.core.wording import counted

_TERMS, _JUDGES = "eval/terms", "eval/judges"
_COMMON_STEMS = ("cases", "dataset", "evals", "tests")
_SIDES = "ab"


@dataclass
class Suite:
    asked: Asked
    admin: Admin
    targets: list[Target]
    panel: Panel
    dataset: str
    cases: list[Case]
    cases_file: Path | None
    evaluation: Evaluation
    trials: list[list[Trial]] = field(default_factory=list)
    """For each target."""

    async def finish(self, tell: Callable[[CaseResult], None]) -> list[EvalResult]:
        """One result for each target, which the tenant also keeps. With errors its run stays open for a resume."""
        evaluation, found = self.evaluation, list[EvalResult]()
        await evaluation.post([trial for trials in self.trials for trial in trials])
        for target, trials in zip(self.targets, self.trials, strict=True):
            # A version's Python runs in the version's folder, as it does in a runner.
            with chdir(target.loaded.file.parent) if target.version else nullcontext():
                found.append(self._result(target, await evaluation.work(trials, self.asked.jobs, tell)))
        for side, result, trials in zip(_SIDES, found, self.trials, strict=False):
            spent = await self._spent(trials)
            result["spent_microusd"], result["spent_tokens"] = spent
            result["id"] += f"-{side}" * (len(found) > 1)
        if len(found) > 1:
            first, second = (paired.scores_by_case(each["cases"]) for each in found)
            found[1]["difference"] = paired.difference(
                [(first[case], second[case]) for case in first if case in second]
            )
        for result in found:
            await results.keep(self.admin, result)
        if len(await evaluation.done()) == sum(map(len, self.trials)):
            await evaluation.end()
        return found

    async def plan(self) -> None:
        asked, evaluation, number = self.asked, self.evaluation, 0
        has_models = any(spec.model for spec in self.targets[0].loaded.manifest.agents.values())
        attacks = adversarial.attacks(evaluation.operator.identity.run_id or "") * (asked.adversarial_floor is not None)
        # Only a model can be given a decoy, and to pass for want of one would say nothing.
        attacks = [each for each in attacks if has_models or not each.decoys]
        every: list[Case | adversarial.Attack] = [*self.cases, *attacks]
        for side, target in zip(_SIDES, self.targets, strict=False):
            setting, trials = await evaluation.setting(target, self.panel, self.cases_file), list[Trial]()
            for repeat in range(1, asked.repeat + 1):
                start = f"{side}/" * (len(self.targets) > 1) + f"{repeat}/" * (asked.repeat > 1)
                for each in every:
                    run = evaluation.run_name(number := number + 1)
                    if isinstance(each, Case):
                        trials.append(Trial(setting, each, repeat, run, f"{start}case/{each.id}"))
                    else:
                        trials.append(adversarial.Attacked(setting, each, repeat, run, f"{start}attack/{each.id}"))
            self.trials.append(trials)

    def _result(self, target: Target, found: list[CaseResult]) -> EvalResult:
        cases, attacks = ([each for each in found if ("category" in each) == wanted] for wanted in (False, True))
        kind = "compare" if len(self.targets) > 1 else "eval"
        result = results.result_of(kind, self.evaluation.run, target, self.dataset, cases)  # type: ignore[arg-type]
        if (floor := self.asked.adversarial_floor) is not None:
            passed = sum(each["passed"] for each in attacks)
            result["adversarial"] = {"passed": passed, "total": len(attacks), "floor": floor}
            result["adversarial_cases"] = attacks
        return result

    async def _spent(self, trials: Sequence[Trial]) -> tuple[int, int]:
        """With the judges."""
        scopes, budgets, cursor = {f"task/{each.task}" for each in trials}, [], None
        while True:
            page = await self.evaluation.operator.budget_list(cursor)
            budgets += [each for each in page if each["scope"] in scopes]
            if (cursor := page.cursor) is None:
                break
        # What is still reserved was a killed process's, and is charged in full.
        return (
            sum(each["spent_microusd"] + each["reserved_microusd"] for each in budgets),
            sum(each["spent_tokens"] + each["reserved_tokens"] for each in budgets),
        )


@asynccontextmanager
async def open_suite(asked: Asked) -> AsyncIterator[Suite]:
    """Checks all that it can, and then finds or makes the eval's run. Nothing is spent yet."""
    is_kept = asked.cases is not None and is_a_service(asked.cases) and "@" not in asked.cases
    cases = read_cases(asked.cases) if asked.cases and not is_kept else []
    if token_file := os.environ.get("FELIX_TOKEN_FILE", "").strip():
        os.environ["FELIX_TOKEN_FILE"] = str(Path(token_file).expanduser().absolute())
    async with AsyncExitStack() as parts:
        token = await admin_token(None)
        admin = await parts.enter_async_context(connect_admin(token, patience_s=limits.RETRY_WINDOW_S))
        targets = [await parts.enter_async_context(open_target(admin, name)) for name in asked.targets]
        if asked.cases and is_kept:
            cases = await _kept_cases(admin, asked.cases)
        panel, budget = panel_for(asked, targets, cases), own_budget(targets[0].loaded.manifest)
        await require_fit(asked, targets, panel, cases, budget)
        dataset = (asked.cases.lower() if is_kept else _dataset_name(asked.cases)) if asked.cases else "adversarial"
        kind, titles = "compare" if len(targets) > 1 else "eval", " and ".join(each.title for each in targets)
        goal, run = (
            f"{kind.title()}: {titles} on {dataset}",
            asked.run or new_run_name(f"{targets[0].name[:24]}-{kind}"),
        )
        operator = await parts.enter_async_context(operator_of(admin, run, goal))
        await _agree(operator, asked, targets, cases, panel, budget)
        if cases and not is_kept:
            await _keep_copy(admin, dataset, cases)
        file = Path(asked.cases).expanduser().resolve() if asked.cases else None
        suite = Suite(asked, admin, targets, panel, dataset, cases, file, Evaluation(admin, operator, parts))
        await suite.plan()
        yield suite


async def _kept_cases(admin: Admin, name: str) -> list[Case]:
    try:
        return list(map(Case.model_validate, await admin.dataset_get(name)))
    except Refused as refusal:
        raise Refused(refusal.code, f"There is no file {name}. {refusal.message}") from None


async def _keep_copy(admin: Admin, dataset: str, cases: Sequence[Case]) -> None:
    try:
        content = [each.model_dump(exclude_defaults=True) for each in cases]
        await admin._keep("dataset_put", content, dataset=dataset, is_copy=True)
    except Refused as refusal:
        log.warning("Warning: no copy of the cases is kept. %s", refusal.message)


def _dataset_name(cases: str) -> str:
    """Of a file. One with a name that every project uses goes by its folder's too."""
    file = Path(cases).resolve()
    name = f"{file.parent.name[:30]}-" * (file.stem.lower() in _COMMON_STEMS) + file.stem
    return re.sub(r"[^a-z0-9_]", "-", name.lower()).strip("-")[: limits.NAME_CHARS] or "cases"


async def _agree(
    operator: Agent, asked: Asked, targets: Sequence[Target], cases: Sequence[Case], panel: Panel, budget: Budget
) -> None:
    """Refuses a run that was made for something else, and sets the budget if that has been given or edited."""
    content = hashlib.sha256("".join(each.model_dump_json() for each in cases).encode()).hexdigest()[:12]
    terms = {"swarm": [each.digest for each in targets], "cases": content, "--repeat": asked.repeat}
    terms["--adversarial"] = asked.adversarial_floor is not None
    stored, shown, run = (await operator.board_get(_TERMS)).value, await operator.run_show(), operator.identity.run
    if stored is None and (any(shown["tasks"].values()) or shown["board_entries"] or shown["ended"]):
        raise Refused("conflict", f"The run {run} is not an eval's. Give the eval another name.")
    if changed := [name for name, value in json.loads(stored or "{}").items() if terms.get(name) != value]:
        problem = f"Since the eval {run} began, its {' and its '.join(changed)} changed, so results would be mixed."
        raise Refused("conflict", f"{problem} Leave out --run to start afresh.")
    if not shown["ended"]:
        await put_entry(operator, _TERMS, json.dumps(terms))
        await _set_budget(operator, asked.microusd, budget)
        if (await operator.board_get(_JUDGES)).value is None:
            await put_entry(operator, _JUDGES, panel.digest)
    if shown["tasks"]["done"] and (await operator.board_get(_JUDGES)).value != panel.digest:
        log.warning("Warning: the judges have changed, and the cases that are done keep the scores that they have.")
    done = f", with {counted(shown['tasks']['done'], 'case')} done" * bool(stored)
    log.warning(
        "%s %s%s. Watch it with: %s", "Resuming" if stored else "Started", run, done, tool_command(operator, "view")
    )


async def _set_budget(operator: Agent, flag: int | None, budget: Budget) -> None:
    """Only what has changed since the last go is applied, so that a `budget set` stands."""
    before = json.loads((await operator.board_get(EVAL_BUDGET)).value or "{}")
    now = {"flag": before.get("flag") if flag is None else flag, "manifest": budget.model_dump(mode="json")}
    if now["flag"] != before.get("flag"):
        await operator.budget_set(flag, unlimited=True)
    elif flag is None and now["manifest"] != before.get("manifest"):
        await operator.budget_set(budget.microusd, budget.tokens, unlimited=True)
    await put_entry(operator, EVAL_BUDGET, json.dumps(now))
