"""Carries out what the core has allowed an agent to do with a space, and charges it what that costs."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

from felix_broker.core import budgets, refusals
from felix_broker.core.errors import Refused
from felix_broker.core.memory import Erasing, Finding, Storing
from felix_broker.core.records import LogRecord, RecalledItem
from felix_broker.core.rules import Answer, Decision, Turn
from felix_broker.core.state import State
from felix_broker.service.memory.space import NoSpace
from felix_broker.service.memory.spaces import Spaces
from felix_broker.store.streams import RunAddress

_Write = Callable[[Iterable[list[LogRecord]]], None]

_CALL_S = 60


@dataclass(frozen=True)
class Visitor:
    run: RunAddress
    agent: str
    command: str
    now_ms: Callable[[], int]
    act: Callable[[Callable[[State, _Write], Any]], Awaitable[Any]]

    async def carry_out(self, spaces: Spaces, request: object) -> Answer:
        assert isinstance(request, Storing | Finding | Erasing)
        space = spaces.get(self.run.tenant, request.command.space)
        note = partial(space.quotes.add, space.name, self.run.run_id)
        try:
            if isinstance(request, Storing):
                item = request.item.model_copy(update={"run_id": self.run.run_id})
                stored = await spaces.remember(space, item, request.command.replaces, request.reach, self.command, self)
                await note([stored["id"]] * stored["known"])
                return stored
            if isinstance(request, Erasing):
                await space.forget(request.command.id, request.reach, self.command)
                return {}
            found = await spaces.recall(space, request.reach, request.command.query, request.command.limit, self, note)
        except NoSpace:
            if not isinstance(request, Finding):
                raise Refused("not_found", f"The space {space.name} has no items.") from None
            found = []
        return {"items": [{name: each[name] for name in RecalledItem.__annotations__} for each in found]}

    async def reserve(self, microusd: int | None, tokens: int, note: str) -> int:
        terms = {"microusd": microusd or 0, "tokens": tokens, "unpriced": microusd is None, "timeout_s": _CALL_S}
        command = budgets.Reserve.model_validate(terms | {"claimed": True, "note": note})
        return int((await self._decide(budgets.spend_reserve, command))["id"])

    async def settle(self, reservation: int, microusd: int, tokens: int) -> None:
        command = budgets.Settle(reservation=reservation, microusd=microusd, tokens=tokens)
        await self._decide(budgets.spend_settle, command)

    async def _decide(self, rule: Callable[[Turn, Any], Any], command: object) -> Any:
        """A call to the embedder can outlast the writer, which then never answers."""
        async with asyncio.timeout(_CALL_S):
            return await self.act(partial(self._spend, rule, command))

    def _spend(self, rule: Callable[[Turn, Any], Any], command: object, state: State, write: _Write) -> Answer:
        if state.ended and isinstance(command, budgets.Reserve):
            raise Refused("run_ended", "The run has ended.")
        try:
            outcome = rule(Turn(state, self.now_ms(), state.agents[self.agent], None, "", False, None), command)
        except Refused as refusal:
            # Words alone will do, so the run is not held to be out of money.
            refusal.details.pop("asked", None)
            advice = " Give the broker FELIX_EMBEDDINGS_PRICE." * ("unpriced" in refusal.details)
            refusal.message = f"Memory goes by words alone. {refusal.message}{advice}"
            write([self._as_agent(refusals.refused(state, self.agent, rule.__name__, refusal, self.now_ms()))])
            raise
        assert isinstance(outcome, Decision) and isinstance(outcome.answer, dict)
        write([self._as_agent(outcome.records)])
        return outcome.answer

    def _as_agent(self, records: list[LogRecord]) -> list[Any]:
        return [{**record, "by": self.agent} for record in records]
