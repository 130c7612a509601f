"""The client's methods for what agents share: the board and leases."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from felix_broker.client import typed
from felix_broker.client.answers import Entry, Lease, Page
from felix_broker.client.channel import Answer
from felix_broker.client.connection import Connection, given
from felix_broker.client.texts import text_argument
from felix_broker.core.errors import Refused


class BoardMethods(Connection):
    async def board_get(self, key: str, after_version: int | None = None, wait_s: float = 0) -> Entry:
        """An entry, with value None and version 0 if absent. With `wait_s`, waits for a change from `after_version`."""
        answer = await self.call("board_get", key=key, after_version=after_version, wait_s=wait_s)
        await self._load([answer], "value")
        return Entry(answer)

    async def board_list(
        self, prefix: str = "", cursor: str | None = None, *, limit: int | None = None, brief: bool = False
    ) -> Page[Entry]:
        """One page of entries, in the order of their keys. `brief` leaves out the values."""
        answer = await self.call("board_list", prefix=prefix, cursor=cursor, limit=limit, brief=brief)
        await self._load(answer["entries"], "value")
        return Page.of(map(Entry, answer["entries"]), answer["cursor"])

    async def board_put(self, key: str, value: str, version: int = 0) -> Entry:
        """Writes over `version`. If that is stale, `Refused("conflict")` has `value`, `version` and `author` as now."""
        text = await text_argument(self._channel, "value", value)
        return Entry(await self._write("board_put", {"key": key, "version": version, **text}) | {"value": value})

    async def board_delete(self, key: str, version: int) -> Entry:
        return Entry(await self._write("board_delete", {"key": key, "version": version}))

    async def _write(self, op: str, arguments: dict[str, Any]) -> Answer:
        try:
            return await self._channel.call(op, arguments)
        except Refused as refusal:
            await self._load([refusal.details], "value")
            raise


class LeaseMethods(Connection):
    async def lease_take(
        self, keys: typed.Keys, shared: bool = False, reason: str | None = None, wait_s: float = 0
    ) -> Lease:
        """Takes all these paths or globs, or none. Raises `Refused("held")`, which names the holder."""
        arguments = given({"keys": self.lease_keys(keys), "shared": shared, "reason": reason, "wait_s": wait_s})
        lease = Lease(await self._channel.call("lease_take", arguments, undo=self._give_back))
        self.session.hold_lease(lease)
        return lease

    async def lease_release(self, keys: typed.Keys | Lease | None = None) -> list[str]:
        """Releases these keys, that lease, or all. Returns the keys that were released."""
        which = (
            {"fence": keys.fence}
            if isinstance(keys, Lease)
            else {}
            if keys is None
            else {"keys": self.lease_keys(keys)}
        )
        released: list[str] = []
        with self.session.releasing():
            while True:
                answer = await self._channel.call("lease_release", which)
                released += answer["released"]
                for fence in answer["ended"]:
                    self.session.leases.pop(fence, None)
                if not answer["more"]:
                    return released

    @asynccontextmanager
    async def leased(
        self, keys: typed.Keys, shared: bool = False, reason: str | None = None, wait_s: float = 0
    ) -> AsyncIterator[Lease]:
        """Holds a lease for the length of a block."""
        known = set(self.session.leases)
        lease = await self.lease_take(keys, shared, reason, wait_s)
        try:
            yield lease
        finally:
            if lease.fence not in known:
                await self.lease_release(lease)

    async def lease_list(self, cursor: int | None = None, *, limit: int | None = None) -> Page[Lease]:
        answer = await self.call("lease_list", cursor=cursor, limit=limit)
        return Page.of(map(Lease, answer["leases"]), answer["cursor"])

    async def lease_check(self, paths: typed.Keys) -> list[typed.FileConflict]:
        """Those of these files that others have leased."""
        return list((await self.call("lease_check", paths=self.lease_keys(paths)))["conflicts"])

    async def lease_break(self, fence: int) -> Lease:
        """Takes a lease away from its holder."""
        return Lease(await self.call("lease_break", fence=fence))

    def _give_back(self, answer: Answer) -> None:
        if answer["fence"] not in self.session.leases:
            self._in_background(self.lease_release(Lease(answer)))
