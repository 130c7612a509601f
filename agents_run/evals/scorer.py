"""The eval's own agent. What it does is a task, so that it is on the log, and is not done twice."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from typing import Any

from agents_run.evals.trace import SCORER
from agents_run.patterns.swarm import task_status
from agents_run.runner.enrolment import admit
from agents_run.surrogates import mended
from felix_broker.client.agent import Agent
from felix_broker.client.answers import Claim
from felix_broker.core import limits

OURS = {"queue": SCORER, "assignee": SCORER, "max_attempts": limits.ATTEMPTS_PER_TASK, "timeout_s": limits.TIMEOUT_S}

Connect = Callable[[str], AbstractAsyncContextManager[Agent]]


class Unscored(Exception):
    """Nobody knows how the case did, so it is neither passed nor failed."""


@dataclass(frozen=True)
class Scorer:
    operator: Agent
    agent: Agent
    runtime: Agent

    async def do(
        self,
        task: str,
        title: str,
        body: str,
        work: Callable[[Claim], Awaitable[str]],
        meta: Mapping[str, Any] | None = None,
    ) -> str:
        """If it is done already, this gives what came of it then."""
        if await task_status(self.operator, task) is None:
            await self.operator.task_post([{"id": task, "title": title, "body": mended(body), "meta": meta} | OURS])
        [found] = await self.operator.task_list(tasks=[task])
        if found.status == "done" and found.agent == SCORER:
            return found.result or ""
        is_ours = found.queue == SCORER and (found.body or "") == self.operator.masker.mask(mended(body))
        if not is_ours or (claim := await self.claim(task)) is None:
            raise Unscored(f"The task {task} is not the scorer's to do. An agent or a person has changed it.")
        result = mended(await work(claim))
        await self.agent.task_complete(claim, result)
        return result

    async def claim(self, task: str) -> Claim | None:
        """A claim that lapsed while nobody was at work is followed by a pause."""
        while isinstance(claim := await self.agent.task_claim_or_why(task=task, wait_s=1), str | None):
            if await task_status(self.operator, task) not in ("blocked", "ready"):
                return None
        return claim


@asynccontextmanager
async def scorer_of(operator: Agent, connect: Connect) -> AsyncIterator[Scorer]:
    """Any process that was the scorer before is shut out."""
    present = {each["name"] for each in await operator.agent_list()}
    tokens = await admit(operator, SCORER, SCORER, "worker", present)
    async with connect(tokens.token) as agent, connect(tokens.runtime_token) as runtime:
        yield Scorer(operator, agent, runtime)
