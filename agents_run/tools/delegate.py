"""The set `delegate`: gives a task to another agent or queue, and collects its result.

Waiting cannot deadlock. An agent that waits holds no lease, and takes on the deeper tasks in its own queue. So the
deepest task that is waited for always finds somebody, and a task at the limit waits for none.
"""

import asyncio
import re
import time
from dataclasses import replace
from typing import Annotated

from pydantic import Field

from agents_run.tools.registry import TaskContext, ToolContext, ToolSet, attempt_of, tool_set
from agents_run.tools.tool import Call, Tool, ToolError, typed_tool
from felix_broker.client.answers import Claim, Task
from felix_broker.core import limits
from felix_broker.core.errors import Refused, Unavailable
from felix_mcp.arguments import Arguments, Seconds, Text

DEPTH = 3
"""How many times a piece of work may be passed on."""
_ID = re.compile(r"d([1-9])-[0-9a-f]{16}")
_FIRST_LOOK_S, _LONGEST_LOOK_S = 0.1, 2
_EXTEND_EVERY_S = 600
_TITLE_CHARS = 200


class _Delegate(Arguments):
    """Give a task to another agent or queue, and wait for its result. It sees only `task`, so say all that it needs.
    With wait false you get an id at once, for delegate_collect. While you wait your leases are released."""

    to: str
    task: Annotated[Text, Field(min_length=1)]
    title: str = ""
    wait: bool = True


class _Collect(Arguments):
    """Wait for the result of a task that you delegated. With wait_s, give up after that long; 0 only looks."""

    id: str
    wait_s: Seconds | None = None


def depth_of(task: str) -> int:
    return int(found[1]) if (found := _ID.fullmatch(task)) else 0


@tool_set("delegate")
class DelegateTools(ToolSet):
    names = ("delegate", "delegate_collect")
    delegates = stays_in_the_run = True

    async def open(self, context: ToolContext) -> None:
        self._context = context

    def tools(self, task: TaskContext) -> list[Tool]:
        delegator, agents = _Delegator(self._context, task), self._context.manifest.agents
        queues = [each for each in self._context.spec.grants.get("task.post", agents) if "*" not in each] or list(
            agents
        )
        roster = [
            f"{name} ({spec.description})" if (spec := agents.get(name)) and spec.description else name
            for name in queues
        ]
        # The task's id comes from the call's, so a call that is made again finds the same task.
        traits = {"times_itself": True, "repeatable": True, "action": "task.post"}
        give = typed_tool("delegate", _Delegate, delegator.delegate, **traits)
        return [
            replace(give, description=f"{give.description} `to` is one of: {'; '.join(roster)}."),
            typed_tool("delegate_collect", _Collect, delegator.collect, **traits),
        ]


