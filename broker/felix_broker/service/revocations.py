"""The revoked tokens of every tenant, of which each broker keeps a copy. Control runs are their record.

The broker refuses their commands. It also has NATS close their connections and take no new ones, by sending it the
accounts' claims with these tokens listed. A server forgets that when it restarts, so it is sent again and again.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from felix_broker.core.errors import Refused
from felix_broker.store.table import Row, Table
from felix_broker.wire.link import OUTAGES, Link
from felix_broker.wire.signing import Keys

_LOOK_S = 0.5
_REPEAT_EVERY = 6
_CONNECT_S = 5
_TOLD_TO_NATS = 2_000
"""The latest. The claims must fit in one message."""

log = logging.getLogger(__name__)


class Revocations:
    def __init__(self, store: Link, keys: Keys, nats_url: str, now_ms: Callable[[], int], *, shared: bool) -> None:
        self._store, self._keys, self._now_ms, self._shared = store, keys, now_ms, shared
        self._nats_url = nats_url
        self._rows: dict[str, Row] = {}
        self._table = Table(store, "felix_revoked", self._hear)
        self._watchers = defaultdict[str, list[Callable[[], object]]](list)
        self._system: Link | None = None
        self._updates: list[tuple[str, str]] | None = None
        self.open = self._table.open

    def has(self, tenant: str, token: str | None) -> bool:
        return bool(self._rows) and f"{tenant}.{token}" in self._rows

    @contextmanager
    def watching(self, tenant: str, token: str | None, on_revoked: Callable[[], object]) -> Iterator[None]:
        self._watchers[key := f"{tenant}.{token}"].append(on_revoked)
        try:
            yield
        finally:
            self._watchers[key].remove(on_revoked)
            if not self._watchers[key]:
                del self._watchers[key]

    async def add(self, tenant: str, token: str, expires_ms: int | None, nkeys: list[str]) -> None:
        key, nkeys = f"{tenant}.{token}", [self._keys.nkey_of(tenant, token), *nkeys]
        row = {"time_ms": self._now_ms(), "expires_ms": expires_ms, "nkeys": nkeys}
        if self._rows.get(key, {}).get("nkeys") != nkeys:
            await self._table.change(lambda: (key, row))

    async def catch_up(self) -> None:
        if self._shared:
            await self._table.catch_up()

    async def run(self) -> None:
        """NATS is told at the next look, so that whoever revokes their own token still gets the answer."""
        looks = 0
        try:
            while True:
                await asyncio.sleep(_LOOK_S)
                looks += 1
                is_due = self._rows and (self._updates is None or not looks % _REPEAT_EVERY)
                with suppress(*OUTAGES):
                    if is_due:
                        await self._tell_nats()
                        await self._forget_expired()
                    await self.catch_up()
        finally:
            if self._system is not None:
                await self._system.close()

    def _hear(self, key: str, row: Row) -> None:
        self._rows.pop(key, None)
        self._rows[key], self._updates = row, None
        for on_revoked in list(self._watchers.get(key, ())):
            on_revoked()

    async def _tell_nats(self) -> None:
        if self._system is None:
            try:
                await (system := Link(self._nats_url, self._keys.system_token())).open(_CONNECT_S)
            except Refused as refusal:
                log.warning("NATS cannot be told to close the connections of revoked tokens: %s", refusal.message)
                self._updates = []
                return
            self._system = system
        if not self._updates:
            latest = list(self._rows.values())[-_TOLD_TO_NATS:]
            nkeys = [each for row in latest for each in row["nkeys"]][-_TOLD_TO_NATS:]
            self._updates = self._keys.revoking(nkeys, latest[-1]["time_ms"] // 1000)
        for subject, claims in self._updates:
            self._system.send(subject, claims.encode())

    async def _forget_expired(self) -> None:
        for key, row in list(self._rows.items()):
            if row["expires_ms"] is not None and row["expires_ms"] + 60_000 < self._now_ms():
                await self._table.forget(key)
                del self._rows[key]
                self._updates = None
