"""Every move of the branch goes through here, and is to a tree that has passed the checks."""

import asyncio
from contextlib import suppress
from typing import NoReturn

from agents_run.backlog.branch import Branch
from agents_run.backlog.checks import Checks, Verdict
from agents_run.backlog.git import GitFailed, in_thread
from agents_run.backlog.job import Job
from agents_run.backlog.options import BACKLOG
from agents_run.backlog.slots import Failure
from agents_run.backlog.states import Setback, States
from agents_run.backlog.steps import Steps
from felix_broker.core.errors import Refused
from felix_broker.core.wording import listed

_LOOK_EVERY_S = 0.5


class GreenBranch:
    def __init__(self, job: Job, states: States, steps: Steps, checks: Checks, branch: Branch, runs: int) -> None:
        """`runs` is how many checks earlier goes have posted."""
        self.landed: dict[str, str] = {}
        """The commit of each change that the branch has been seen to hold."""
        self.is_waiting = False
        self._job, self._repository, self._branch = job, job.repository, branch
        self._states, self._steps, self._checks, self._runs = states, steps, checks, runs
        self._read_up_to: str | None = None
        self._passed_over: set[str] = set()
        self._verifying = asyncio.Lock()
        self._is_warm = False

    async def read(self, tip: str) -> None:
        if tip != self._read_up_to:
            self.landed |= await in_thread(self._branch.landed, tip, self._read_up_to)
            self._read_up_to = tip

    async def check(self, commit: str, what: str, *, twice: bool = True) -> Verdict:
        tree = await in_thread(self._repository.tree, commit)
        if self._checks.has_passed(tree):
            return Verdict()
        verdicts = []

        async def work() -> Setback | str:
            verdicts.append(await self._checks.run(commit, tree, twice=twice, warms_cache=not self._is_warm))
            return f"{commit[:12]}: {verdicts[0]}"

        while not verdicts:  # the task may be cancelled, and only a run of the checks will do
            self._runs += 1
            await self._steps.do(f"{BACKLOG}/check-{self._runs}", f"Check {what}", work)
        self._is_warm |= verdicts[0].failure is None
        return verdicts[0]

    async def require_green(self, tip: str, name: str | None = None) -> None:
        """No change is blamed for a tip that was red without it."""
        async with self._verifying:
            verdict = await self.check(tip, name or self._branch.name)
        if verdict.flaky:
            await self._states.note("flaky", f"On {tip[:12]}, `{verdict.flaky}` failed and then passed. It is flaky.")
        if verdict.failure:
            where, failure = f"{name or self._branch.name} ({tip[:12]})", verdict.failure
            await self._states.note("red", f"It stopped: on {where} itself, `{failure.line}` {failure.how}.")
            self._refuse(tip, name or self._branch.name, failure)
        if self._states.about.checks != self._job.options.check:
            self._states.about.checks = self._job.options.check
            await self._states.save_about()

    async def catch_up(self, *, patiently: bool = True) -> str:
        """The tip, once it is known to be green and has what the user has committed to their base branch."""
        while True:
            if patiently:
                await self._until_free()
            await self.read(tip := await in_thread(self._branch.tip))
            base = self._states.about.base
            theirs = base and await in_thread(self._repository.resolve, f"refs/heads/{base}")
            may_move = patiently or not await in_thread(self._branch.user)
            if not (base and theirs and may_move and await self._take_in(tip, theirs, base)):
                await self.require_green(tip)
                return tip

    async def advance(self, new: str, old: str) -> bool:
        """False if the branch is no longer at `old`, or the user has just checked it out."""
        assert self._checks.has_passed(await in_thread(self._repository.tree, new))
        if await in_thread(self._branch.user) or not await in_thread(self._branch.move, new, old):
            return False
        await self.read(new)
        return True

    async def publish(self) -> None:
        """A push that fails holds nothing up, and is tried again after the next landing."""
        if (remote := self._job.options.push) is None:
            return
        try:
            try:
                await in_thread(self._branch.push, remote, await in_thread(self._branch.tip))
            except GitFailed:
                if not await self._take_in_remote(remote):
                    raise
                await in_thread(self._branch.push, remote, await in_thread(self._branch.tip))
            await self._states.note("push", None)
        except GitFailed as failure:
            said = " ".join(line for line in failure.said.split("\n") if not line.startswith("hint:"))
            await self._states.note("push", f"{self._branch.name} could not be pushed to {remote}: {said}")

    async def _take_in_remote(self, remote: str) -> bool:
        """Only if it is our own branch there, with commits on top. Somebody else's of the same name is left alone."""
        with suppress(GitFailed):
            theirs = await in_thread(self._branch.fetch, remote)
            landed = await in_thread(self._branch.landed, theirs) if theirs else {}
            if theirs and landed:
                await self._until_free()
                return await self._take_in(await in_thread(self._branch.tip), theirs, f"{remote}/{self._branch.name}")
        return False

    async def _take_in(self, tip: str, theirs: str, name: str) -> bool:
        """Says whether the branch may have moved. What conflicts or is red is passed over, until it moves again."""
        repository, merged = self._repository, theirs
        if theirs in self._passed_over or await in_thread(repository.contains, tip, theirs):
            return False
        problem = None
        if not await in_thread(repository.contains, theirs, tip):
            try:
                tree, conflicts = await in_thread(repository.merge, tip, theirs)
                problem = f"They conflict in {listed(conflicts)}." if conflicts else None
                message = f"Merge {name} into {self._branch.name}\n"
                merged = await in_thread(repository.commit, tree, [tip, theirs], message)
            except GitFailed as failure:
                problem = failure.said
        if not problem and (failed := (await self.check(merged, f"the new commits of {name}")).failure):
            problem = f"With them, `{failed.line}` {failed.how}."
        if problem:
            self._passed_over.add(theirs)
        else:
            await self.advance(merged, tip)
        note = f"{self._branch.name} goes on without the new commits of {name}. {problem}"
        await self._states.note(f"merge {name}", note if problem else None)
        return not problem

    async def _until_free(self) -> None:
        """Moved under a checkout, the branch would make the user's next commit undo what had landed."""
        while place := await in_thread(self._branch.user):
            self.is_waiting = True
            advice = "Switch to another branch there, or look at this one with `git switch --detach`."
            note = f"The merge queue waits, since {self._branch.name} is checked out in {place}."
            await self._states.note("waits", f"{note} {advice}")
            await asyncio.sleep(_LOOK_EVERY_S)
        self.is_waiting = False
        await self._states.note("waits", None)

    def _refuse(self, tip: str, name: str, failure: Failure) -> NoReturn:
        has_begun = any(state.rounds for state in self._states.changes.values())
        lines = [
            f"The checks fail on {name} ({tip[:12]}) with no change, so "
            + ("nothing can land. Commit a fix, and resume." if has_begun else "nothing was spent."),
            str(failure),
            "They run in a sandboxed clone, which has only what is committed, and no network unless you list a host.",
        ]
        if self._job.lent and "Read-only file system" in failure.output:
            lines.append(f"It sees {listed(self._job.lent)} read-only. To install afresh: --no-mount, or `mount: []`.")
        raise Refused("checks_failed", "\n".join(lines), {"commit": tip})
