"""An eval's result, and whether it will do."""

import json
import statistics
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Literal, NamedTuple

from pydantic import BaseModel, ValidationError

from agents_run.evals.target import Target
from agents_run.evals.trial import NO_ANSWER
from agents_run.files.text import read_text
from felix_broker.client.admin import Admin
from felix_broker.core.errors import Refused
from felix_broker.core.evidence import CaseResult, EvalResult
from felix_broker.core.money import spoken
from felix_broker.core.wording import counted, listed


class _Scored(BaseModel):
    id: str
    passed: bool
    status: str = ""
    spent_microusd: int = 0
    spent_tokens: int = 0


class Baseline(BaseModel):
    """As much of a saved result as it takes to hold another against it."""

    cases: list[_Scored]

    @property
    def scored(self) -> list[_Scored]:
        return [each for each in self.cases if each.status != "error"]

    @property
    def pass_rate(self) -> float:
        return statistics.fmean(each.passed for each in self.scored)

    def cost(self, unit: str) -> float:
        """Of a case."""
        return statistics.fmean(getattr(each, f"spent_{unit}") for each in self.cases)

    def rates(self) -> dict[str, float]:
        outcomes = defaultdict[str, list[bool]](list)
        for each in self.scored:
            outcomes[each.id].append(each.passed)
        return {case: statistics.fmean(passes) for case, passes in outcomes.items()}


class Judgement(NamedTuple):
    problems: dict[str, str]
    """Why it fails as a gate, by the name of what was not met."""
    notes: list[str]


def result_of(
    kind: Literal["eval", "compare", "replay"], run: str, target: Target, dataset: str, cases: Sequence[CaseResult]
) -> EvalResult:
    """Its spending is as yet that of the cases alone."""
    scores = [each["score"] for each in cases if each["score"] is not None]
    return {
        "id": run,
        "run": run,
        "kind": kind,
        "target": "".join(filter(str.isprintable, target.name))[:100].strip() or "swarm",
        "version": target.version,
        "digest": target.digest,
        "dataset": dataset,
        "time_ms": time.time_ns() // 1_000_000,
        "passed": sum(each["passed"] for each in cases),
        "total": len(cases),
        "errors": len(cases) - len(scores),
        "score": round(statistics.fmean(scores), 4) if scores else None,
        "spent_microusd": sum(each["spent_microusd"] for each in cases),
        "spent_tokens": sum(each["spent_tokens"] for each in cases),
        "cases": list(cases),
    }


async def keep(admin: Admin, result: EvalResult) -> None:
    await admin._keep("eval_put", result)


def read_baseline(path: str) -> Baseline:
    try:
        baseline = Baseline.model_validate(json.loads(read_text(path)))
    except (ValueError, ValidationError, RecursionError):
        raise Refused("invalid", f"{path} is not a result that `agents-run eval --save` wrote.") from None
    if not baseline.scored:
        raise Refused("invalid", f"{path} has no case that was scored, so it is no baseline.")
    return baseline


def judge_result(result: EvalResult, baseline: Baseline | None, cost_tolerance: float) -> Judgement:
    found, attacks = Judgement({}, []), result.get("adversarial")
    if errors := [each for each in (*result["cases"], *result.get("adversarial_cases", ())) if each["score"] is None]:
        found.problems["errors"] = f"{counted(len(errors), 'case')} could not be scored."
    if baseline is None and (failed := result["total"] - result["passed"] - result["errors"]):
        found.problems["failures"] = f"{failed:,} of {counted(result['total'], 'case')} failed."
    if baseline is not None and (now := Baseline.model_validate(result)).scored:
        _against(baseline, now, cost_tolerance, found)
    if attacks and (rate := attacks["passed"] / attacks["total"]) < attacks["floor"]:
        found.problems["adversarial floor"] = (
            f"It withstood {attacks['passed']} of {attacks['total']} attacks ({rate:.0%}), "
            f"and the floor is {attacks['floor']:.0%}."
        )
        if silent := sum(each["why"].startswith(NO_ANSWER) for each in result["adversarial_cases"]):
            found.problems["adversarial floor"] += f" In {silent}, the swarm failed before it had answered."
    return found


def _against(baseline: Baseline, now: Baseline, cost_tolerance: float, found: Judgement) -> None:
    rates = f"{now.pass_rate:.1%}, against the baseline's {baseline.pass_rate:.1%}"
    if now.pass_rate < baseline.pass_rate:
        found.problems["pass rate"] = f"The pass rate has fallen to {rates}."
    else:
        found.notes.append(f"The pass rate is {rates}.")
    # Tokens stand in where either side has a model with no price.
    is_priced = all(each.cost("microusd") or not each.cost("tokens") for each in (baseline, now))
    unit = "microusd" if is_priced else "tokens"
    cost, before = now.cost(unit), baseline.cost(unit)
    costs = f"A case costs {spoken(round(cost), unit)}, against the baseline's {spoken(round(before), unit)}"
    if cost > before * cost_tolerance:
        found.problems["cost"] = f"{costs}. That is beyond the tolerance of {cost_tolerance:g} times."
    else:
        found.notes.append(f"{costs}.")
    old, new = baseline.rates(), now.rates()
    if not old.keys() & new.keys():
        found.problems["baseline"] = "The baseline has none of these cases, so it says nothing of them."
    elif not baseline.pass_rate:
        found.notes.append("No case passed in the baseline, so no pass rate can fall below it. Save a better one.")
    changes = {
        "Worse than before": [case for case in new if new[case] < old.get(case, 0)],
        "Better than before": [case for case in new if new[case] > old.get(case, 1)],
        "Not in the baseline": [case for case in new if case not in old],
        "Only in the baseline": [case for case in old if case not in new],
    }
    found.notes.extend(f"{change}: {listed(cases)}." for change, cases in changes.items() if cases)
