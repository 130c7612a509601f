"""Gets vectors for queries and items, within the budgets. Where it cannot, words alone rank, and nothing fails."""

import asyncio
import logging
import time
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from typing import Any, Protocol, TypeVar

from felix_broker.core.errors import Refused
from felix_broker.service.memory.allowance import Allowance
from felix_broker.service.memory.children import IndexFault
from felix_broker.service.memory.embedders import Embedder, EmbeddingFailed, Endpoint
from felix_broker.service.memory.space import NoSpace, Space
from felix_broker.wire.link import OUTAGES

T = TypeVar("T")

_BATCH_ITEMS = 16
_WORTH_WAITING_FOR_ITEMS = 256
_PATIENCE_S = 8
_REST_S = 10
_MARKS_PER_TEXT = 2

log = logging.getLogger(__name__)


class Payer(Protocol):
    """The agent for which a call is made."""

    async def reserve(self, microusd: int | None, tokens: int, note: str) -> int:
        """Raises `Refused`."""

    async def settle(self, reservation: int, microusd: int, tokens: int) -> None: ...


class Embedding:
    def __init__(self, embedder: Embedder, allowance: Allowance) -> None:
        self.embedder, self._allowance = embedder, allowance
        self.problems: dict[str, str] = {}
        """By tenant, why its last call failed."""
        self._resting_until: dict[str, float] = {}
        self._filling: dict[Space, asyncio.Task[None]] = {}
        self._calls: set[asyncio.Task[Any]] = set()

    async def close(self) -> None:
        for call in self._calls:
            call.cancel()
        await asyncio.gather(*self._calls, return_exceptions=True)
        await self.embedder.close()

    async def of_query(self, space: Space, query: str, payer: Payer | None) -> list[float] | None:
        missing, _ = await space.ask("unembedded", 0)
        call, filling = self._start(self._one(space.tenant, query, payer)), self.fill(space) if missing else None
        worth = [filling] if filling and missing <= _WORTH_WAITING_FOR_ITEMS else []
        await asyncio.wait([call, *worth], timeout=_PATIENCE_S)
        return call.result() if call.done() else None

    async def add(self, space: Space, item_id: str, text: str, payer: Payer | None) -> None:
        async def add() -> None:
            if vector := await self._one(space.tenant, text, payer):
                await space.ask("put_vectors", [(each, vector) for each in await space.ask("find", item_id, None)])

        await asyncio.wait([self._start(add())], timeout=_PATIENCE_S)

    def fill(self, space: Space) -> asyncio.Task[None]:
        """Gives vectors to the items that have none, in the background."""
        if space not in self._filling or self._filling[space].done():
            self._filling[space] = self._start(self._fill(space))
        return self._filling[space]

    def _start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T | None]:
        """It goes on when nobody waits for it any more, so that what it has reserved is settled."""

        async def quietly() -> T | None:
            with suppress(EmbeddingFailed, Refused, NoSpace, IndexFault, *OUTAGES):
                return await work
            return None

        self._calls.add(call := asyncio.create_task(quietly()))
        call.add_done_callback(self._calls.discard)
        return call

    async def _fill(self, space: Space) -> None:
        while sequences := (await space.ask("unembedded", _BATCH_ITEMS))[1]:
            texts = {sequence: item["text"] for sequence, item in (await space.items(sequences)).items()}
            vectors: dict[int, list[float] | None] = dict.fromkeys(sequences)
            try:
                vectors.update(zip(texts, await self._embed(space.tenant, list(texts.values()), None), strict=True))
            except EmbeddingFailed as failure:
                if not failure.is_the_texts_fault:
                    raise
                # If it turns away even this, no text is to blame. Otherwise one must not hold up all the others.
                await self._embed(space.tenant, ["test"], None)
                vectors |= {sequence: await self._one(space.tenant, text, None) for sequence, text in texts.items()}
            await space.ask("put_vectors", list(vectors.items()))

    async def _one(self, tenant: str, text: str, payer: Payer | None) -> list[float] | None:
        try:
            return (await self._embed(tenant, [text], payer))[0]
        except EmbeddingFailed as failure:
            if not failure.is_the_texts_fault:
                raise
            return None

    async def _embed(self, tenant: str, texts: Sequence[str], payer: Payer | None) -> list[list[float]]:
        if not texts:
            return []
        if time.monotonic() < self._resting_until.get(tenant, 0):
            raise EmbeddingFailed(self.problems.get(tenant, ""))
        try:
            if isinstance(self.embedder, Endpoint):
                vectors = await self._paid(self.embedder, tenant, texts, payer)
            else:
                vectors, _ = await self.embedder.embed(texts)
        except EmbeddingFailed as failure:
            if self.problems.get(tenant) != str(failure):
                log.warning("Recall goes by words alone, since %s failed. %s", self.embedder.name, failure)
            self.problems[tenant] = str(failure)
            self._resting_until[tenant] = time.monotonic() + _REST_S * (not failure.is_the_texts_fault)
            raise
        self.problems.pop(tenant, None)
        return vectors

    async def _paid(
        self, endpoint: Endpoint, tenant: str, texts: Sequence[str], payer: Payer | None
    ) -> list[list[float]]:
        """No token is shorter than a byte. A call that may have been served and was not measured costs that much."""
        most = sum(len(text.encode()) + _MARKS_PER_TEXT for text in texts)
        try:
            day, used = await self._allowance.take(tenant, most, endpoint.daily_tokens), 0
        except Refused as refusal:
            raise EmbeddingFailed(refusal.message) from None
        reservation = None
        try:
            reservation = payer and await payer.reserve(endpoint.cost_microusd(most), most, endpoint.model)
            used = most
            vectors, counted = await endpoint.embed(texts)
            used = counted or most
            return vectors
        except EmbeddingFailed as failure:
            used = 0 if failure.is_free else most
            raise
        finally:
            await self._allowance.give_back(tenant, day, most - used)
            if payer and reservation:
                await payer.settle(reservation, endpoint.cost_microusd(used) or 0, used)
