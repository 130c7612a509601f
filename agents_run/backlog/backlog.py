"""One go at a backlog: it is made ready before any agent starts, played, and cleared away."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from agents_run.backlog.attempts import Attempts
from agents_run.backlog.branch import BRANCH_GONE, Branch, free_name
from agents_run.backlog.changes import Change
from agents_run.backlog.checks import Checks
from agents_run.backlog.clones import Clones
from agents_run.backlog.git import in_thread
from agents_run.backlog.green_branch import GreenBranch
from agents_run.backlog.job import Job
from agents_run.backlog.listing import list_changes
from agents_run.backlog.merge_queue import MergeQueue
from agents_run.backlog.options import BACKLOG
from agents_run.backlog.outcome import headline
from agents_run.backlog.planning import make_plan, read_plan
from agents_run.backlog.repository import Repository
from agents_run.backlog.rounds import Rounds
from agents_run.backlog.scheduler import Scheduler
from agents_run.backlog.states import ABOUT, About, States, parsed, read_states
from agents_run.backlog.steps import Steps
from agents_run.patterns.swarm import put_entry
from agents_run.worker.cancelling import cancel_all
from felix_broker.client.agent import Agent
from felix_broker.core.errors import Refused, Unavailable
from felix_broker.core.names import SWARM_OUTCOME
from felix_broker.core.wording import listed

_LAST_WORD_S = 5
_SETTLING_S = 0.2


@asynccontextmanager
async def open_backlog(job: Job, steps: Steps, goal: str, scratch: str) -> AsyncIterator["Backlog"]:
    """Raises `Refused` if the checks fail before any change. The run's lock must be held."""
    run, states = steps.operator.identity.run or "", await read_states(steps.operator)
    await in_thread(_choose_branch, job, states, run)
    about, clones = states.about, Clones(job, job.repository.ours / run)
    about.clones, about.notes = str(clones.folder), {}
    await states.save_about()
    async with AsyncExitStack() as parts:
        parts.push_async_callback(_clear_away, states, clones)
        await in_thread(clones.tidy, _being_coded(states))
        await in_thread(clones.open, about.branch, about.base, scratch)
        branch = Branch(job.repository, run, about.branch)
        checks, posted = Checks(job, clones, steps.agent), steps.operator.all_tasks(queue=BACKLOG, brief=True)
        runs = len([task async for task in posted if task.id.startswith(f"{BACKLOG}/check-")])
        green = GreenBranch(job, states, steps, checks, branch, runs)
        queue = MergeQueue(job, states, checks, green)
        attempts = Attempts(job, states, branch, clones)
        backlog = Backlog(Rounds(job, states, steps, branch, checks, green, queue, attempts), clones, goal)
        await backlog._prepare()
        yield backlog


