"""What happens around an agent's attempt at a task: its clone is made ready, and a coder's work is taken out of it."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

from agents_run.backlog import briefs
from agents_run.backlog.branch import BRANCH_GONE, Branch, plain_message
from agents_run.backlog.clones import Clones, Start
from agents_run.backlog.git import in_thread
from agents_run.backlog.job import Job
from agents_run.backlog.protection import Forbidden
from agents_run.backlog.slots import Slot
from agents_run.backlog.states import STEP, ChangeState, Setback, States, Work
from agents_run.manifest.member import Member
from agents_run.surrogates import mended
from agents_run.worker.attempts import AttemptError, BudgetOut, CannotWork
from felix_broker.client.agent import Agent
from felix_broker.client.answers import Claim
from felix_broker.core import limits
from felix_broker.core.errors import Refused
from felix_broker.core.inert import inert
from felix_broker.core.wording import marked

Handler = Callable[[Claim], Awaitable[str]]

_NOBODYS_FAULT = ("git_failed", "disk_failed", "sandbox_unavailable", BRANCH_GONE)
_CRASHES_BEFORE_A_PAUSE = 6
_LONGEST_PAUSE_S = 60
_SUMMARY_CHARS = 2_000
_REFUSALS_LOGGED = limits.REFUSALS_LOGGED_PER_S // 2


class Attempts:
    def __init__(self, job: Job, states: States, branch: Branch, clones: Clones) -> None:
        self._coding = defaultdict[str, asyncio.Lock](asyncio.Lock)
        """By change, held while a coder has it."""
        self._repository, self._states, self._branch = job.repository, states, branch
        self._crashes_in_a_row = 0
        self._clones, self._protection = clones, job.protection

    def around(self, run: Handler, member: Member, slot: Slot) -> Handler:
        in_use = asyncio.Lock()

        async def handle(claim: Claim) -> str:
            # An agent that waits for a delegate may do that task itself, and then in the same clone.
            if in_use.locked():
                return await run(claim)
            async with in_use:
                try:
                    return await self._attempt(run, member, slot, claim)
                except Refused as refusal:
                    if refusal.code in _NOBODYS_FAULT:
                        raise CannotWork(refusal) from None
                    raise

        return handle

    async def back_off(self) -> None:
        """While a provider is down every round fails at once, and the whole list would be spent in a minute."""
        if (excess := self._crashes_in_a_row - _CRASHES_BEFORE_A_PAUSE) >= 0:
            await asyncio.sleep(min(2 ** min(excess, 10), _LONGEST_PAUSE_S))

    async def handed_in(self, state: ChangeState) -> Work | None:
        """Once its round's task has ended. Only what was taken out of a clone counts, never the task's result."""
        async with self._coding[state.id]:
            await in_thread(self._clones.forget, state.step("code"))
            work = state.work_of_round
        crashed = work is None or (work.problem is not None and work.problem.kind == "crash")
        self._crashes_in_a_row = self._crashes_in_a_row + 1 if crashed else 0
        return work

    async def _attempt(self, run: Handler, member: Member, slot: Slot, claim: Claim) -> str:
        step = STEP.fullmatch(claim.task)
        state = self._states.changes.get(step["change"]) if step else None
        if state and claim.task == state.step("code"):
            async with self._coding[state.id]:
                if state.work_of_round is None:
                    await self._code(run, member, slot, claim, state)
            assert state.work is not None
            problem = state.work.problem
            return problem.text if problem and problem.kind in ("crash", "budget") else state.work.summary
        work = state.work if state and claim.task == state.step("review") else None
        commit = (work and work.commit) or await in_thread(self._branch.tip)
        await slot.fill(commit, commit)
        await slot.set_up(member.agent, commit, commit)
        slot.tell(_variables(state) if state and work else {})
        result = await run(claim)
        try:
            return briefs.read_review(result).model_dump_json() if work else result
        except ValueError as error:
            raise AttemptError(str(error)) from None

    async def _code(self, run: Handler, member: Member, slot: Slot, claim: Claim, state: ChangeState) -> None:
        grants = (await member.agent.status())["grants"].get("lease.take", [])
        start = await in_thread(self._clones.unpark, slot, claim.task)
        if start is None:
            start = await self._prepare(member.agent, slot, claim, state.work, grants)
        # A model goes on with its conversation, and a host looks at what is there. A command would do it all twice.
        if not member.spec.command:
            await in_thread(self._clones.begin, slot, start)
        slot.tell(_variables(state))
        claim.body = mended("\n\n".join(filter(None, [claim.body, start.news])))
        try:
            said, problem = await _outcome(run(claim))
            work = Work(task=claim.task, base=start.base, summary=mended(_shortened(said)), problem=problem)
            work.procedure = vars(claim).get("procedure")
            await self._take_out(member.agent, slot, start, state, work, grants)
        except BaseException:
            await in_thread(self._clones.park, slot.folder)
            raise
        # The board first: a ref that it does not name would be missing from the report.
        state.work, state.ref = work, work.commit and self._branch.work_ref(state.id)
        await self._states.save(state)
        await in_thread(self._branch.keep, state.id, work.commit)
        await in_thread(self._clones.end, slot)

    async def _prepare(self, agent: Agent, slot: Slot, claim: Claim, work: Work | None, grants: Sequence[str]) -> Start:
        tip = await in_thread(self._branch.tip)
        tree, conflicts = await in_thread(self._rebased, work, tip, grants)
        await slot.fill(tip, tree)
        news = [briefs.on_conflicts(conflicts)] if conflicts else []
        if failure := await slot.set_up(agent, tip, tree):
            news.append(f"Setting up your clone failed.\n{marked('data', str(failure))}")
        return Start(task=claim.task, base=tip, conflicts=conflicts, ignored=slot.ignored, news="\n\n".join(news))

    def _rebased(self, work: Work | None, tip: str, grants: Sequence[str]) -> tuple[str, list[str]]:
        """The work so far on the tip, less the edits that were refused."""
        if work is None or (commit := work.commit) is None:
            return tip, []
        if forbidden := self._protection.forbidden(work.base, commit, grants):
            tree = self._repository.undo(commit, (each.edit for each in forbidden))
            commit = self._repository.commit(tree, [work.base], "Work\n")
        return self._repository.rebase(commit, work.base, tip)

    async def _take_out(
        self, agent: Agent, slot: Slot, start: Start, state: ChangeState, work: Work, grants: Sequence[str]
    ) -> None:
        """Gives `work` its commit, and its problem if the diff alone shows one."""
        repository = self._repository
        try:
            tree = await slot.harvest(agent, start.base)
        except AttemptError as error:
            work.problem = Setback("crash", f"{error} This round's edits were dropped.")
            work.base, work.commit = (state.work.base, state.work.commit) if state.work else (work.base, None)
            return
        if tree == await in_thread(repository.tree, start.base):
            work.problem = work.problem or Setback("empty", f"The diff is empty: nothing was changed.{_said(work)}")
            return
        work.commit = await in_thread(repository.commit, tree, [start.base], plain_message(state.title, work.summary))
        work.diff = await self._states.keep_diff(await in_thread(repository.diff, start.base, work.commit, "--patch"))
        if forbidden := await in_thread(self._protection.forbidden, start.base, tree, grants):
            await log_refusals(agent, forbidden)
            work.problem = work.problem if work.problem and work.problem.kind == "budget" else refusal_of(forbidden)
        elif not work.problem and (files := await in_thread(repository.marked, start.base, tree, start.conflicts)):
            work.problem = Setback("markers", f"A conflict marker is left in:\n{briefs.paths_listed(files)}")


def refusal_of(forbidden: Sequence[Forbidden]) -> Setback:
    paths = briefs.paths_listed([f"{each.edit.path}: {each.reason}." for each in forbidden])
    return Setback("refused", f"The diff was refused, and these edits are dropped from the next round:\n{paths}")


async def log_refusals(agent: Agent, forbidden: Sequence[Forbidden]) -> None:
    for edit, reason in forbidden[:_REFUSALS_LOGGED]:
        path = inert(mended(edit.path)).encode()[-limits.KEY_BYTES :].decode(errors="ignore")
        with suppress(Refused):  # the refusal is the record
            await agent.call("backlog_change", path=path if path.strip() else repr(path), reason=reason)


async def _outcome(attempt: Awaitable[str]) -> tuple[str, Setback | None]:
    """A coder that fails has had its round. Tried again in the same one, it would not be told why."""
    try:
        return await attempt, None
    except BudgetOut as out:
        if not out.is_the_tasks_own:
            raise
        return "", Setback("budget", f"The change's own budget is spent. Raise it in the task file. {out.cause}")
    except AttemptError as error:
        if error.general:
            raise CannotWork(error.general) from None
        return "", Setback("crash", f"The coder failed. {error}")


def _variables(state: ChangeState) -> dict[str, str]:
    return {"FELIX_CHANGE": state.id, "FELIX_ROUND": str(state.rounds)}


def _shortened(said: str) -> str:
    """A program says what matters at the end."""
    return said.strip() if len(said) <= _SUMMARY_CHARS else f"…{said[-_SUMMARY_CHARS:].rstrip()}"


def _said(work: Work) -> str:
    return f" The coder said:\n{work.summary}" if work.summary else ""
