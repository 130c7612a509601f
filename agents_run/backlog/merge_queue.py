"""Lands the changes that wait, as one batch if the checks pass with them all, and else by halves."""

import asyncio
from collections.abc import Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple, NoReturn

from agents_run.backlog.attempts import refusal_of
from agents_run.backlog.briefs import paths_listed
from agents_run.backlog.checks import Checks
from agents_run.backlog.git import in_thread
from agents_run.backlog.green_branch import GreenBranch
from agents_run.backlog.job import Job
from agents_run.backlog.states import ChangeState, Setback, States, Work
from agents_run.backlog.turns import Turns
from felix_broker.core.wording import listed

BATCH = 64
_LINGERING_CHECKS = 3


class Candidate(NamedTuple):
    commit: str
    tree: str


@dataclass(eq=False)
class _Entry:
    state: ChangeState
    work: Work
    message: str
    paths: Set[str]
    outcome: "asyncio.Future[Setback | str]" = field(default_factory=asyncio.Future)

    def settle(self, outcome: Setback | str) -> None:
        if not self.outcome.done():
            self.outcome.set_result(outcome)


class MergeQueue:
    def __init__(self, job: Job, states: States, checks: Checks, green: GreenBranch) -> None:
        self.turns = Turns()
        self._repository, self._states, self._checks = job.repository, states, checks
        self._green, self._protection = green, job.protection
        self._coders = job.manifest.agents[job.coder].count
        self._waiting: list[_Entry] = []

    async def land(self, state: ChangeState, work: Work, message: str, paths: Set[str]) -> Setback | str:
        """Gives its commit on the branch. `paths` are those that the work edits."""
        entry = _Entry(state, work, message, paths)
        self._waiting.append(entry)
        self._states.announce()
        try:
            return await entry.outcome
        finally:
            self._waiting.remove(entry)

    def is_stuck(self, change: str) -> bool:
        """It waits for another change's turn, or for the user."""
        entries = [each for each in self._waiting if each.state.id == change and not each.outcome.done()]
        return any(self._green.is_waiting or not self.turns.may_go(change, each.paths) for each in entries)

    def paths_of(self, work: Work) -> set[str]:
        return {edit.path for edit in self._repository.edits(work.base, work.commit or work.base)}

    def rebased(self, work: Work, message: str, tip: str) -> Candidate | Setback:
        """As the commit that would land on `tip`."""
        assert work.commit is not None
        tree, conflicts = self._repository.rebase(work.commit, work.base, tip)
        if conflicts:
            return Setback("conflict", f"It conflicts with what has landed since, in:\n{paths_listed(conflicts)}")
        if tree == self._repository.tree(tip):
            return Setback("empty", "The diff is empty: the branch has come to hold the same edits.")
        # Its own diff has been looked at, but a merge follows renames.
        if forbidden := self._protection.forbidden(tip, tree):
            return refusal_of(forbidden)
        return Candidate(self._repository.commit(tree, [tip], message), tree)

    async def run(self) -> NoReturn:
        while True:
            await self._states.until(self._ready)
            # Those that are being checked are about to come, and a fuller batch saves a run.
            with suppress(TimeoutError):
                async with asyncio.timeout(_LINGERING_CHECKS * self._checks.took_s):
                    await self._states.until(self._has_a_batch)
            await self._try(self._ready()[:BATCH])

    def _ready(self) -> list[_Entry]:
        unsettled = (each for each in self._waiting if not each.outcome.done())
        return [each for each in unsettled if self.turns.may_go(each.state.id, each.paths)]

    def _has_a_batch(self) -> bool:
        near = sum(state.stage in ("checking", "merging") for state in self._states.changes.values())
        return len(self._ready()) >= self._coders or near <= len(self._waiting)

    async def _try(self, batch: Sequence[_Entry]) -> None:
        """An entry that is not settled here stays for the next batch."""
        tip = await self._green.catch_up()
        if not (chain := await self._chain(batch, tip)):
            return
        entries, last = list(chain), list(chain.values())[-1]
        if len(entries) == 1 or not self._checks.has_failed(last.tree):
            names = listed([each.state.id for each in entries])
            verdict = await self._green.check(last.commit, f"the branch with {names}", twice=len(entries) == 1)
            if verdict.failure is None:
                await self._finish(chain, tip, verdict.flaky)
                return
            if len(entries) == 1:
                text = f"It passed alone, and fails together with what has landed since. {verdict.failure}"
                entries[0].settle(Setback("clash", text))
                return
        await self._try(entries[: len(entries) // 2])
        await self._try(entries[len(entries) // 2 :])

    async def _chain(self, batch: Sequence[_Entry], tip: str) -> dict[_Entry, Candidate]:
        chain, head = dict[_Entry, Candidate](), tip
        for entry in batch:
            if landed := self._green.landed.get(entry.state.id):
                entry.settle(landed)
            if entry.outcome.done():
                continue
            if isinstance(candidate := await in_thread(self.rebased, entry.work, entry.message, head), Candidate):
                chain[entry], head = candidate, candidate.commit
            elif not chain:  # or the cause may be a change that will not land
                entry.settle(candidate)
        return chain

    async def _finish(self, chain: dict[_Entry, Candidate], tip: str, flaky: str | None) -> None:
        is_wanted = not any(entry.outcome.done() for entry in chain)
        if is_wanted and await self._green.advance(list(chain.values())[-1].commit, tip):
            for entry, candidate in chain.items():
                entry.state.flaky = flaky or entry.state.flaky
                entry.settle(candidate.commit)
            await self._green.publish()