class Backlog:
    def __init__(self, rounds: Rounds, clones: Clones, goal: str) -> None:
        self.job, self.clones, self.attempts = rounds.job, clones, rounds.attempts
        self._rounds, self._states, self._goal = rounds, rounds.states, goal
        self._changes: list[Change] | None = None
        self._scheduler: Scheduler | None = None

    async def play(self) -> str:
        rounds, about = self._rounds, self._states.about
        if self._changes is None:
            about.plan = await make_plan(self.job, rounds.steps, self._goal)
            await self._states.save_about()
            self._changes = await list_changes(rounds, read_plan(about.plan))
        self._scheduler = Scheduler(rounds, self._changes)
        tasks = [asyncio.create_task(self._scheduler.run()), asyncio.create_task(rounds.queue.run())]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            await cancel_all(tasks)
        tip = await in_thread(self.job.repository.resolve, rounds.branch.ref)
        if tip and rounds.green.landed:
            await rounds.green.publish()
        outcome = headline((self._states.changes[each].status for each in about.changes), about.branch)
        await put_entry(rounds.steps.operator, SWARM_OUTCOME, outcome)
        return outcome

    async def at_rest(self) -> None:
        """For when the budget is out: what has been paid for is checked and merged all the same."""
        seen = None
        while self._scheduler and not (seen == self._states.version and self._scheduler.is_at_rest()):
            seen = self._states.version
            await asyncio.sleep(_SETTLING_S)

    async def _prepare(self) -> None:
        rounds, about, repository = self._rounds, self._states.about, self.job.repository
        tip = await in_thread(repository.resolve, rounds.branch.ref)
        start = tip or await in_thread(self._starting_point)
        await rounds.green.read(start)
        if tip is None:
            await in_thread(self._require_nothing_lost, start)
        if batch := self.job.batch or (about.plan and read_plan(about.plan)):
            self._changes = await list_changes(rounds, batch)
            if not any(self._states.changes[each].status == "open" for each in about.changes) and not tip:
                return
        await self._warn(start)
        if tip is None:
            await rounds.green.require_green(start, about.base or "HEAD")
        # Before the branch is made, or a resume would take it for the user's own.
        about.has_begun = tip is not None or not await in_thread(repository.resolve, rounds.branch.ref)
        await self._states.save_about()
        if tip is None and not await in_thread(rounds.branch.move, start, None):
            raise Refused("conflict", f"A branch called {about.branch} has just been made. Run this again.")
        if self._changes is None or any(state.status == "open" for state in self._states.changes.values()):
            await rounds.green.catch_up(patiently=False)

    def _require_nothing_lost(self, start: str) -> None:
        """With its branch deleted, a run goes on only if that had been merged, whole or squashed."""
        repository, about = self.job.repository, self._states.about
        commits = [each.commit for each in self._states.changes.values() if each.id not in self._rounds.green.landed]
        for commit in filter(None, commits):
            if not repository.resolve(commit) or not repository.has_edits_of(start, commit):
                problem = f"The branch {about.branch} has been deleted, and {about.base or 'HEAD'} lacks what it had."
                advice = "Bring it back, or make every change again with --run and a new name."
                raise Refused(BRANCH_GONE, f"{problem} {advice}")

    def _starting_point(self) -> str:
        repository, base = self.job.repository, self._states.about.base
        start = (base and repository.resolve(f"refs/heads/{base}")) or repository.resolve("HEAD")
        assert start is not None
        return start

    async def _warn(self, start: str) -> None:
        if not self.job.options.check:
            await self._states.note("check", "There is no check, so whatever merges will land.")
        if idle := await in_thread(self.job.protection.idle_globs, start):
            await self._states.note("protect", f"No committed file matches what is protected as {listed(idle)}.")


async def require_same_place(job: Job, operator: Agent) -> None:
    about, run, wanted = parsed(About, await operator.board_get(ABOUT)), operator.identity.run, job.options.branch
    if about is None or not about.has_begun:
        return
    first = Path(about.repository)
    if (first / ".git").exists() and (await in_thread(Repository, first)).common != job.repository.common:
        raise Refused("conflict", f"The run {run} is a backlog of {first}. Give this one another name.")
    if wanted and wanted != about.branch:
        problem = f"The run {run} lands on {about.branch}, not {wanted}."
        raise Refused("conflict", f"{problem} Give the run a new name to start afresh.")


def _choose_branch(job: Job, states: States, run: str) -> None:
    about, repository, wanted = states.about, job.repository, job.options.branch
    if about.has_begun:
        return
    about.repository, about.branch = str(repository.root), wanted or free_name(repository, run)
    # A branch of the user's own has a base of its own, which need not be the one that is checked out.
    is_theirs = wanted is not None and repository.resolve(f"refs/heads/{wanted}") is not None
    about.base = None if is_theirs else repository.current_branch()


def _being_coded(states: States) -> list[str]:
    return [state.step("code") for state in states.changes.values() if state.in_round and not state.work_of_round]


async def _clear_away(states: States, clones: Clones) -> None:
    if not await in_thread(clones.tidy, _being_coded(states)):
        states.about.clones = None
    states.about.notes.pop("waits", None)
    with suppress(TimeoutError, Refused, Unavailable):
        async with asyncio.timeout(_LAST_WORD_S):
            await states.save_about()
