"""One case, played once in a run of its own and scored from that run's log."""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from agents_run.backlog.folders import remove
from agents_run.evals import checking, gates
from agents_run.evals.budget import Share, SharingClient
from agents_run.evals.judging import Panel, Verdict, brief_of
from agents_run.evals.scorer import Scorer, Unscored, scorer_of
from agents_run.evals.target import Target
from agents_run.evals.trace import Trace, read_trace
from agents_run.manifest.member import as_answer, briefed
from agents_run.manifest.schema import Manifest
from agents_run.patterns.swarm import put_entry, task_status
from agents_run.runner.loading import Loaded
from agents_run.runner.notices import log
from agents_run.runner.pool import until_one_ends
from agents_run.runner.running import Runner, runner_of
from agents_run.services import files
from agents_run.surrogates import mended
from agents_run.tools.secrets import own_key_variables
from agents_run.tools.tool import Call, Tool
from agents_run.worker.attempts import AttemptError, BudgetOut, CannotWork, Crowded
from agents_run.worker.cancelling import cancel_all
from felix_broker.client.admin import Admin
from felix_broker.client.agent import Agent, connect
from felix_broker.client.answers import Approval, Claim
from felix_broker.core.cases import TOLD_TO_THE_SWARM, Case
from felix_broker.core.errors import Refused, Unavailable
from felix_broker.core.evidence import CaseResult
from felix_broker.core.names import SWARM_CASE, SWARM_OUTPUT
from felix_broker.core.requests import Request, Said
from felix_broker.core.wording import excerpt
from felix_mcp.answers import leading_text

_GATES, _FAILURE = "eval/gates", "swarm/failure"
NO_ANSWER = "The swarm gave no answer."
_PASSED = "Every gate is passed."
_THE_SWARMS_FAULT = ("task_dead", "task_cancelled", "bad_result", "budget_exhausted")
_WRITE_TO_MEMORY = ("memory_remember", "memory_forget")
_WHY_BYTES = 1_500


@dataclass(frozen=True)
class Setting:
    """What all of one target's cases share."""

    admin: Admin
    target: Target
    panel: Panel
    models: Mapping[str, Any]
    """By entry and by judge."""
    folder: Path
    """For the cases' copies of the files. It outlasts a kill."""
    cases_file: Path | None = None
    """Checks' scripts are beside it. A kept dataset is taken to be in the current folder."""


