"""The last firing of each plugin's job. A broker begins one by a guarded write, so only one broker does."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from felix_broker.core.errors import Unavailable
from felix_broker.store.table import Row, Table
from felix_broker.wire.link import OUTAGES, Link

_PATIENCE_S = 5


class Firings:
    """It connects at its first use. A row has `due_ms`, `until_ms` and `status`, and `problem` if that is `failed`."""

    def __init__(self, nats_url: str, token: str) -> None:
        self._nats_url, self._token = nats_url, token
        self._rows: dict[str, Row] = {}
        self._link: Link | None = None
        self._table: Table | None = None
        self._opening = asyncio.Lock()

    async def begin(self, job: str, due: Callable[[int | None], int | None], hold_ms: int) -> int | None:
        """The instant that this broker is to fire, if any. `due` is given the end of the last firing.

        No other begins for `hold_ms`, unless `end` is called. An unconfirmed write may lose a firing, never double one.
        """
        taken: int | None = None

        def decide() -> tuple[str, Row] | None:
            nonlocal taken
            last, now_ms = self._rows.get(job, {}), _now_ms()
            is_running = last.get("status") == "running" and now_ms < last["until_ms"]
            if (taken := None if is_running else due(last.get("until_ms"))) is None:
                return None
            return job, {"due_ms": taken, "until_ms": now_ms + hold_ms, "status": "running"}

        async with self._opened() as table:
            await table.change(decide)
        return taken

    async def end(self, job: str, due_ms: int, problem: str | None) -> None:
        outcome = {"status": "failed", "problem": problem} if problem else {"status": "done"}
        row = {"due_ms": due_ms, "until_ms": max(_now_ms(), due_ms), **outcome}
        async with self._opened() as table:
            await table.change(lambda: (job, row) if self._rows.get(job, {}).get("due_ms") == due_ms else None)

    async def last(self) -> dict[str, Row]:
        async with self._opened() as table:
            await table.catch_up()
        lost = {"status": "failed", "problem": "its broker was lost"}
        return {
            job: row | lost if row["status"] == "running" and row["until_ms"] < _now_ms() else row
            for job, row in self._rows.items()
        }

    async def aclose(self) -> None:
        if self._link:
            await self._link.close()

    @asynccontextmanager
    async def _opened(self) -> AsyncIterator[Table]:
        try:
            async with asyncio.timeout(_PATIENCE_S):
                async with self._opening:
                    if self._table is None:
                        await self.aclose()
                        self._link = Link(self._nats_url, self._token)
                        await self._link.open(_PATIENCE_S)
                        await (table := Table(self._link, "felix_jobs", self._rows.__setitem__)).open()
                        self._table = table
                yield self._table
        except OUTAGES as error:
            raise Unavailable(f"The jobs' last firings cannot be reached: {error!r}") from None


def _now_ms() -> int:
    return time.time_ns() // 1_000_000
