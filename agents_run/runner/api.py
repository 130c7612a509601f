"""`run_swarm` and `start_swarm`."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable
from contextlib import AbstractAsyncContextManager, asynccontextmanager

import anyio

from agents_run.backlog.outcome import BacklogOutcome, read_outcome
from agents_run.runner.events import Event, Events
from agents_run.runner.running import Runner, SwarmResult, open_runner
from felix_broker.client.agent import Agent
from felix_broker.core.errors import Refused


async def run_swarm(
    manifest: str | os.PathLike[str],
    input: str | None = None,
    run: str | None = None,
    *,
    token: str | None = None,
    isolate: bool = True,
) -> SwarmResult:
    """Runs a manifest to its end, or resumes `run`. Cancelling this hands the tasks back, and the run can be resumed.

    `input` is by default the manifest's goal. Without an admin `token`, here or in `FELIX_TOKEN`, it uses this
    machine's broker and starts it if need be. With `isolate=False` the manifest's Python gets no namespace of its own:
    its folder goes on `sys.path`, as under `agents-run swarm`. Raises `Refused` or `Unavailable`.
    """
    async with open_runner(manifest, input, run, token, isolate) as runner:
        finishing = asyncio.create_task(runner.finish())
        try:
            return await asyncio.shield(finishing)
        finally:
            finishing.cancel()
            await _wound_down(finishing)


def start_swarm(
    manifest: str | os.PathLike[str],
    input: str | None = None,
    run: str | None = None,
    *,
    token: str | None = None,
    isolate: bool = True,
) -> AbstractAsyncContextManager["RunningSwarm"]:
    """As `run_swarm`, with the swarm at work during the block. Leaving the block before its end cancels it."""
    return _started(open_runner(manifest, input, run, token, isolate))


class RunningSwarm:
    run: str
    """The name by which to resume it, or to look at it with `agents-tool`."""
    client: Agent
    """The run's operator, who can decide approvals and raise budgets while the block lasts."""
    is_backlog: bool

    def __init__(self, runner: Runner) -> None:
        self.run, self.client, self.is_backlog = runner.run, runner.operator, runner.job is not None
        self._events = Events(runner.operator, runner.first_offset)
        self._task = asyncio.create_task(self._finish(runner))
        self._task.add_done_callback(lambda _: self._events.end())
        self._cancelled = self._reported = False

    def events(self) -> AsyncIterator[Event]:
        """All that has happened since the start, and then each event as it happens, until the swarm stops.

        After a resume it begins with the approvals that still wait. Any number of readers may follow at once.
        """
        return self._events.read()

    async def result(self) -> SwarmResult:
        """Waits for the end. Giving up on this wait leaves the swarm at work."""
        await asyncio.wait([self._task])
        self._reported = True
        if self._task.cancelled():
            raise Refused(
                "cancelled", f"The swarm was cancelled. Its run {self.run} can be resumed.", {"run": self.run}
            )
        return self._task.result()

    async def backlog(self) -> BacklogOutcome | None:
        """How each change of a backlog stands now, as `agents-run backlog --json` gives it."""
        return await read_outcome(self.client)

    def cancel(self) -> Awaitable[object]:
        """Stops the agents and hands their tasks back. Awaiting it is optional, and waits until that is done."""
        if not self._cancelled:
            self._cancelled = self._task.cancel()
        return asyncio.ensure_future(asyncio.wait([self._task]))

    async def _finish(self, runner: Runner) -> SwarmResult:
        async with self._events.following():
            return await runner.finish(self._events.listen)


@asynccontextmanager
async def _started(opening: AbstractAsyncContextManager[Runner]) -> AsyncIterator[RunningSwarm]:
    async with opening as runner:
        swarm = RunningSwarm(runner)
        try:
            yield swarm
        finally:
            swarm.cancel()
            outcome = await _wound_down(swarm._task)
        if isinstance(outcome, Exception) and not swarm._reported:
            raise outcome


async def _wound_down(task: asyncio.Task[SwarmResult]) -> SwarmResult | BaseException:
    """A further `cancel` reaches the task and cuts this short. anyio, as in FastAPI, sends one at every turn."""
    with anyio.CancelScope(shield=True):
        [outcome] = await asyncio.gather(task, return_exceptions=True)
    return outcome
