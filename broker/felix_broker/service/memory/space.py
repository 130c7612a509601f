"""One space as one broker serves it. The stream is the truth: every use first brings the index up to its end.

Any broker may write. A write is guarded by the stream's last sequence, so it was decided on all that came before it.
"""

import asyncio
import secrets
from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from felix_broker.core import limits
from felix_broker.core.errors import Refused, Unavailable
from felix_broker.core.items import Item, Reach
from felix_broker.core.rules import Answer
from felix_broker.index.pipe import Lost
from felix_broker.service.memory.children import Child, IndexFault
from felix_broker.store.quotes import Quotes
from felix_broker.store.spaces import Head, SpaceStream
from felix_broker.store.streams import Stored
from felix_broker.wire.link import Link

T = TypeVar("T")

_BATCH_MESSAGES = 250
_TRIES = 3


class NoSpace(Exception):
    pass


class Added(NamedTuple):
    id: str
    outcome: str
    """`added`, `known` for a text that was there already, or `taken` for an id that has another text."""


class Hit(NamedTuple):
    sequence: int
    id: str
    score: float


class Space:
    def __init__(self, link: Link, tenant: str, name: str, file: Path, indexes: Child) -> None:
        self.tenant, self.name = tenant, name
        self.stream, self.quotes = SpaceStream(link, tenant, name), Quotes(link, tenant)
        self._file, self._indexes = file, indexes
        self._changing = asyncio.Lock()
        self._read_to: Head | None = None
        """How far the index has read, with nothing left to erase."""

    @property
    def may_exist(self) -> bool:
        return self._read_to is not None or self._changing.locked()

    async def ask(self, method: str, *arguments: object) -> Any:
        """Calls a method of the index, once it has all that any broker has acknowledged. Raises `NoSpace`."""

        async def ask() -> Any:
            return await self._index(await self._current(), method, *arguments)

        return await self._rebuilding(ask)

    async def follow(self) -> None:
        """So that what another broker has forgotten leaves this one's index too."""
        await self._rebuilding(self._current)

    async def search(self, reach: Reach, query: str, vector: list[float] | None, now_ms: int, limit: int) -> list[Hit]:
        return list(map(Hit._make, await self.ask("search", reach, query, vector, now_ms, limit)))

    async def items(self, sequences: Sequence[int]) -> dict[int, Answer]:
        """Without any that has just been forgotten."""
        found = await asyncio.gather(*map(self.stream.item, sequences))
        return {sequence: _described(item) for sequence, item in zip(sequences, found, strict=True) if item}

    async def add(self, items: Sequence[Item], now_ms: int) -> list[Added]:
        named, sent = [_named(each, now_ms) for each in items], set[str | None]()

        async def add(head: Head) -> list[Added] | None:
            added, new = await self._sort_out(head, named, sent)
            await self._require_room(head, new)
            sent.update(each.id for each in new)
            return added if await self.stream.add(new, head.last) else None

        return await self._change(add)

    async def forget(self, item_id: str, reach: Reach | None, command: str) -> None:
        """With no `reach`, anybody's. A `command` that has done it before does not fail."""
        if not await self._erase(command, "find", item_id, reach and reach.callers):
            raise self.no_item(item_id)

    async def forget_conversation(self, run: str) -> None:
        await self._erase(run, "conversation", run)

    def no_item(self, item_id: str) -> Refused:
        message = f"The space {self.name} has no item {item_id!r}. It may have been forgotten or replaced."
        return Refused("not_found", message, {"id": item_id})

    async def quoting(self, item_id: str) -> list[str]:
        """The ids of the runs that wrote or recalled it."""

        async def quoting() -> list[str]:
            head, last = await self._current(), await self.quotes.last()
            after = await self._index(head, "quoted")
            async for batch, position in _batches(self.quotes.read(self.name, after, last), last):
                await self._index(head, "note_quotes", batch, position)
            return list(await self._index(head, "quoting", item_id))

        return await self._rebuilding(quoting)

    async def delete(self) -> None:
        async with self._changing:
            await self.quotes.clear(space=self.name)
            await self.stream.delete()
            await self._drop_index()

    async def _erase(self, command: str, method: str, *arguments: object) -> bool:
        """The forgetting is stored first, so whoever next reads the stream finishes what a kill has cut off."""

        async def erase(head: Head) -> bool | None:
            if not (sequences := await self._index(head, method, *arguments)):
                return bool(await self._index(head, "has_forgotten", command))
            return await self.stream.note_forgetting(sequences, command, head.last) or None

        return await self._change(erase)

    async def _change(self, change: Callable[[Head], Awaitable[T | None]]) -> T:
        """`change` takes the stream's end, and gives None if another broker wrote first."""

        async def changed() -> T:
            async with self._changing:
                while (outcome := await change(await self._catch_up())) is None:
                    pass
                await self._catch_up()
                return outcome

        return await self._rebuilding(changed)

    async def _rebuilding(self, work: Callable[[], Awaitable[T]]) -> T:
        """A file that is deleted in the middle of a call can make that fail in any way, so a fault is tried again."""
        for _ in range(_TRIES - 1):
            try:
                return await work()
            except (Lost, IndexFault):
                self._read_to = None
        try:
            return await work()
        except Lost:
            self._read_to = None
            raise Unavailable(f"The index of {self.name} keeps being lost.") from None

    async def _current(self) -> Head:
        if (head := await self.stream.head()) is not None and head == self._read_to:
            return head
        async with self._changing:
            return await self._catch_up()

    async def _catch_up(self) -> Head:
        """With the lock."""
        if (head := await self.stream.head()) is None:
            await self._drop_index()
            raise NoSpace
        if head == self._read_to:
            return head
        self._read_to = None
        reached = Head(head.birth, await self._index(Head(head.birth, 0), "position"))
        if reached.last > head.last:
            # The store was put back to an earlier copy.
            await self._drop_index()
            raise Lost
        async for batch, position in _batches(self.stream.read(reached.last, head.last), head.last):
            unerased, reached = await self._index(reached, "apply", batch, position), Head(head.birth, position)
        for sequence in unerased:
            await self.stream.erase(sequence)
        if unerased:
            await self._index(reached, "note_erased", unerased)
        self._read_to = reached
        return reached

    async def _drop_index(self) -> None:
        self._read_to = None
        if self._file.exists():
            await self._index(Head("", 0), "remove")

    async def _index(self, head: Head, method: str, *arguments: object) -> Any:
        """Raises `Lost` unless the index has read as far as `head`, so none that was just deleted can answer."""
        try:
            return await self._indexes.ask(str(self._file), *head, method, *arguments)
        except IndexFault as fault:
            raise IndexFault(f"The index of the space {self.name} failed ({fault}). It is {self._file}.") from None

    async def _sort_out(self, head: Head, items: list[Item], sent: set[str | None]) -> tuple[list[Added], list[Item]]:
        """What comes of each, and those that have to be stored. `sent` has the ids of those in an earlier try."""
        added, new = list[Added](), dict[str, Item]()
        twins = await self._index(head, "twins", [each.model_dump(exclude_none=True) for each in items])
        for item, (earlier, twin, namesake) in zip(items, twins, strict=True):
            name = item.id or ""
            if earlier is not None and added[earlier].outcome != "taken":
                added.append(Added(added[earlier].id, "known"))
            elif twin is not None:
                added.append(Added(twin, "added" if twin in sent else "known"))
            elif namesake is not None or name in new:
                added.append(Added(name, "taken"))
            else:
                added.append(Added(name, "added"))
                new[name] = item
        return added, list(new.values())

    async def _require_room(self, head: Head, new: list[Item]) -> None:
        items, sizes = Counter[str](), Counter[str]()
        for caller, count, size in await self._index(head, "sizes") if new else ():
            items[caller], sizes[caller] = count, size
        for item in new:
            items[caller := item.caller or ""] += 1
            sizes[caller] += len(item.text.encode())
            if caller and (items[caller] > limits.ITEMS_PER_CALLER or sizes[caller] > limits.CALLER_BYTES):
                raise self._full(" for this caller", limits.ITEMS_PER_CALLER, limits.CALLER_BYTES)
        if items.total() > limits.ITEMS_PER_SPACE or sizes.total() > limits.SPACE_BYTES:
            raise self._full("", limits.ITEMS_PER_SPACE, limits.SPACE_BYTES)

    def _full(self, whose: str, items: int, size: int) -> Refused:
        message = f"The space {self.name} is full{whose}: it takes {items:,} items, and {size:,} bytes of text."
        return Refused("too_large", f"{message} Forget some, or use another space.")


def _named(item: Item, now_ms: int) -> Item:
    """An id goes on logs, so it must say nothing of the text."""
    time_ms = now_ms if item.time_ms is None else item.time_ms
    return item.model_copy(update={"id": item.id or f"m{secrets.token_hex(6)}", "time_ms": time_ms})


def _described(item: dict[str, Any]) -> Answer:
    return {name: item.get(name) for name in Item.model_fields if name != "run_id"}


async def _batches(
    messages: AsyncGenerator[Stored, None], last: int
) -> AsyncGenerator[tuple[list[tuple[int, bytes]], int], None]:
    """Each with the sequence that it reaches. There is always a last one, which reaches `last`."""
    batch: list[tuple[int, bytes]] = []
    async with aclosing(messages):
        async for message in messages:
            batch.append((message.sequence, message.data))
            last = max(last, message.sequence)
            if len(batch) == _BATCH_MESSAGES:
                yield batch, message.sequence
                batch = []
    yield batch, last
