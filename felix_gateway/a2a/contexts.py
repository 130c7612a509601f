"""One caller's contexts with one service, which are its threads that have an id. All is read from their logs."""

import uuid
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from a2a.utils.errors import TaskNotFoundError

from felix_broker.client.agent import Agent
from felix_broker.client.channel import Answer
from felix_broker.client.service_dicts import ThreadSummary
from felix_broker.core import limits
from felix_broker.core.errors import Refused
from felix_broker.core.turns import ANSWERS_NOTHING
from felix_gateway.a2a.files import files_of
from felix_gateway.a2a.tasks import LoggedTask, place_of, tasks_in
from felix_gateway.api.turns import Exchange
from felix_gateway.backend import Backend
from felix_gateway.principal import Principal

LISTED_CONTEXTS = limits.PAGE_ITEMS
_PAGES_SEARCHED = 10
_TURNS_BACK = 4
"""Few tasks have more, so a long thread is seldom read from its start."""
_WAIT_S = 8


class Context:
    def __init__(self, name: str, run: str, operator: Agent) -> None:
        self.name, self.run, self._operator = name, run, operator

    async def tasks(self, after: int = 0) -> list[LoggedTask]:
        """Without their longer texts. If some turns are skipped, the first task may lack its beginning."""
        turns, cursor = list[Answer](), after
        while cursor is not None:
            page = await self._operator.call("turn_list", cursor=cursor)
            turns, cursor = turns + page["turns"], page["cursor"]
        return tasks_in(self.name, turns)

    async def task_with(self, number: int, *, with_files: bool = True) -> LoggedTask:
        """The one to which that turn belongs."""
        tasks = await self.tasks(after := max(number - _TURNS_BACK, 0))
        if after and tasks and tasks[0].last["turn"] >= number:
            tasks = await self.tasks()
        for task in tasks:
            if any(each["turn"] == number for each in task.turns):
                await self._operator._load(task.turns, "body", "result")
                if with_files and task.last["status"] == "done":
                    task.files = await files_of(self._operator, task)
                return task
        raise TaskNotFoundError

    async def cancel(self, number: int) -> None:
        await self._operator.call("turn_cancel", turn=number, question=True)

    async def wait_for_answer(self, number: int) -> None:
        """For some seconds at most."""
        await self._operator.call("turn_follow", turn=number, status="question", while_asking=True, wait_s=_WAIT_S)


class Contexts:
    def __init__(
        self, backend: Backend, caller: Principal, service: str, headers: Mapping[str, str], parts: AsyncExitStack
    ) -> None:
        """`parts` closes once the response has been sent."""
        self.service, self.exchange = service, Exchange(backend, parts, headers)
        self._backend, self._caller, self._headers = backend, caller, headers

    async def goal(self) -> str:
        """Raises `Refused` unless the caller may reach the service."""
        async with self._backend.admin(self._caller) as admin:
            await admin.thread_list(self.service, limit=1)
            return next((each["goal"] for each in await admin.service_list() if each["service"] == self.service), "")

    async def begin(
        self, content: dict[str, Any], key: str, context: str, answers: int = ANSWERS_NOTHING
    ) -> tuple[Context, int]:
        """Gives the turn's number too. A new context is named after its message's key, so that a repeat finds it."""
        context = context or str(uuid.uuid5(uuid.NAMESPACE_URL, key))
        await self.exchange.begin(self._caller, self.service, content, thread=context, key=key, follows=answers)
        turn = self.exchange.turn
        operator, thread = await self.exchange.enter(self._caller, turn["run"])
        return Context(thread["thread"], turn["run"], operator), turn["turn"]

    async def find(self, task: str) -> tuple[Context, LoggedTask]:
        """Another caller's task, or another service's, is as one that does not exist."""
        run, number = place_of(task)
        try:
            operator, thread = await self.exchange.enter(self._caller, run)
        except Refused as refusal:
            raise TaskNotFoundError if refusal.code == "not_found" else refusal from None
        if thread["service"] != self.service or not await self._is_own(run, thread["thread"]):
            raise TaskNotFoundError
        context = Context(thread["thread"], run, operator)
        if (found := await context.task_with(number)).id != task:
            raise TaskNotFoundError
        return context, found

    async def follow(self, context: Context, number: int) -> Exchange:
        """It asks again whether the caller may."""
        await self.exchange.find(self._caller, context.run, number)
        return self.exchange

    async def confirm(self, context: Context) -> None:
        """Raises `Refused` if the caller has lost its right to the context."""
        async with self._backend.admin(self._caller) as admin:
            await admin.call("thread_find", run=context.run, api_key=self._caller.api_key)

    async def newest(self, context: str | None) -> list[ThreadSummary]:
        """The last used, or only the one of that id."""
        found, cursor, is_own = list[ThreadSummary](), None, dict[str, bool]()
        for _ in range(_PAGES_SEARCHED):
            async with self._backend.admin(self._caller) as admin:
                page = await admin.thread_list(self.service, cursor, thread=context, limit=LISTED_CONTEXTS)
            for each in (each for each in page if each["thread"]):
                if each["caller"] not in is_own:
                    is_own[each["caller"]] = await self._is_own(each["run"], each["thread"])
                found += [each] * is_own[each["caller"]]
            if (cursor := page.cursor) is None or len(found) >= LISTED_CONTEXTS:
                break
        return [*{each["run"]: each for each in reversed(found[:LISTED_CONTEXTS])}.values()]

    @asynccontextmanager
    async def visit(self, run: str) -> AsyncIterator[Context]:
        """One of those that `newest` gave."""
        async with AsyncExitStack() as parts:
            operator, thread = await Exchange(self._backend, parts, self._headers).enter(self._caller, run)
            yield Context(thread["thread"], run, operator)

    async def _is_own(self, run: str, context: str | None) -> bool:
        """The broker shows an admin everybody's threads, but an id names only the caller's own."""
        if context is None:
            return False
        async with self._backend.admin(self._caller) as admin:
            return [each["run"] for each in await admin.thread_list(self.service, thread=context)] == [run]
