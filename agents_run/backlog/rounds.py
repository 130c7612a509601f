"""One change, from its first round until it lands or fails. A resume plays the open round again from its start."""

from contextlib import suppress
from dataclasses import dataclass, replace

from agents_run.backlog import briefs
from agents_run.backlog.attempts import Attempts
from agents_run.backlog.branch import Branch
from agents_run.backlog.changes import Change
from agents_run.backlog.checks import Checks
from agents_run.backlog.git import in_thread
from agents_run.backlog.green_branch import GreenBranch
from agents_run.backlog.job import Job
from agents_run.backlog.merge_queue import MergeQueue
from agents_run.backlog.states import ChangeState, Setback, Stage, States, Status, Work
from agents_run.backlog.steps import Steps, cause_of
from agents_run.tools import remembering
from felix_broker.client.answers import Claim
from felix_broker.core.errors import Refused
from felix_broker.core.fields import present
from felix_broker.core.records import ItemKind

KINDS_OF_STEP = ("code", "check", "review", "merge")
FINAL = ("budget", "denied")
"""Setbacks that another round cannot mend."""

_OVERTAKEN = ("conflict", "clash")
_LESSONS = ("check", "clash", "rejected", "refused")
"""Setbacks worth remembering even if a later round lands."""
_LESSON_CHARS = 800
_REASONS_CHARS = 8_000


class _NoVerdict(Exception):
    """The reviewer has failed. That is no reason to pay the coder again, so the round stays open for a resume."""


def has_rounds_left(state: ChangeState, rounds: int) -> bool:
    used = state.rounds - state.rounds_before
    return state.in_round or not used or (used < rounds and not (state.setback and state.setback.kind in FINAL))


