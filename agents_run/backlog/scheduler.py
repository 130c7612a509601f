"""Starts each change once what it needs has landed, a coder is free, and no change under way has its leases."""

import asyncio
from collections import Counter
from collections.abc import Sequence

from agents_run.backlog.changes import Change
from agents_run.backlog.rounds import Rounds
from agents_run.worker.cancelling import cancel_all
from felix_broker.client.answers import Claim
from felix_broker.core import globs
from felix_broker.core.errors import Refused

_PRIORITIES = {"high": 0, "normal": 1, "low": 2}


class Scheduler:
    def __init__(self, rounds: Rounds, changes: Sequence[Change]) -> None:
        self._rounds, self._states = rounds, rounds.states
        self._coders = rounds.job.manifest.agents[rounds.job.coder].count
        self._changes = sorted(changes, key=self._rank)
        self._running: dict[str, asyncio.Task[None]] = {}

    async def run(self) -> None:
        """Until no change is open."""
        self._rounds.steps.agent.session.on_claim_lost.append(self._claim_lost)
        try:
            while True:
                seen = self._states.version
                self._collect()
                self._changes = [each for each in self._changes if self._is_open(each) or each.id in self._running]
                if not self._changes:
                    return
                await self._skip_the_hopeless()
                self._start_what_may()
                await self._states.until(lambda: self._states.version != seen)  # noqa: B023
        finally:
            await cancel_all(self._running.values())

    def is_at_rest(self) -> bool:
        """Nothing more can happen without an agent or a person."""
        states = [self._states.changes[change] for change in self._running]
        handed_in = [each for each in states if each.in_round and each.work_of_round]
        moving = (each.id for each in handed_in if each.stage in ("coding", "checking", "merging"))
        return all(map(self._rounds.queue.is_stuck, moving))

    def _rank(self, change: Change) -> tuple[bool, bool, int]:
        state = self._states.changes[change.id]
        return not state.in_round, not state.rounds, _PRIORITIES[change.priority]

    def _is_open(self, change: Change) -> bool:
        return self._states.changes[change.id].status == "open"

    def _collect(self) -> None:
        """A change whose claim was lost is still open, and so is started again."""
        for change in [change for change, task in self._running.items() if task.done()]:
            task = self._running.pop(change)
            error = None if task.cancelled() else task.exception()
            if error and not (isinstance(error, Refused) and error.code == "claim_lost"):
                raise error

    async def _skip_the_hopeless(self) -> None:
        states = self._states.changes
        for change in self._changes:
            lost = next((states[each] for each in change.after if states[each].status in ("failed", "skipped")), None)
            if lost and change.id not in self._running:
                how = "failed" if lost.status == "failed" else "was skipped"
                await self._rounds.end(states[change.id], "skipped", f"It needs {lost.id}, which {how}.")

    def _start_what_may(self) -> None:
        states = self._states.changes
        stages = Counter(states[change].stage for change in self._running)
        # Far ahead of the checks, coders would only be working on a tip that is out of date.
        room = min(self._coders, 2 * self._coders - stages["checking"]) - stages["coding"]
        held = {key for change in self._changes if change.id in self._running for key in change.leases}
        for change in self._changes:
            state = states[change.id]
            if change.id in self._running or state.status != "open" or (room <= 0 and not state.in_round):
                continue
            if any(states[each].status != "landed" for each in change.after):
                continue
            is_free = not any(globs.overlap(mine, other, globs.Steps()) for mine in change.leases for other in held)
            # One that must wait holds its place, or narrower ones could keep it waiting for ever.
            held.update(change.leases)
            if is_free:
                state.stage, room = "coding", room - 1
                self._running[change.id] = asyncio.create_task(self._rounds.carry(change))
                self._running[change.id].add_done_callback(lambda _: self._states.announce())

    def _claim_lost(self, claim: Claim, _: str) -> None:
        if task := self._running.get(claim.task):
            task.cancel()
