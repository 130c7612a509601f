"""A tenant's ledgers, one for each day in UTC. A turn reserves in that of the day on which it starts."""

import asyncio
import weakref
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import TypeVar

from felix_broker.core import budgets, ledgers, limits, runs
from felix_broker.core.errors import Refused
from felix_broker.core.ledgers import Funding, Funds
from felix_broker.core.money import UNITS
from felix_broker.core.records import TurnCounted
from felix_broker.core.state import State
from felix_broker.service.hosting.light_runs import LightRun, Write
from felix_broker.service.writer import BrokerContext, Writer
from felix_broker.store.log import RunLog
from felix_broker.store.shells import LEDGER, own_run
from felix_broker.store.snapshots import Snapshots

_DAY_MS = 86_400_000

T = TypeVar("T")


def ledger_of(time_ms: int) -> str:
    return f"{LEDGER}{datetime.fromtimestamp(time_ms // 1000, UTC):%Y%m%d}"


class Ledgers:
    def __init__(
        self, context: BrokerContext, tenant: str, names: list[str], keep: Callable[[list[str]], Awaitable[None]]
    ) -> None:
        """`names` is the ledgers that exist, and `keep` stores that list."""
        self.names = names
        self._context, self._tenant, self._keep = context, tenant, keep
        self._runs: dict[str, LightRun] = {}
        self._notes = weakref.WeakKeyDictionary[Writer, dict[str, int]]()
        self._opening = asyncio.Lock()
        self._settled = asyncio.Event()

    @property
    def today(self) -> str:
        return ledger_of(self._context.clock.now_ms())

    async def close(self) -> None:
        await asyncio.gather(*(run.stop() for run in self._runs.values()))

    async def fund(self, funding: Funding) -> Funds:
        """It waits a while for turns under way to leave room."""
        gives_up_at = asyncio.get_running_loop().time() + limits.LEDGER_WAIT_S
        while True:
            name, settled = self.today, self._settled
            try:
                return await self._reserve(name, funding)
            except Refused as refusal:
                if not refusal.details.get("may_yet_fit"):
                    raise
                try:
                    async with asyncio.timeout_at(gives_up_at):
                        await settled.wait()
                except TimeoutError:
                    raise refusal from None

    async def settle(self, name: str | None, note: str, counted: TurnCounted, *, may_be_counted: bool) -> None:
        """A turn that `may_be_counted` already is counted only if its reservation is still open."""
        if name is not None and name not in self.names:
            return
        writer, notes = await self._open(name or self.today)

        def settle(state: State, write: Write) -> None:
            if reservation := state.reservations.get(notes.pop(note, 0)):
                write([[budgets.settled(reservation, {unit: counted[unit] for unit in UNITS}), counted]])
            elif not may_be_counted:
                write([[counted]])

        await writer.act(settle)
        self._settled.set()
        self._settled = asyncio.Event()

    async def traffic(self, service_id: str) -> dict[int, dict[str, int]]:
        """Today's, by version."""
        return await self._read(
            lambda state: {version: dict(counts) for (of, version), counts in state.traffic.items() if of == service_id}
        )

    async def spent(self, scope: str) -> dict[str, int]:
        return await self._read(lambda state: ledgers.spent(state, scope))

    async def add(self, name: str, fill: Callable[[RunLog], Awaitable[None]] | None = None) -> None:
        """A ledger counts only once it is listed, so one whose making was cut off is made afresh."""
        async with self._opening:
            if name in self.names:
                return
            run_log = RunLog(self._context.store, own_run(self._tenant, name))
            if fill is not None:
                await run_log.delete()
            await run_log.create()
            if fill is not None:
                await fill(run_log)
            oldest = ledger_of(self._context.clock.now_ms() - limits.LEDGER_DAYS * _DAY_MS)
            for old in [each for each in self.names if each < oldest]:
                await self._delete(old)
            names = sorted([*(each for each in self.names if each >= oldest), name])
            await self._keep(names)
            self.names = names

    async def _read(self, look: Callable[[State], T]) -> T:
        if self.today not in self.names:
            return look(State())
        return await (await self._open(self.today))[0].act(lambda state, _: look(state))

    async def _reserve(self, name: str, funding: Funding) -> Funds:
        writer, notes = await self._open(name)

        def reserve(state: State, write: Write) -> Funds:
            if made := state.reservations.get(notes.get(funding.note, 0)):
                return Funds(name, {unit: made.amounts[unit] for unit in funding.budget})
            funds = ledgers.allowance(state, name, funding)
            write(ledgers.reserving(state, funding, funds.amounts, self._context.clock.now_ms()))
            notes[funding.note] = state.offset
            return funds

        return await writer.act(reserve)

    async def _open(self, name: str) -> tuple[Writer, dict[str, int]]:
        """With its open reservations, by the turn that each is for."""
        if name not in self.names:
            await self.add(name)
        if name not in self._runs:
            self._runs[name] = LightRun(self._context, own_run(self._tenant, name), _no_tokens)
        while (writer := await self._runs[name].live_writer()) not in self._notes:

            def begin(state: State, write: Write) -> list[int]:
                if not state.offset:
                    write([runs.created(runs.CreateRun(run=name, goal="The day's budgets and turns"))])
                return list(state.reservations)

            notes = {(await writer.log.record(offset))["note"]: offset for offset in await writer.act(begin)}
            self._notes.setdefault(writer, notes)
        return writer, self._notes[writer]

    async def _delete(self, name: str) -> None:
        if run := self._runs.pop(name, None):
            await run.stop()
        address = own_run(self._tenant, name)
        run_log = RunLog(self._context.store, address)
        await Snapshots(self._context.store, address, run_log).delete()
        await run_log.delete()


def _no_tokens(*_: object) -> str:
    raise AssertionError("Nobody is given a token for a ledger.")