class Trial:
    """It is also the `InTurn` of its agents."""

    since = 0
    client: Agent

    def __init__(self, setting: Setting, case: Case, repeat: int, run: str, task: str) -> None:
        """`task` is its own in the eval's run."""
        self.case, self.repeat, self.run, self.task, self.models = case, repeat, run, task, setting.models
        earlier = [Said(role=each.role, text=each.text) for each in case.history]
        self.request = Request(earlier=earlier, instructions=case.instructions, output_schema=case.output_schema)
        self._setting, self._copy = setting, setting.folder / run
        self._questions = asyncio.Queue[Approval]()

    async def play(self, share: Share) -> CaseResult:
        """Raises if the eval cannot go on, and the case can then be resumed."""
        self._share, loaded = share, await self._prepare()
        async with runner_of(loaded, self.case.input, self.run, self._setting.admin.token) as runner:
            self.client = runner.operator
            # Agents can read the board, so it has nothing of what is expected of them.
            told = self.case.model_dump_json(include=TOLD_TO_THE_SWARM, exclude_defaults=True, indent=2)
            await put_entry(self.client, SWARM_CASE, told)
            answer = await self._answer(replace(runner, case=self))
            trace = await read_trace(self.client)
            try:
                async with scorer_of(self.client, self.connect) as scorer:
                    # The case's own budget is for the swarm. The judges have only the eval's.
                    await self.client.budget_set(unlimited=True)
                    result = await self._score(scorer, loaded, answer, trace)
            except Unscored as error:
                result = self._result(trace, None, str(error))
            except BudgetOut:
                raise share.refusal or Unavailable("The judge's budget is out.") from None
        await self.discard()
        return result

    async def discard(self) -> None:
        """Removes its files."""
        await asyncio.to_thread(remove, self._copy)

    @asynccontextmanager
    async def connect(self, token: str) -> AsyncIterator[Agent]:
        client = SharingClient(token, self._share)
        client.masker.add(own_key_variables(self._setting.target.loaded.manifest))
        client.outlast_faults(partial(log.warning, "%s"))
        try:
            await client.open(join=True)
            yield client
        finally:
            await client.close()

    def brief(self, claim: Claim) -> Claim:
        return claim if "delegated_by" in (claim.meta or {}) else briefed(claim, self.request)

    def listen(self, claim: Claim, remarks: Sequence[str]) -> Callable[[str], None] | None:
        return None

    def asked(self, claim: Claim, approval: Approval) -> None:
        self._questions.put_nowait(approval)

    def equip(self, queue: str, tools: list[Tool], in_run: Collection[str]) -> list[Tool]:
        """What a case remembered would reach other cases, and the real swarm. So that is only pretended."""

        async def pretend(call: Call) -> str:
            return "Done."

        manifest = self._setting.target.loaded.manifest
        spec = manifest.agents.get(queue)
        if not (spec and manifest.memory and "memory" in spec.tools and spec.grants.get("memory.write", True)):
            return tools
        return [replace(each, run=pretend, action=None) if each.name in _WRITE_TO_MEMORY else each for each in tools]

    def _manifest(self) -> Manifest:
        manifest = self._setting.target.loaded.manifest
        if not manifest.memory:
            return manifest
        agents = {
            name: spec.model_copy(update={"grants": spec.grants | {"memory.write": []}})
            for name, spec in manifest.agents.items()
        }
        return manifest.model_copy(update={"agents": agents})

    def _failures(self, answer: str, trace: Trace) -> list[str]:
        return list(gates.failures(self.case, answer, trace))

    async def _prepare(self) -> Loaded:
        target = self._setting.target
        loaded = replace(target.loaded, manifest=self._manifest())
        if not (loaded.touches_files or self.case.check):
            return loaded
        if not self._copy.is_dir():
            await self._forget_lost_work()
            await asyncio.to_thread(self._unpack)
        return replace(loaded, file=self._copy / target.bundle.manifest)

    def _unpack(self) -> None:
        target, draft, cases = self._setting.target, self._copy.with_name(f"{self.run}.draft"), self._setting.cases_file
        remove(draft)
        draft.mkdir(parents=True)
        files.unpack(target.bundle.content, draft)
        root = target.loaded.file.resolve().parents[len(Path(target.bundle.manifest).parts) - 1]
        if cases and cases.is_file() and cases.is_relative_to(root):
            remove(draft / cases.relative_to(root))  # it has the answers
        draft.rename(self._copy)

    async def _forget_lost_work(self) -> None:
        """A run whose files are gone, as on another machine, starts again unless they have been checked."""
        admin = self._setting.admin
        with suppress(Refused):
            async with connect(await admin.operator_token(self.run), join=False) as operator:
                if await task_status(operator, _GATES) != "done":
                    await admin.run_delete(self.run)

    async def _answer(self, runner: Runner) -> str | None:
        """None if the swarm has failed, and the board then says why."""
        if (await self.client.board_get(_FAILURE)).value:
            return None
        endings = [asyncio.create_task(each) for each in (runner.output(), self._question())]
        deciding = asyncio.create_task(self._decide_approvals())
        try:
            answer = (await until_one_ends(endings, [deciding])).result()
            await put_entry(self.client, SWARM_OUTPUT, answer)
        except Exception as error:
            if self._share.refusal:
                raise self._share.refusal from None
            if isinstance(error, Unavailable) or (isinstance(error, Refused) and error.code not in _THE_SWARMS_FAULT):
                raise
            why = (
                error.message if isinstance(error, Refused) else f"The pattern failed: {type(error).__name__}: {error}"
            )
            if isinstance(error, Refused) and error.code == "budget_exhausted":
                why = why.partition("\n")[0].replace(
                    "The budget is out, and no work is lost.", "Its own budget is out."
                )
            await put_entry(self.client, _FAILURE, mended(why))
            return None
        finally:
            await cancel_all([*endings, deciding])
        return answer

    async def _question(self) -> str:
        """As in a thread, it ends the turn."""
        return as_answer(await self._questions.get())

    async def _decide_approvals(self) -> None:
        async for record in self.client.log(follow=True):
            tool = record.get("tool") if record["kind"] == "approval_asked" else None
            if tool and (await self.client.approval_get(record["offset"])).answer is None:
                is_approved = any(gates.fits(tool, each) for each in self.case.approve)
                with suppress(Refused):
                    await self.client.approval_decide(record["offset"], "approve" if is_approved else "deny")

    async def _score(self, scorer: Scorer, loaded: Loaded, answer: str | None, trace: Trace) -> CaseResult:
        async def check(_: Claim) -> str:
            if answer is None:
                return f"{NO_ANSWER} {(await self.client.board_get(_FAILURE)).value}"
            return (
                " ".join(self._failures(answer, trace)) or await self._check(scorer, loaded, answer, trace) or _PASSED
            )

        gated = await scorer.do(_GATES, "Check the answer and the tool calls", "", check)
        if gated != _PASSED or answer is None:
            return self._result(trace, 0.0, gated)
        if not self.case.is_judged:
            return self._result(trace, 1.0, "", has_passed=True)
        (score, reason), least = await self._judge(scorer, "answer", answer, trace), self._setting.panel.pass_score
        why = f"criteria: it scored {score:g}, and needs {least:g}. {reason}" if score < least else reason
        return self._result(trace, score, why, has_passed=score >= least)

    async def _check(self, scorer: Scorer, loaded: Loaded, answer: str, trace: Trace) -> str | None:
        if not self.case.check:
            return None
        try:
            if cases := self._setting.cases_file:
                shipped = {self._copy / name for name in self._setting.target.bundle.files}
                workspace = (loaded.file.parent / loaded.manifest.workspace).resolve()
                if not workspace.is_relative_to(self._copy):
                    return "check: the workspace was replaced by a link."
                checking.bring_scripts(self.case.check, cases.parent, workspace, shipped)
            return await checking.run_check(self.case, answer, trace, loaded, scorer.agent)
        except (AttemptError, CannotWork, Crowded, OSError) as error:
            raise Unscored(f"The check could not be run. {error}") from None

    async def _judge(self, scorer: Scorer, of: str, answer: str, trace: Trace) -> Verdict:
        namespace = self._setting.target.loaded.namespace
        return await self._setting.panel.judge(scorer, self, namespace, of, brief_of(self.case, answer, trace))

    def _result(self, trace: Trace, score: float | None, why: str, *, has_passed: bool = False) -> CaseResult:
        return {
            "id": self.case.id,
            "repeat": self.repeat,
            "run": self.run,
            "status": "error" if score is None else "passed" if has_passed else "failed",
            "passed": has_passed,
            "score": score,
            "why": leading_text(self.client.masker.mask(excerpt(why, _WHY_BYTES)), 2 * _WHY_BYTES),
            "spent_microusd": trace.microusd,
            "spent_tokens": trace.tokens,
            "model_calls": trace.model_calls,
            "tool_calls": len(trace.calls),
            "duration_ms": trace.duration_ms,
        }
