"""One real turn played again by a canary. Its tools are answered from the turn's log, so nothing is done twice."""

import json
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import cast

from agents_run.evals.recorded import Recorded
from agents_run.evals.scorer import Scorer
from agents_run.evals.trace import ToolUse, Trace
from agents_run.evals.trial import NO_ANSWER, Setting, Trial
from agents_run.manifest.schema import Manifest
from agents_run.runner.loading import Loaded
from agents_run.tools.tool import Call, Code, Tool, ToolError
from felix_broker.client.answers import Claim
from felix_broker.core.evidence import CaseResult
from felix_broker.core.roles import MEMORY_ACTIONS

_NOT_RECORDED = "This call cannot be made now. Answer as well as you can without it."


class Replay(Trial):
    def __init__(self, setting: Setting, recorded: Recorded, thread: str, run: str, task: str) -> None:
        continuous = setting.target.loaded.manifest.evals.continuous
        assert continuous is not None
        # Its calls have no effect, so those that a policy or a guardrail asks about are approved.
        case = recorded.case.model_copy(update={"criteria": continuous.criteria, "approve": ["*"]})
        super().__init__(setting, case, 1, run, task)
        self._recorded, self._thread = recorded, thread
        self._calls = defaultdict[tuple[str, str], list[ToolUse]](list)
        for each in recorded.trace.calls:
            self._calls[each.name, _canonical(each.arguments)].append(each)

    def brief(self, claim: Claim) -> Claim:
        """The space may by now hold the stable version's answer, so the canary gets what was recalled then."""
        memory = self._setting.target.loaded.manifest.memory
        claim.recalled = self._recorded.trace.recalled[: memory.recall] if memory else []
        return super().brief(claim)

    def equip(self, queue: str, tools: list[Tool], in_run: Collection[str]) -> list[Tool]:
        return [
            each
            if each.name in in_run or each.name == "ask_user"
            else replace(
                each,
                run=partial(self._from_the_log, each.name),
                action=None if each.action in MEMORY_ACTIONS else each.action,
                repeatable=True,
            )
            for each in tools
        ]

    async def _from_the_log(self, tool: str, call: Call) -> str:
        """The same call again gets the next answer that it had then, and after that the last."""
        if not (found := self._calls.get((tool, _canonical(json.dumps(call.arguments))))):
            raise ToolError("permission_denied", _NOT_RECORDED)
        use = found.pop(0) if len(found) > 1 else found[0]
        if use.code:
            raise ToolError(cast("Code", use.code), use.result.removeprefix(f"{use.code}: "))
        return use.result

    def _manifest(self) -> Manifest:
        manifest = self._setting.target.loaded.manifest
        agents = {name: spec.model_copy(update={"approvals": []}) for name, spec in manifest.agents.items()}
        return manifest.model_copy(update={"agents": agents, "memory": None})

    async def _score(self, scorer: Scorer, loaded: Loaded, answer: str | None, trace: Trace) -> CaseResult:
        """Each answer is judged alone, so that neither gains by coming first."""
        result = await super()._score(scorer, loaded, answer, trace)
        stable = await self._judge(scorer, "stable", self._recorded.answer or "", self._recorded.trace)
        return result | {"stable_score": stable.score}

    def _result(self, trace: Trace, score: float | None, why: str, *, has_passed: bool = False) -> CaseResult:
        """A result outlasts the thread, so it has none of the words that a judge or an error may quote."""
        refused = sum(each.result.endswith(_NOT_RECORDED) for each in trace.calls)
        if why.startswith(NO_ANSWER) or score is None:
            why = f"{'A judge gave no verdict.' if score is None else NO_ANSWER} Its run says why."
        else:
            why = "" if has_passed else f"It scored {score:g}. The judge's reason is in its run."
        why += f" {refused:,} of its tool calls had no answer on the thread's log, and were refused." * bool(refused)
        return super()._result(trace, score, why.strip(), has_passed=has_passed) | {"thread": self._thread}


def _canonical(arguments: str) -> str:
    try:
        return json.dumps(json.loads(arguments), sort_keys=True)
    except (ValueError, RecursionError):
        return arguments
