"""An admin's commands about spaces."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, get_type_hints

from pydantic import Field

from felix_broker.core import limits, memory
from felix_broker.core.commands import Command, Count, InlineText, Key, Name
from felix_broker.core.errors import Refused
from felix_broker.core.items import Item, ItemText, Reach, SpaceScope
from felix_broker.core.memory import AboutSpace, Forget
from felix_broker.core.names import is_thread, suggest
from felix_broker.core.rules import Answer
from felix_broker.core.runs import AboutRun
from felix_broker.core.services import ADMIN
from felix_broker.core.state import Attachment
from felix_broker.service.memory.space import NoSpace
from felix_broker.service.memory.spaces import Spaces
from felix_broker.service.registry import Registry
from felix_broker.store.streams import RunAddress
from felix_broker.store.threads import ThreadLog

_RUNS_LISTED = 1_000

PageItems = Annotated[int, Field(ge=1, le=limits.PAGE_ITEMS)]
Carry = Callable[[str, str, Any], Awaitable[Answer]]


class AboutShelf(AboutSpace):
    caller: Name | None = None


class AddItem(AboutShelf):
    text: ItemText
    replaces: Key | None = None
    thread: Key | None = None


class ImportItems(AboutSpace):
    items: Annotated[list[Item], Field(max_length=limits.PAGE_ITEMS)]


class SearchItems(AboutShelf):
    query: InlineText
    limit: PageItems = 10
    procedures: bool = False


class ListItems(AboutShelf):
    cursor: Count | None = None
    limit: PageItems = 100
    everybodys: bool = False
    oldest_first: bool = False


class DetachSpace(AboutRun, AboutSpace):
    pass


class AttachSpace(DetachSpace):
    scope: SpaceScope = "shared"
    caller: Name | None = None


class MemoryCommands:
    def __init__(self, spaces: Spaces, registry: Registry) -> None:
        self._spaces, self._registry = spaces, registry
        methods: list[Carry] = [self.memory_spaces, self.memory_add, self.memory_import, self.memory_search]
        methods += [self.memory_list, self.memory_forget, self.memory_delete, self.memory_attach, self.memory_detach]
        self.table: dict[str, tuple[type[Command], Carry]] = {
            each.__name__: (get_type_hints(each)["command"], partial(self._carry_out, each)) for each in methods
        }

    async def memory_spaces(self, tenant: str, key: str, command: Command) -> Answer:
        described = []
        for name in await self._spaces.names(tenant):
            with suppress(NoSpace):
                described.append(await self._describe(tenant, name))
        return {"spaces": described}

    async def memory_add(self, tenant: str, key: str, command: AddItem) -> Answer:
        item = Item(text=command.text, caller=command.caller, thread=command.thread)
        space, reach = self._spaces.get(tenant, command.space), Reach((command.caller,))
        return await self._spaces.remember(space, item, command.replaces, reach, key, None)

    async def memory_import(self, tenant: str, key: str, command: ImportItems) -> Answer:
        added = await self._spaces.add(space := self._spaces.get(tenant, command.space), command.items)
        if self._spaces.embedding:
            self._spaces.embedding.fill(space)
        counts = {outcome: sum(each.outcome == outcome for each in added) for outcome in ("added", "known")}
        return {"space": space.name, **counts, "taken": [each.id for each in added if each.outcome == "taken"]}

    async def memory_search(self, tenant: str, key: str, command: SearchItems) -> Answer:
        space, reach = self._spaces.get(tenant, command.space), Reach((command.caller,), command.procedures)
        return {"items": await self._spaces.recall(space, reach, command.query, command.limit)}

    async def memory_list(self, tenant: str, key: str, command: ListItems) -> Answer:
        space, callers = self._spaces.get(tenant, command.space), None if command.everybodys else [command.caller]
        page = await space.ask("page", callers, command.cursor, command.limit + 1, command.oldest_first)
        items = await space.items(page[: command.limit])
        return {"items": list(items.values()), "cursor": page[-2] if len(page) > command.limit else None}

    async def memory_forget(self, tenant: str, key: str, command: Forget) -> Answer:
        await (space := self._spaces.get(tenant, command.space)).forget(command.id, None, key)
        runs, run_ids = list[str](), iter(await space.quoting(command.id))
        while len(runs) < _RUNS_LISTED and (run_id := next(run_ids, None)):
            runs += filter(None, [await self._name_of(tenant, run_id)])
            await asyncio.sleep(0)
        more = sum(1 for _ in run_ids)
        return {"space": space.name, "id": command.id, "forgotten": True, "runs": sorted(runs), "more_runs": more}

    async def memory_delete(self, tenant: str, key: str, command: AboutSpace) -> Answer:
        if await (space := self._spaces.get(tenant, command.space)).stream.head() is None:
            raise NoSpace
        await space.delete()
        return {"space": space.name, "deleted": True}

    async def memory_attach(self, tenant: str, key: str, command: AttachSpace) -> Answer:
        how = Attachment(command.scope, command.caller or (ADMIN if command.scope == "caller" else None))
        writer = await self._registry.find(tenant, command.run).writer()
        # This writes nothing. It refuses before a space is made for a run that cannot have it.
        await writer.act(lambda state, _: memory.attached(state, command.space, how))
        await self._spaces.create(self._spaces.get(tenant, command.space))
        await writer.act(lambda state, write: write([memory.attached(state, command.space, how)]))
        return {"space": command.space, **how._asdict()}

    async def memory_detach(self, tenant: str, key: str, command: DetachSpace) -> Answer:
        writer = await self._registry.find(tenant, command.run).writer()
        await writer.act(lambda state, write: write([memory.detached(state, command.space)]))
        return {"space": command.space, "detached": True}

    async def _carry_out(self, carry: Carry, tenant: str, key: str, command: Any) -> Answer:
        try:
            return await carry(tenant, key, command)
        except NoSpace:
            hint = suggest(command.space, await self._spaces.names(tenant))
            advice = hint or " `agents-tool memory list` shows them all."
            raise Refused("not_found", f"There is no space {command.space!r}.{advice}") from None

    async def _describe(self, tenant: str, name: str) -> Answer:
        space, embedding, vectors = self._spaces.get(tenant, name), self._spaces.embedding, None
        sizes = await space.ask("sizes")
        if embedding:
            if waiting := (await space.ask("unembedded", 0))[0]:
                embedding.fill(space)
            vectors = {
                "embedder": embedding.embedder.name,
                "waiting": waiting,
                "problem": embedding.problems.get(tenant),
            }
        return {
            "space": name,
            "items": sum(items for _, items, _ in sizes),
            "bytes": sum(size for *_, size in sizes),
            "callers": {caller: items for caller, items, _ in sizes if caller},
            "vectors": vectors,
        }

    async def _name_of(self, tenant: str, run_id: str) -> str | None:
        """None for a run that is gone."""
        if is_thread(run_id):
            return run_id if await ThreadLog(self._registry.store, RunAddress(tenant, run_id)).first_commit() else None
        return self._registry.name_of(run_id, unless_deleted=True)