@dataclass(frozen=True)
class Rounds:
    job: Job
    states: States
    steps: Steps
    branch: Branch
    checks: Checks
    green: GreenBranch
    queue: MergeQueue
    attempts: Attempts

    async def carry(self, change: Change) -> None:
        state = self.states.changes[change.id]
        try:
            if isinstance(claim := await self.steps.claim(change.id), str):
                await self.steps.cancel(map(state.step, KINDS_OF_STEP))
                state.in_round = False
                await self.end(state, "skipped", claim)
            else:
                # An operator may have updated the task.
                await self._rounds(replace(change, title=claim.title, body=claim.body or ""), state, claim)
        finally:
            self.queue.turns.end(change.id)

    async def mark_landed(self, state: ChangeState, commit: str) -> None:
        await in_thread(self.branch.keep, state.id, None)
        if state.work and state.work.procedure:
            await self._remember(state.work.procedure, "procedure")
        state.commit, state.ref, state.setback, state.in_round = commit, None, None, False
        if isinstance(claim := await self.steps.claim(state.id), Claim):
            summary = state.work.summary if state.work else ""
            await self.steps.agent.task_complete(claim, f"Landed as {state.commit}.\n\n{summary}".strip())
        await self.end(state, "landed")

    async def end(self, state: ChangeState, status: Status, why: str | None = None) -> None:
        state.status, state.stage, state.why = status, "waiting", why
        await self.states.save(state)

    async def _rounds(self, change: Change, state: ChangeState, claim: Claim) -> None:
        why = None
        try:
            while change.id not in self.green.landed and has_rounds_left(state, self.job.options.rounds):
                await self._wait_for_turn(state)
                if not state.in_round:
                    await self.attempts.back_off()
                    state.rounds, state.in_round, state.terms = state.rounds + 1, True, self.job.terms
                if setback := await self._round(change, state, claim):
                    if setback.kind in _LESSONS:
                        await self._remember_failure(change, setback.text)
                    state.setback, state.in_round = setback, False
                    await self.states.save(state)
        except _NoVerdict as failure:
            why = f"The reviewer gave no verdict. {failure}"
        if commit := self.green.landed.get(change.id):
            await self.mark_landed(state, commit)
            return
        why = why or (state.setback.text if state.setback else "")
        await self._remember_failure(change, why)
        # The task first: a failed change whose task is not dead is one that an operator has requeued.
        await self.steps.agent.task_fail(claim, why, retry=False)
        await self.end(state, "failed", why)

    async def _remember_failure(self, change: Change, why: str) -> None:
        """The start of a reason says what failed, and its end usually says how."""
        why = why if len(why) <= 2 * _LESSON_CHARS else f"{why[:_LESSON_CHARS]}\n…\n{why[-_LESSON_CHARS:]}"
        await self._remember(f'The change "{change.title}" did not land. {why}', "note")

    async def _remember(self, text: str, kind: ItemKind) -> None:
        if memory := self.job.manifest.memory:
            box = self.job.manifest.sandbox_of(self.job.manifest.agents[self.job.coder])
            await remembering.keep(self.steps.operator, memory, text, kind, untrusted=not box or bool(box.network))

    async def _wait_for_turn(self, state: ChangeState) -> None:
        if state.work and state.setback and state.setback.kind in _OVERTAKEN:
            # With one round left, even a change to other files must not get in ahead of it.
            is_last = state.rounds + (not state.in_round) == state.rounds_before + self.job.options.rounds
            paths = None if is_last else await in_thread(self.queue.paths_of, state.work)
            self.queue.turns.take(state.id, paths)
            if not state.in_round and not self.queue.turns.may_go(state.id, paths):
                await self._enter(state, "waiting")
                await self.states.until(lambda: self.queue.turns.may_go(state.id, paths))

    async def _round(self, change: Change, state: ChangeState, claim: Claim) -> Setback | None:
        if isinstance(work := await self._code(change, state), Setback):
            return work
        message = self.branch.message(change.id, change.title, change.body)
        if setback := await self._check(state, work, message):
            return setback
        if setback := await self._review(change, state, work) or await self._approve(change, state, work):
            return setback
        return await self._merge(state, work, message, claim)

    async def _merge(self, state: ChangeState, work: Work, message: str, claim: Claim) -> Setback | None:
        async def merge() -> Setback | str:
            await self.steps.agent.task_extend(claim)  # which fails if the change has been cancelled
            outcome = await self.queue.land(state, work, message, paths)
            return outcome if isinstance(outcome, Setback) else f"Landed as {outcome}."

        paths = await in_thread(self.queue.paths_of, work)
        state.edited_checks = sorted(paths.intersection(self.job.scripts))
        await self._enter(state, "merging")
        outcome = await self.steps.do(state.step("merge"), f"Merge: {claim.title}", merge)
        if isinstance(outcome, Setback):
            return outcome
        if state.id in self.green.landed:
            return None
        return Setback("conflict", "It had landed, but the branch was then set back to before it.")

    async def _code(self, change: Change, state: ChangeState) -> Work | Setback:
        task = state.step("code")
        await self._enter(state, "coding")
        brief = briefs.for_coder(self.job, change, state, [self.states.changes[each] for each in change.after])
        # What has begun is finished before anything new.
        fields = {"priority": "high" if state.rounds > 1 else "normal", **await self._budget_left(change, state)}
        about = briefs.about(self.job, f"{change.title}\n{change.body}")
        done = await self.steps.ask(task, self.job.coder, change.title, brief, **fields, **present(meta=about or None))
        if work := await self.attempts.handed_in(state):
            return work
        cause = "It ended its own task, so its work was not taken." if done.status == "done" else cause_of(done)
        return Setback("crash", f"The coder failed. {cause}")

    async def _budget_left(self, change: Change, state: ChangeState) -> dict[str, int]:
        left = dict(change.budget)
        for number in range(1, state.rounds) if left else ():
            with suppress(Refused):  # a kill came before that round's task
                spent = await self.steps.operator.budget_get(task=f"{change.id}/code-{number}")
                used = {"microusd": spent["spent_microusd"], "tokens": spent["spent_tokens"]}
                left = {unit: max(amount - used[unit], 0) for unit, amount in left.items()}
        return {f"budget_{unit}": amount for unit, amount in left.items()}

    async def _check(self, state: ChangeState, work: Work, message: str) -> Setback | None:
        async def check() -> Setback | str:
            if work.problem:
                return work.problem
            tip = await in_thread(self.branch.tip)
            if isinstance(candidate := await in_thread(self.queue.rebased, work, message, tip), Setback):
                return candidate
            verdict = await self.checks.of_a_change(*candidate)
            if verdict.failure:
                await self.green.require_green(tip)
                return Setback("check", f"A check failed. {verdict.failure}")
            if verdict.flaky:
                state.flaky = verdict.flaky
                await self.states.save(state)
            return str(verdict)

        if not work.problem:
            await self._enter(state, "checking")
        outcome = await self.steps.do(state.step("check"), f"Check: {state.title}", check)
        return outcome if isinstance(outcome, Setback) else None

    async def _review(self, change: Change, state: ChangeState, work: Work) -> Setback | None:
        if self.job.reviewer is None:
            return None
        await self._enter(state, "reviewing")
        files, diff = await self._diff(work, "--stat=200"), await self._diff(work, "--patch")
        brief = briefs.for_reviewer(self.job, change, work.summary, files, diff)
        task, meta = state.step("review"), {"output_schema": briefs.Review.model_json_schema()}
        meta |= briefs.about(self.job, f"{change.title}\n{change.body}")
        done = await self.steps.ask(task, self.job.reviewer, f"Review: {change.title}", brief, meta=meta)
        if done.status != "done":
            raise _NoVerdict(cause_of(done))
        try:
            review = briefs.read_review(done.result or "")
        except ValueError as error:
            return Setback("crash", f"The reviewer gave no verdict. {error}")
        state.review = review.reasons[:_REASONS_CHARS]
        return Setback("rejected", f"The reviewer rejected it:\n{state.review}") if review.verdict == "reject" else None

    async def _approve(self, change: Change, state: ChangeState, work: Work) -> Setback | None:
        if "merge" not in self.job.options.approvals:
            return None
        await self._enter(state, "approving")
        question = f"{change.title}\nSee it with: git show {work.commit}\n{await self._diff(work, '--stat=100,60,20')}"
        approved, note = await self.steps.approved(state.step("merge"), "merge", question, change.id)
        if approved:
            return None
        return Setback("rejected", f"A person sent it back:\n{note}") if note else Setback("denied", "It was denied.")

    async def _diff(self, work: Work, form: str) -> str:
        return await in_thread(self.job.repository.diff, work.base, work.commit or work.base, form)

    async def _enter(self, state: ChangeState, stage: Stage) -> None:
        state.stage = stage
        await self.states.save(state)
