"""What an eval is asked to do, and all that can be found wrong with that before a run is made."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from agents_run.evals import adversarial
from agents_run.evals.checking import checker_of
from agents_run.evals.evaluation import JOBS
from agents_run.evals.gates import fits
from agents_run.evals.judging import Panel
from agents_run.evals.target import Target
from agents_run.manifest.schema import AgentSpec, Budget, Manifest
from agents_run.runner.loading import Loaded
from agents_run.runner.notices import log
from agents_run.runner.running import require_keys
from agents_run.sandbox.probe import require_sandbox
from agents_run.worker import open_files
from felix_broker.core import limits
from felix_broker.core.cases import TOLD_TO_THE_SWARM, Case
from felix_broker.core.errors import Refused
from felix_broker.core.wording import listed

_NO_TEST = {*TOLD_TO_THE_SWARM, "approve"}


@dataclass(frozen=True)
class Asked:
    targets: Sequence[str]
    """One, or the two sides of a comparison."""
    cases: str | None
    """A file, or the name of a dataset."""
    repeat: int = 1
    jobs: int = JOBS
    run: str | None = None
    microusd: int | None = None
    judges: Sequence[str] = ()
    panel: str | None = None
    adversarial_floor: float | None = None
    """None if there are to be no attacks."""


def own_budget(manifest: Manifest) -> Budget:
    return manifest.evals.budget or manifest.budget or Budget()


def panel_for(asked: Asked, targets: Sequence[Target], cases: Sequence[Case]) -> Panel:
    """Both sides have the same, or the judges would be compared too."""
    manifests = [each.loaded.manifest for each in targets]
    manifest = max(manifests, key=lambda each: (bool(each.evals.judges), bool(each.judges)))
    judges = [AgentSpec(model=each) for each in asked.judges] or manifest.judges
    if len(judges) > limits.JUDGES:
        raise Refused("too_large", f"A panel may have at most {limits.JUDGES} judges.")
    judged = next((case for case in cases if case.is_judged), None)
    if judged and not judges:
        problem = f"The case {judged.id!r} needs a judge, and no agent has a model."
        raise Refused("invalid", f"{problem} Name one with --judge MODEL, or under `evals.judges` in the manifest.")
    prices = {name: price for each in manifests for name, price in each.prices.items()}
    return Panel.of(manifest.model_copy(update={"prices": prices}), judges if judged else [], asked.panel)


async def require_fit(
    asked: Asked, targets: Sequence[Target], panel: Panel, cases: Sequence[Case], budget: Budget
) -> None:
    if (
        count := (len(cases) + len(adversarial.attacks("")) * (asked.adversarial_floor is not None)) * asked.repeat
    ) > limits.CASES:
        raise Refused("too_large", f"An eval may play at most {limits.CASES:,} cases, and this is {count:,}.")
    has_money = asked.microusd is not None or budget.usd is not None
    for manifest in (panel.manifest, *(each.loaded.manifest for each in targets)):
        require_models(manifest, has_money=has_money)
    asks_nothing = [case.id for case in cases if not case.model_dump(exclude_defaults=True).keys() - _NO_TEST]
    if asks_nothing:
        log.warning("Warning: any answer at all will pass %s.", listed(asks_nothing))
    has_checks = any(case.check for case in cases)
    for target in targets:
        loaded, specs = target.loaded, target.loaded.manifest.agents.values()
        open_files.require(agents=asked.jobs * (sum(spec.count for spec in specs) + 2), commands=loaded.runs_programs)
        if loaded.needs_sandbox or (has_checks and checker_of(loaded.manifest).sandbox):
            await require_sandbox([])
        if unknown := _unknown_tools(loaded, cases):
            log.warning("Warning: %s has no tool that fits %s, which a case names.", target.title, listed(unknown))
        for warning in loaded.warnings + (target.bundle.warnings if loaded.touches_files or has_checks else []):
            log.warning("Warning: %s", warning)


def require_models(manifest: Manifest, *, has_money: bool) -> None:
    """With `has_money`, each must have a price too."""
    for spec in (each for each in manifest.agents.values() if each.model):
        from agents_run.model.handler import check_model

        priced = manifest.model_copy(update={"budget": Budget(usd=1) if has_money else None})
        for problem in check_model(spec.model_copy(update={"skills": []}), priced, Path()):
            raise Refused("invalid", problem)
    require_keys(manifest)


def _unknown_tools(loaded: Loaded, cases: Sequence[Case]) -> list[str]:
    """A misspelt one would never be forbidden. Those of a server or a program are not known beforehand."""
    specs = loaded.manifest.agents.values()
    if loaded.manifest.mcp_servers or any(spec.command or spec.host or spec.skills for spec in specs):
        return []
    names = [name for each in loaded.sets.values() for name in each.names or ()]
    globs = {
        glob: None for case in cases for glob in (*case.forbidden_tools, *case.required_tool_sequence, *case.approve)
    }
    return [glob for glob in globs if glob != "*" and not any(fits(name, glob) for name in names)]
