"""A manifest's agents at work, each a `Worker` on the queue that bears its entry's name."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from agents_run.command_worker import environment, result_of
from agents_run.manifest.code import load_function
from agents_run.manifest.loading import Loaded
from agents_run.member import BudgetOut, Member
from agents_run.process import run_process
from agents_run.reaper import Reaper
from agents_run.swarm.enrolment import Seat
from agents_run.worker import AttemptError, Worker
from broker.client.agent import Agent, connect
from broker.client.answers import Claim
from broker.core import limits

Handler = Callable[[Claim], object]


class Crew:
    def __init__(self, loaded: Loaded, reaper: Reaper) -> None:
        self.clients: dict[str, Agent] = {}
        self.out_of_budget: dict[str, str] = {}
        """Why, by the agent's name."""
        self.stalled = asyncio.Event()
        """Set once some queue has no agent left that may spend."""
        self._loaded = loaded
        self._reaper = reaper
        self._workers: list[Worker] = []
        self._together = asyncio.Barrier(sum(spec.count for spec in loaded.manifest.agents.values()))

    async def work(self, seat: Seat) -> None:
        manifest = self._loaded.manifest
        async with (
            connect(seat.token, patience_s=limits.RETRY_WINDOW_S) as agent,
            connect(seat.runtime_token, join=False, patience_s=limits.RETRY_WINDOW_S) as runtime,
        ):
            self.clients[seat.name] = agent
            # Loading a model's SDK holds up the loop for longer than a new connection waits.
            await self._together.wait()
            member = Member(manifest.agents[seat.queue], manifest, self._loaded.folder, agent, runtime)
            async with self._handler(member, seat, lambda: worker.stop()) as handle:
                worker = Worker(None, handle, queue=seat.queue)
                self._workers.append(worker)
                # Nothing is spent until every agent has been able to start.
                await self._together.wait()
                await worker.run_as(agent)

    @asynccontextmanager
    async def _handler(self, member: Member, seat: Seat, stop: Callable[[], None]) -> AsyncIterator[Handler]:
        if member.spec.function:
            yield load_function(member.spec.function, member.folder)
        elif member.spec.command:
            yield _command_handler(member, self._reaper)
        else:
            from agents_run.model.handler import model_handler

            async with model_handler(member) as run_model:

                async def handle(claim: Claim) -> str:
                    try:
                        return await run_model(claim)
                    except BudgetOut as reason:
                        stop()
                        await member.agent.task_release(claim)
                        self._retire(seat, reason)
                        return ""

                yield handle

    def _retire(self, seat: Seat, reason: BudgetOut) -> None:
        self.out_of_budget[seat.name] = str(reason)
        if self.out_of_budget.keys() >= set(self._loaded.manifest.members(seat.queue)):
            self.stalled.set()
            for worker in self._workers:
                worker.stop()


def _command_handler(member: Member, reaper: Reaper) -> Handler:
    async def handle(claim: Claim) -> str:
        texts = [text for text in (claim.body, *(task.result for task in claim.dependencies)) if text]
        stdin = "".join(text.removesuffix("\n") + "\n" for text in texts)
        env = environment(claim, member.agent.name) | {"FELIX_TASK_META": json.dumps(claim.meta or {})}
        try:
            async with asyncio.timeout(member.spec.limits.seconds):
                ended = await run_process(member.spec.command or (), stdin.encode(), env, reaper, member.folder)
        except TimeoutError:
            raise AttemptError(f"The command ran past `limits.seconds` ({member.spec.limits.seconds}).") from None
        except OSError as error:
            raise AttemptError(f"The command could not be started: {error.strerror}.") from None
        return result_of(ended)

    return handle
