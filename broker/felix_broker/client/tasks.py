"""The client's methods for tasks."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any, cast

from felix_broker.client import posting, typed
from felix_broker.client.answers import Claim, Page, Task
from felix_broker.client.channel import Answer
from felix_broker.client.connection import Connection, given
from felix_broker.client.texts import load_text, text_argument
from felix_broker.core import limits
from felix_broker.core.errors import Refused


class TaskMethods(Connection):
    async def task_post(self, tasks: Sequence[typed.TaskSpec | Mapping[str, Any]]) -> list[str]:
        """Posts tasks and returns their ids, in the order given."""
        return await posting.post(self._channel, tasks, self.lease_keys)

    async def task_claim(self, queue: str | None = None, task: str | None = None, wait_s: float = 0) -> Claim | None:
        """Claims the next ready task of any queue, of one queue, or one task by its id."""
        claims = await self._claim({"queue": queue, "task": task, "wait_s": wait_s})
        return claims[0] if claims else None

    async def task_claim_or_why(
        self, queue: str | None = None, task: str | None = None, wait_s: float = 0
    ) -> Claim | str | None:
        """As `task_claim`, but gives the broker's reason if a task is there and cannot be claimed."""
        arguments = given({"queue": queue, "task": task, "wait_s": wait_s})
        answer = await self._channel.call("task_claim", arguments, undo=self._hand_back)
        return claims[0] if (claims := await self._hold(answer)) else answer.get("why")

    async def task_claim_many(
        self, limit: int, queue: str | None = None, wait_s: float = 0, *, until_idle: bool = False
    ) -> list[Claim] | None:
        """Claims up to `limit` tasks, as soon as there is one. With `until_idle`, None says that none can come."""
        limit = min(limit, limits.CLAIMS_PER_CALL)
        claims = await self._claim({"queue": queue, "limit": limit, "wait_s": wait_s, "until_idle": until_idle})
        return claims if until_idle else claims or []

    async def task_complete(self, task: Claim | str, result: str = "") -> typed.TaskOutcome:
        """Records the result. Raises `Refused("claim_lost")` if the claim was superseded."""
        return await self._end("task_complete", task, await text_argument(self._channel, "result", result))

    async def task_complete_many(self, results: Sequence[tuple[Claim | str, str]]) -> typed.TasksCompleted:
        """Records each claim's result, or none if one of them would be refused."""
        reports = [self._about(task) | await text_argument(self._channel, "result", text) for task, text in results]
        with self.session.ending(reports):
            return await self._ask("task_complete_many", results=reports)

    async def task_fail(self, task: Claim | str, reason: str = "", retry: bool = True) -> typed.TaskOutcome:
        """Uses up an attempt, or with `retry=False` all of them."""
        return await self._end(
            "task_fail", task, await text_argument(self._channel, "reason", reason) | {"retry": retry}
        )

    async def task_release(self, task: Claim | str, *, needs: Mapping[str, int] | None = None) -> typed.TaskOutcome:
        """Hands a task back without using an attempt.

        `needs` is the `asked` of a `budget_exhausted`. If the task's own budget is too small for it, the task waits.
        """
        return await self._end("task_release", task, given({"needs": needs}))

    async def task_extend(
        self, task: Claim | str, seconds: float | None = None, note: str | None = None
    ) -> typed.Deadline:
        """Moves the claim's timeout to `seconds` from now (by default the task's own timeout), and notes progress."""
        return await self._ask("task_extend", **self._about(task), seconds=seconds, note=note)

    async def task_cancel(self, task: str) -> typed.TaskOutcome:
        return await self._ask("task_cancel", task=task)

    async def task_requeue(self, task: str) -> typed.TaskOutcome:
        """Gives a dead or cancelled task all its attempts again."""
        return await self._ask("task_requeue", task=task)

    async def task_update(
        self,
        task: str,
        title: str | None = None,
        body: str | None = None,
        after: Sequence[str] | str | None = None,
        priority: str | None = None,
        queue: str | None = None,
        assignee: str | None = None,
        *,
        add_after: Sequence[str] | str | None = None,
        drop_after: Sequence[str] | str | None = None,
    ) -> typed.TaskUpdate:
        """Edits a task that is neither claimed nor done. `after` replaces its list, and the assignee `*` is anybody."""
        links = {"after": after, "add_after": add_after, "drop_after": drop_after}
        fields = links | await text_argument(self._channel, "body", body)
        return await self._ask(
            "task_update", task=task, title=title, priority=priority, queue=queue, assignee=assignee, **fields
        )

    async def task_redo(self, task: str, feedback: str) -> typed.TaskRedo:
        """Posts a done task again under a new id. Its dependants that have not started wait for the new one."""
        if not isinstance(feedback, str) or not feedback.strip():
            raise Refused("invalid", "feedback: say what was wrong with the result.", {"field": "feedback"})
        # First, so that nothing is read or stored for a redo that would be refused.
        await self.call("task_redo", task=task, check_only=True)
        [done] = (await self.call("task_list", tasks=[task]))["tasks"]
        for field in ("body", "result"):
            await load_text(self._channel, done, field)
        body = await text_argument(self._channel, "body", posting.redo_body(done, feedback))
        return await self._ask("task_redo", task=task, meta=done.get("meta"), **body)

    async def task_list(
        self,
        status: str | None = None,
        tasks: Sequence[str] | None = None,
        cursor: int | None = None,
        *,
        queue: str | None = None,
        limit: int | None = None,
        brief: bool = False,
    ) -> Page[Task]:
        """One page of tasks, oldest first. Those named in `tasks` come with their bodies; `brief` omits all texts."""
        page = Page[Task]()
        page.cursor = cursor or 0
        while not page and page.cursor is not None:
            filters = {"status": status, "tasks": tasks, "queue": queue, "limit": limit, "brief": brief}
            answer = await self.call("task_list", cursor=page.cursor, **filters)
            page += await self._tasks(answer)
            page.cursor = answer["cursor"]
        return page

    async def all_tasks(
        self, status: str | None = None, *, queue: str | None = None, brief: bool = False
    ) -> AsyncIterator[Task]:
        cursor = 0
        while cursor is not None:
            page = await self.task_list(status, cursor=cursor, queue=queue, brief=brief)
            for task in page:
                yield task
            cursor = page.cursor

    async def task_wait(self, tasks: Sequence[str] | str | None = None, wait_s: float = 60) -> list[Task]:
        """Waits until none of these tasks (by default all) can still move, or time is up, and returns them."""
        if tasks is None:
            await self.call("task_wait", wait_s=wait_s)
            return [task async for task in self.all_tasks()]
        ids = [tasks] if isinstance(tasks, str) else list(tasks)
        loop, found = asyncio.get_running_loop(), list[Task]()
        deadline = loop.time() + wait_s
        for start in range(0, len(ids), limits.PAGE_ITEMS):
            page, left_s = ids[start : start + limits.PAGE_ITEMS], max(deadline - loop.time(), 0) if start else wait_s
            found += await self._tasks(await self.call("task_wait", tasks=page, wait_s=left_s))
        return found

    async def _tasks(self, answer: Answer) -> list[Task]:
        await self._load(answer["tasks"], "body", "result")
        return [Task(each) for each in answer["tasks"]]

    async def _claim(self, arguments: dict[str, Any]) -> list[Claim] | None:
        return await self._hold(await self._channel.call("task_claim", given(arguments), undo=self._hand_back))

    async def _hold(self, answer: Answer) -> list[Claim] | None:
        claims = [Claim(each) for each in answer["claims"]]
        if not claims:
            return None if answer["idle"] else []
        self.session.hold(claims)
        try:
            await self._load(answer["claims"], "body")
            for claim in answer["claims"]:
                if "previous_attempts" in claim:
                    await self._load(claim["previous_attempts"], "reason")
                if "dependencies" in claim and self._load_texts:
                    await self._load_dependencies(claim)
        except BaseException:
            self._hand_back(answer)
            raise
        return claims

    async def _load_dependencies(self, claim: Answer) -> None:
        loaded = claim["dependencies"]
        while len(loaded) < claim["dependency_count"]:
            loaded += (await self.call("task_dependencies", task=claim["task"], cursor=len(loaded)))["tasks"]
        await self._load(loaded, "result")

    def _hand_back(self, answer: Answer) -> None:
        for claim in answer["claims"]:
            self._in_background(self.task_release(Claim(claim)))

    def _about(self, task: Claim | str) -> dict[str, Any]:
        if isinstance(task, Claim):
            return {"task": task.task, "fence": task.fence}
        task = posting.canonical(task)
        return {"task": task, "fence": self.session.fences.get(task)}

    async def _end(self, op: str, task: Claim | str, arguments: dict[str, Any]) -> typed.TaskOutcome:
        about = self._about(task)
        with self.session.ending([about]):
            return cast("typed.TaskOutcome", await self._channel.call(op, about | arguments))