class _Delegator:
    def __init__(self, context: ToolContext, task: TaskContext) -> None:
        self._context, self._agent, self._task = context, context.agent, attempt_of(task)
        self._depth = depth_of(task.claim.task)
        self._given = {each.get("meta", {}).get("delegated") for each in task.calls if each["tool"] == "delegate"}

    async def delegate(self, asked: _Delegate, call: Call) -> str:
        if self._depth >= DEPTH:
            raise ToolError("permission_denied", f"This work has been passed on {DEPTH} times already. Do it yourself.")
        body, task_id = self._context.mask(asked.task), f"d{self._depth + 1}-{call.id[:16]}"
        title = " ".join((self._context.mask(asked.title) or body.strip().partition("\n")[0]).split())
        spec = {
            "id": task_id,
            "queue": self._queue(asked.to),
            "title": "".join(filter(str.isprintable, title))[:_TITLE_CHARS] or task_id,
            "body": body,
            "priority": "high",
            "meta": {"delegated_by": self._task.claim.task},
            "timeout_s": limits.TIMEOUT_S if self._queue(asked.to) in self._context.manifest.agents else None,
        }
        try:
            await self._agent.task_post([spec])
        except Refused as refusal:
            if refusal.code == "denied":
                granted = ", ".join((await self._agent.status())["grants"].get("task.post", ())) or "nobody"
                raise ToolError("permission_denied", f"You may delegate to {granted}, not to {asked.to!r}.") from None
            raise
        self._given.add(task_id)
        call.meta["delegated"] = task_id
        return (
            await self._result(task_id, None)
            if asked.wait
            else f"Delegated as {task_id}. Call delegate_collect for it."
        )

    async def collect(self, asked: _Collect, _: Call) -> str:
        if asked.id.strip() not in self._given:
            raise ToolError("invalid_arguments", "id: you have delegated no such task.")
        return await self._result(asked.id.strip(), asked.wait_s)

    def _queue(self, name: str) -> str:
        """An agent of an entry with a `count` has a name of its own, and that entry's queue."""
        manifest, name = self._context.manifest, name.strip().lower()
        return next((entry for entry in manifest.agents if name in manifest.members(entry)), name)

    async def _result(self, task_id: str, wait_s: float | None) -> str:
        [task] = await self._agent.task_wait(task_id, 0)
        if not _has_ended(task) and wait_s != 0:
            with self._task.clock.paused():
                async with self._task.sandbox.stepped_aside():
                    task = await self._wait(task, wait_s)
        if task.status == "done":
            ref = vars(task).get("result_ref")
            return (
                await self._agent.artifact_get(ref) if ref else task.result
            ) or "[It is done, with an empty result.]"
        if _has_ended(task):
            attempts = (await self._agent.task_list(tasks=[task.id]))[0].attempts
            cause = (attempts[-1].get("reason") or attempts[-1]["cause"]) if attempts else "It was never tried."
            raise ToolError("provider_error", f"The task {task.id} is {task.status}: {cause}")
        state = f"{task.agent} is working on it" if task.status == "claimed" else "Nobody has taken it yet"
        return f"[{task.id} has no result yet. {state}. Call delegate_collect to wait on.]"

    async def _wait(self, task: Task, wait_s: float | None) -> Task:
        started = extended = time.monotonic()
        look_s, claim = _FIRST_LOOK_S, self._task.claim
        while not _has_ended(task) and (left_s := self._patience_s(task, wait_s) - (time.monotonic() - started)) > 0:
            try:
                [task] = await self._agent.task_wait(task.id, min(look_s, left_s))
                if not _has_ended(task):
                    # The broker answers at once for a task that waits for a raise.
                    await asyncio.sleep(_LONGEST_LOOK_S if task.unfunded else 0)
                    if self._task.help_with is not None:
                        await self._task.help_with(claim, self._deeper_task)
                if time.monotonic() - extended > _EXTEND_EVERY_S:
                    await self._agent.task_extend(claim)
                    extended = time.monotonic()
            except Unavailable:
                await asyncio.sleep(_LONGEST_LOOK_S)
            look_s = min(2 * look_s, _LONGEST_LOOK_S)
        return task

    def _patience_s(self, task: Task, wait_s: float | None) -> float:
        """A queue outside the manifest may have no worker, and leases that came with a claim cannot be given up."""
        own = self._context.spec.limits
        if task.status == "ready" and task.queue not in self._context.manifest.agents:
            return own.tool_seconds if wait_s is None else wait_s
        return (own.seconds if vars(self._task.claim).get("leases") else float("inf")) if wait_s is None else wait_s

    async def _deeper_task(self) -> Claim | None:
        ready = self._agent.all_tasks("ready", queue=self._task.claim.queue, brief=True)
        for task in [each async for each in ready if depth_of(each.id) > self._depth]:
            try:
                if claim := await self._task.sandbox.agent.task_claim(task=task.id):
                    return claim
            except Refused as refusal:
                if refusal.code not in ("conflict", "held"):
                    raise
        return None


def _has_ended(task: Task) -> bool:
    return task.status in ("done", "dead", "cancelled")
