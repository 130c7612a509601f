"""All the spaces that a broker serves, and what admins and agents alike do with one."""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import cached_property
from pathlib import Path

from felix_broker.core import limits
from felix_broker.core.errors import Refused
from felix_broker.core.items import Item, Reach
from felix_broker.core.rules import Answer
from felix_broker.service.memory.allowance import Allowance
from felix_broker.service.memory.children import Child, IndexFault
from felix_broker.service.memory.embedders import Embedder
from felix_broker.service.memory.embedding import Embedding, Payer
from felix_broker.service.memory.space import Added, NoSpace, Space
from felix_broker.store.log import OutOfRoom
from felix_broker.store.quotes import Quotes
from felix_broker.store.spaces import space_names
from felix_broker.store.streams import RunAddress
from felix_broker.wire.link import OUTAGES, Link

_FOLLOW_S = 5
_NAMES_BEFORE_A_SWEEP = 1_000
_SUFFIX = ".sqlite"


class Spaces:
    def __init__(
        self,
        link: Link,
        folder: Path | None,
        embedder: Embedder | None,
        now_ms: Callable[[], int],
        has_room: Callable[[], bool],
    ) -> None:
        self.embedding = Embedding(embedder, Allowance(link, now_ms)) if embedder else None
        self._link, self._given_folder, self._now_ms, self._has_room = link, folder, now_ms, has_room
        self._indexes = Child("felix_broker.index.indexes", embedder.name if embedder else "")
        self._spaces: dict[tuple[str, str], Space] = {}
        self._making = asyncio.Lock()
        self._parts = AsyncExitStack()

    @asynccontextmanager
    async def kept(self, *, shared: bool) -> AsyncIterator[None]:
        async with self._parts, AsyncExitStack() as parts:
            parts.push_async_callback(self._indexes.close)
            if self.embedding:
                parts.push_async_callback(self.embedding.close)
            if shared and self._given_folder:
                parts.callback(asyncio.create_task(self._follow_the_others()).cancel)
            yield

    async def names(self, tenant: str) -> list[str]:
        return await space_names(self._link, tenant)

    def get(self, tenant: str, name: str) -> Space:
        """Whether it exists or not."""
        if (tenant, name) not in self._spaces:
            # Anybody with a key can ask for any name.
            if len(self._spaces) % _NAMES_BEFORE_A_SWEEP == 0:
                self._spaces = {key: space for key, space in self._spaces.items() if space.may_exist}
            file = self._folder / f"{tenant}+{name}{_SUFFIX}"
            self._spaces[tenant, name] = Space(self._link, tenant, name, file, self._indexes)
        return self._spaces[tenant, name]

    async def create(self, space: Space) -> None:
        async with self._making:
            if space.name not in (names := await self.names(space.tenant)):
                if len(names) >= limits.SPACES:
                    raise Refused("too_large", f"A tenant may have at most {limits.SPACES} spaces. Delete one.")
                await space.stream.create()

    async def add(self, space: Space, items: list[Item]) -> list[Added]:
        if not self._has_room():
            raise OutOfRoom
        try:
            return await space.add(items, self._now_ms())
        except NoSpace:
            await self.create(space)
            return await self.add(space, items)

    async def remember(
        self, space: Space, item: Item, replaces: str | None, reach: Reach | None, command: str, payer: Payer | None
    ) -> Answer:
        """The new item is stored before the old is erased, so a kill in between loses neither."""
        if replaces and not (
            await space.ask("find", replaces, reach and reach.callers) or await space.ask("has_forgotten", command)
        ):
            raise space.no_item(replaces)
        [added] = await self.add(space, [item])
        if replaces and replaces != added.id:
            with suppress(Refused):
                await space.forget(replaces, reach, command)
        if self.embedding and added.outcome == "added":
            await self.embedding.add(space, added.id, item.text, payer)
        return {"space": space.name, "id": added.id, "known": added.outcome == "known"}

    async def recall(
        self,
        space: Space,
        reach: Reach,
        query: str,
        limit: int,
        payer: Payer | None = None,
        on_found: Callable[[list[str]], Awaitable[None]] | None = None,
    ) -> list[Answer]:
        """`on_found` has the ids before any text is read, so a forgetting that comes too late has heard of it."""
        vector = None
        if self.embedding and query.strip() and await space.ask("has_any", reach.callers, reach.procedures):
            vector = await self.embedding.of_query(space, query, payer)
        hits = await space.search(reach, query, vector, self._now_ms(), limit)
        if hits and on_found:
            await on_found([each.id for each in hits])
        items = await space.items([each.sequence for each in hits])
        return [items[each.sequence] | {"score": each.score} for each in hits if each.sequence in items]

    async def clear_run(self, run: RunAddress) -> None:
        """For one that is deleted, and so quotes nothing."""
        await Quotes(self._link, run.tenant).clear(run_id=run.run_id)

    async def erase_thread(self, run: RunAddress) -> None:
        if names := await self.names(run.tenant):
            await self.clear_run(run)
        for space in (self.get(run.tenant, name) for name in names):
            if await space.stream.has_conversation(run.run_id):
                with suppress(NoSpace):
                    await space.forget_conversation(run.run_id)

    @cached_property
    def _folder(self) -> Path:
        return self._given_folder or Path(self._parts.enter_context(tempfile.TemporaryDirectory(prefix="felix-index-")))

    async def _follow_the_others(self) -> None:
        while True:
            await asyncio.sleep(_FOLLOW_S)
            for file in list(self._folder.glob(f"*+*{_SUFFIX}")):
                with suppress(NoSpace, IndexFault, *OUTAGES):
                    await self.get(*file.stem.split("+", 1)).follow()
