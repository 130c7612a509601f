"""The methods for what is remembered across runs: an agent's, and an admin's."""

from __future__ import annotations

import re
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import Any, Literal, cast

from felix_broker.client import typed
from felix_broker.client.answers import Page
from felix_broker.client.connection import Connection, given
from felix_broker.core import limits
from felix_broker.core.errors import Refused

_BATCH_ITEMS = 250
_BATCH_CHARS = 64 * limits.KIB


class MemoryMethods(Connection):
    async def memory_remember(
        self, space: str, text: str, *, replaces: str | None = None, untrusted: bool = False
    ) -> typed.Remembered:
        """Keeps a text for later runs, once however often it is given. The item that it `replaces` is erased.

        `untrusted` says that its author has read text from outside.
        """
        return await self._ask("memory_remember", space=space, text=text, replaces=replaces, untrusted=untrusted)

    async def memory_recall(
        self, space: str, query: str, limit: int | None = None, *, procedures: bool = False
    ) -> list[typed.RecalledItem]:
        """The items that best fit `query`, by default 10. They go on the run's log."""
        answer = await self.call("memory_recall", space=space, query=query, limit=limit, procedures=procedures)
        return list(answer["items"])

    async def memory_forget(self, space: str, id: str) -> typed.Forgotten:
        """Erases an item from the disk. Logs that quote it keep their copy."""
        return await self._ask("memory_forget", space=space, id=id)


class SpaceMethods(Connection):
    """Where a method takes a `caller`, it is about that caller's own items, and otherwise about the shared ones.

    A caller is a key's name or its `caller`, or `admin` or `schedule`.
    """

    async def memory_spaces(self) -> list[typed.SpaceSummary]:
        return list((await self.call("memory_spaces"))["spaces"])

    async def memory_add(
        self,
        space: str,
        text: str,
        *,
        replaces: str | None = None,
        thread: str | None = None,
        caller: str | None = None,
    ) -> typed.Remembered:
        """Makes the space if need be."""
        caller = await self._caller(caller)
        return await self._ask("memory_add", space=space, text=text, replaces=replaces, thread=thread, caller=caller)

    async def memory_search(
        self, space: str, query: str, limit: int | None = None, *, caller: str | None = None, procedures: bool = False
    ) -> list[typed.MemoryItem]:
        terms = {"query": query, "limit": limit, "caller": await self._caller(caller), "procedures": procedures}
        return list((await self.call("memory_search", space=space, **terms))["items"])

    async def memory_list(
        self, space: str, cursor: int | None = None, *, limit: int | None = None, caller: str | None = None
    ) -> Page[typed.MemoryItem]:
        """One page, newest first."""
        answer = await self.call(
            "memory_list", space=space, cursor=cursor, limit=limit, caller=await self._caller(caller)
        )
        return Page.of(answer["items"], answer["cursor"])

    async def memory_forget(self, space: str, id: str) -> typed.Forgotten:
        """Erases anybody's item from the disk, and names the runs whose logs may still quote it."""
        return await self._ask("memory_forget", space=space, id=id)

    async def memory_export(self, space: str) -> AsyncIterator[typed.MemoryItem]:
        """Everybody's items, oldest first, as `memory_import` takes them."""
        cursor, terms = 0, {"everybodys": True, "oldest_first": True, "limit": _BATCH_ITEMS}
        while cursor is not None:
            page = await self.call("memory_list", space=space, cursor=cursor, **terms)
            for item in page["items"]:
                yield item
            cursor = page["cursor"]

    async def memory_import(self, space: str, items: Iterable[typed.NewItem]) -> typed.ItemsImported:
        """Never replaces an item, so it can be repeated after an interruption."""
        total: dict[str, Any] = {"added": 0, "known": 0, "taken": []}
        callers: dict[str, str | None] = {}
        for batch in _batches(items):
            for item in [each for each in batch if isinstance(each.get("caller"), str)]:
                name = item["caller"]
                callers[name] = item["caller"] = callers.get(name) or await self._caller(name)
            try:
                answer = await self.call("memory_import", space=space, items=batch)
            except Refused as refusal:
                refusal.message += f" {total['added']:,} items were added before that." if total["added"] else ""
                raise
            total = {name: count + answer[name] for name, count in total.items()}
        return cast("typed.ItemsImported", {"space": answer["space"], **total})

    async def memory_delete(self, space: str) -> typed.SpaceDeletion:
        """Removes a space with all its items."""
        return await self._ask("memory_delete", space=space)

    async def memory_attach(
        self, run: str, space: str, *, scope: Literal["shared", "caller"] = "shared", caller: str | None = None
    ) -> typed.AttachedSpace:
        """The run's operator then has the space, and can grant it. With the scope `caller`, only `caller`'s items."""
        return await self._ask("memory_attach", run=run, space=space, scope=scope, caller=await self._caller(caller))

    async def memory_detach(self, run: str, space: str) -> typed.SpaceDetachment:
        return await self._ask("memory_detach", run=run, space=space)

    async def _caller(self, name: str | None) -> str | None:
        """Of the keys that have had a name, the one that is not revoked, or else the last. An id is never a name."""
        if not isinstance(name, str) or re.fullmatch("admin|schedule|key-[0-9a-f]{12}", name, re.IGNORECASE):
            return name
        named = [key for key in (await self.call("key_list"))["keys"] if key["name"] == name.lower()]
        return str(max(named, key=lambda key: (not key["revoked"], key["created_ms"]))["caller"]) if named else name


def _batches(items: Iterable[typed.NewItem]) -> Iterator[list[dict[str, Any]]]:
    """The last may be empty. Each fits in one command, even at four bytes a character."""
    batch, chars = list[dict[str, Any]](), 0
    for item in items:
        batch.append(given(dict(item)))
        chars += sum(len(str(value)) for value in item.values())
        if len(batch) == _BATCH_ITEMS or chars > _BATCH_CHARS:
            yield batch
            batch, chars = [], 0
    yield batch
