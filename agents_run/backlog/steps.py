"""Each step of a backlog is a task, so that it is on the log, and is not done twice."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any, get_args

from agents_run.backlog.options import BACKLOG
from agents_run.backlog.states import Kind, Setback
from agents_run.surrogates import mended
from felix_broker.client.agent import Agent
from felix_broker.client.answers import Claim, Task
from felix_broker.core import limits
from felix_broker.core.errors import Refused
from felix_broker.core.roles import OPERATOR
from felix_broker.core.wording import excerpt

OURS = {"queue": BACKLOG, "assignee": BACKLOG, "max_attempts": limits.ATTEMPTS_PER_TASK, "timeout_s": limits.TIMEOUT_S}
"""Of a task that the built-in agent takes. It uses an attempt only when the runner is killed."""

_TITLE_CHARS = 250


class Steps:
    def __init__(self, operator: Agent, agent: Agent, runtime: Agent) -> None:
        """`agent` and `runtime` are the built-in agent's two clients."""
        self.operator, self.agent, self._runtime = operator, agent, runtime

    async def ask(self, task: str, queue: str, title: str, body: str, **fields: Any) -> Task:
        """Gives it to an agent of the manifest, and waits until it is done, dead or cancelled."""
        await self._post(task, title, {"queue": queue, "body": mended(body), "timeout_s": limits.TIMEOUT_S} | fields)
        while (await self.operator.task_wait(task))[0].status not in ("done", "dead", "cancelled"):
            await self._require_open()
        return (await self.operator.task_list(tasks=[task]))[0]

    async def do(self, task: str, title: str, work: Callable[[], Awaitable[Setback | str]]) -> Setback | str:
        """Does it as the built-in agent. If it is done already, this gives what came of it then."""
        await self._post(task, title, OURS)
        if isinstance(claim := await self.claim(task), str):
            [found] = await self.operator.task_list(tasks=[task])
            if found.status != "done":
                return Setback("crash", f"The task {task} could not be done. {claim}")
            kind, _, text = (found.result or "").partition(": ")
            return next((Setback(each, text) for each in get_args(Kind) if each == kind), found.result or "")
        outcome = await work()
        result = f"{outcome.kind}: {outcome.text}" if isinstance(outcome, Setback) else mended(outcome)
        await self.agent.task_complete(claim, result)
        return outcome

    async def claim(self, task: str) -> Claim | str:
        """Or why it cannot be claimed."""
        if held := self.agent.session.claims.get(self.agent.session.fences.get(task, 0)):
            return held
        return await self.agent.task_claim_or_why(task=task) or "It is not ready."

    async def approved(self, key: str, gate: str, question: str, task: str | None = None) -> tuple[bool, str | None]:
        """Waits for a person, and gives their note too."""
        approval = await self._runtime.approval_ask(key, mended(question), tool=gate, task=task)
        while approval.answer is None:
            approval = await self._runtime.approval_get(approval.id, wait_s=60)
            if approval.answer is None:
                await self._require_open()
        return approval.answer == "approve", approval.note

    async def cancel(self, tasks: Iterable[str]) -> None:
        """Those that exist and are not done."""
        for task in tasks:
            try:
                await self.operator.task_cancel(task)
            except Refused as refusal:
                if refusal.code not in ("not_found", "conflict"):
                    raise

    async def _require_open(self) -> None:
        if (await self.operator.run_show())["ended"]:
            raise Refused("run_ended", "The run was ended before its backlog was finished.")

    async def _post(self, task: str, title: str, fields: dict[str, Any]) -> None:
        try:
            await self.operator.task_post([{"id": task, "title": excerpt(title, _TITLE_CHARS)} | fields])
        except Refused as refusal:
            if refusal.code != "conflict":
                raise
            # It stands as an earlier go worded it. An agent that may post must not get to give its own verdict.
            [found] = await self.operator.task_list(tasks=[task])
            in_charge = [OPERATOR, *(await self.operator.run_show()).get("people", ())]
            if (author := vars(found).get("by")) not in in_charge:
                message = f"{author} has posted or changed the task {task!r}, which is a step of the backlog."
                raise Refused("conflict", f"{message} Edit that change, which gives it a new round.") from None


def cause_of(task: Task) -> str:
    """Of one that is dead or cancelled."""
    if task.status == "cancelled" or not task.attempts:
        return f"Its task {task.id} was cancelled."
    return task.attempts[-1].get("reason") or f"Its task {task.id} was cut off too often."
