"""One thread while it is in use: takes each of its turns from acceptance to a runner, and settles it afterwards.

Every step looks at the log first, so after any crash the thread's offer is all that it takes to carry on.
"""

import asyncio
import logging
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from felix_broker.core import limits, threads, turns
from felix_broker.core.errors import Refused
from felix_broker.core.ledgers import Account, Funding, Funds
from felix_broker.core.money import UNITS
from felix_broker.core.names import service_scope
from felix_broker.core.records import TurnCounted
from felix_broker.core.rules import Answer, present
from felix_broker.core.services import Version, caller_of
from felix_broker.core.state import State, Thread, ThreadTurn
from felix_broker.service import metrics
from felix_broker.service.hosting.control import Control
from felix_broker.service.hosting.ledgers import Ledgers
from felix_broker.service.hosting.light_runs import LightRun, Write
from felix_broker.service.hosting.runners import Runners
from felix_broker.store.commits import DamagedLog
from felix_broker.store.offers import Offers
from felix_broker.store.thread_list import ThreadList
from felix_broker.wire.link import OUTAGES

_RETRY_S = 0.25
_RETRY_AFTER_FAULT_S = 30

log = logging.getLogger(__name__)


@dataclass
class Parts:
    """What all of a tenant's threads share."""

    control: Control
    ledgers: Ledgers
    runners: Runners
    offers: Offers
    thread_list: ThreadList
    now_ms: Callable[[], int]
    on_end: Callable[[str, Thread, ThreadTurn], Awaitable[None]]
    """Told of each turn's end at least once, with the thread's run."""
    on_erase: Callable[[str], Awaitable[None]]


class _Standing(NamedTuple):
    """All that decides the next step."""

    turns: int
    open: int
    is_ready: bool
    is_spending: bool


def _standing(state: State) -> _Standing:
    if (thread := state.thread) is None:
        return _Standing(0, 0, is_ready=False, is_spending=False)
    first = next(iter(thread.open), None)
    is_ready = first is not None and state.tasks[first].status == "ready"
    return _Standing(len(thread.turns), len(thread.open), is_ready, bool(state.reservations) and not thread.running)


def listed(state: State) -> Answer:
    """A thread's row in the list."""
    assert state.thread is not None
    last, spent = state.thread.turns[-1], state.budgets["run"].spent if "run" in state.budgets else {}
    return {
        "turns": last.number,
        "status": turns.status_of(state, state.thread.running or last),
        "version": last.version,
        "variant": last.variant,
        "created_ms": state.created_ms,
        "time_ms": last.ended_ms or last.accepted_ms,
        **{f"spent_{unit}": spent.get(unit, 0) for unit in UNITS},
    }


class OpenThread:
    def __init__(self, run: LightRun, parts: Parts) -> None:
        self.name = run.listing.name
        self.lock = asyncio.Lock()
        """Held from storing an offer until its turn is on the log, and while the thread is erased."""
        self.users = 0
        self.offers: set[int] = set()
        self._parts = parts
        self._changed = asyncio.Event()
        self._driving: asyncio.Task[None] | None = None
        self.begin_again(run)

    def begin_again(self, run: LightRun) -> None:
        self.run, run.on_commit = run, self._committed
        self.about: Thread | None = None
        self._closed_to: int | None = None
        self._closed: set[int] = set()
        self._in_doubt_to = 0
        self._seen: _Standing | None = None

    @property
    def is_busy(self) -> bool:
        return self._driving is not None

    def take(self, offer: int, settled: int | None) -> None:
        """`settled` is how many of its turns need nothing more. None if another broker may have left some."""
        if not self.is_busy:
            self._closed_to = settled
            self._closed.clear()
        self.offers.add(offer)
        self._changed.set()
        self._driving = self._driving or asyncio.create_task(self._drive())

    async def stop(self) -> None:
        if driving := self._driving:
            driving.cancel()
            await asyncio.wait([driving])
        self._driving = None
        await self.run.stop()

    async def until_idle(self) -> None:
        if self._driving:
            await asyncio.wait([self._driving])

    async def cancel_all(self, code: str, reason: str) -> None:
        def cancel(state: State, write: Write) -> None:
            open_turns = list(state.thread.open.values()) if state.thread else []
            write([[record for turn in open_turns for record in turns.stopped(turn, "cancelled", code, reason)]])

        await self.run.act(cancel)

    def _committed(self, state: State | None) -> None:
        if state and state.thread:
            self.about, self.run.also_told = state.thread, [service_scope(state.thread.service)]
        if (standing := _standing(state) if state else None) != self._seen:
            self._seen = standing
            self._changed.set()

    async def _drive(self) -> None:
        while True:
            try:
                if await self._step():
                    self._driving = None
                    return
            except OUTAGES as error:
                log.warning("Thread %s will carry on after: %r", self.name, error)
                await asyncio.sleep(_RETRY_S)
            except Exception:
                log.exception("Thread %s cannot carry on", self.name)
                await asyncio.sleep(_RETRY_AFTER_FAULT_S)

    async def _step(self) -> bool:
        """Whether all is done."""
        offers = set(self.offers)
        standing, ended, first, row = await self.run.act(self._look)
        if standing == self._seen:
            self._changed.clear()
        for turn, spent in ended:
            await self._close(turn, spent)
        if first is not None and standing.is_ready and not standing.is_spending:
            await self._start(first)
        elif standing.open or standing.is_spending:
            await self._changed.wait()
        else:
            if self.about is not None:
                await self._parts.thread_list.put(self.about.service_id, self.about.caller, self.name, row)
            for offer in offers:
                await self._parts.offers.remove(offer)
            self.offers -= offers
            return not self.offers
        return False

    def _look(
        self, state: State, _: Write
    ) -> tuple[_Standing, list[tuple[ThreadTurn, dict[str, int]]], ThreadTurn | None, Answer]:
        standing, thread = _standing(state), state.thread
        if thread is None:
            return standing, [], None, {}
        if self._closed_to is None:
            self._closed_to = max(len(thread.turns) - 2 * limits.OPEN_TURNS_PER_THREAD, 0)
            self._in_doubt_to = len(thread.turns)
        while self._closed_to + 1 in self._closed:
            self._closed_to += 1
            self._closed.remove(self._closed_to)
        ended = [
            (turn, turns.spent_by(state, turn) if turn is thread.started else dict.fromkeys(UNITS, 0))
            for turn in thread.turns[self._closed_to :]
            if turn.outcome and turn.number not in self._closed
            if not (turn is thread.started and standing.is_spending)
        ]
        return standing, ended, next(iter(thread.open.values()), None), listed(state)

    async def _close(self, turn: ThreadTurn, spent: dict[str, int]) -> None:
        assert self.about is not None and turn.outcome is not None
        counted: TurnCounted = {
            "kind": "turn_counted",
            "run": self.name,
            "service_id": self.about.service_id,
            "version": turn.version,
            "outcome": turn.outcome,
            "duration_ms": turn.ended_ms - turn.accepted_ms,
            "microusd": spent["microusd"],
            "tokens": spent["tokens"],
            "variant": turn.variant,
        }
        if turn.errors:
            counted["errors"] = list(turn.errors)
        if turn.code:
            counted["code"] = turn.code
        # Set first: if the settlement is cut off, it may have been logged.
        may_be_counted, self._in_doubt_to = turn.number <= self._in_doubt_to, max(self._in_doubt_to, turn.number)
        await self._parts.ledgers.settle(turn.ledger, self._note(turn), counted, may_be_counted=may_be_counted)
        await self._parts.on_end(self.name, self.about, turn)
        metrics.TURNS.labels(turn.outcome).inc(not may_be_counted)
        self._closed.add(turn.number)

    def _note(self, turn: ThreadTurn) -> str:
        return f"{self.name} {turn.number} {turn.accepted_ms}"

    async def _start(self, turn: ThreadTurn) -> None:
        """Returns once the turn is with a runner, or has ended."""
        about, runners = self.about, self._parts.runners
        assert about is not None
        try:
            version = await self._parts.control.version(about.service_id, turn.version)
            if turn.ledger:
                funds = Funds(turn.ledger, {})
            else:
                funds = await self._parts.ledgers.fund(await self._funding(turn, version))
        except Refused as refusal:
            code = "budget_held" if refusal.details.get("may_yet_fit") else refusal.code
            return await self._fail(turn, code, refusal.message)
        runnable, taken = (about.service_id, turn.version), asyncio.Event()
        runners.line_up(runnable, self.name, partial(self._hand_over, turn, version, funds, taken))
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(limits.RUNNER_WAIT_S):
                    while not taken.is_set() and not turn.outcome and self._seen is not None:
                        await self._changed.wait()
                        self._changed.clear()
                    return None
        finally:
            runners.leave(runnable, self.name)
        return await self._fail(turn, "no_runner", runners.why_none(about.service, runnable))

    async def _funding(self, turn: ThreadTurn, version: Version) -> Funding:
        about, control = self.about, self._parts.control
        assert about is not None
        if (service := control.service_by_id(about.service_id)) is None:
            raise Refused("not_found", f"The service {about.service} was deleted.")
        daily = (await control.version(service.id, service.stable)).daily_budget
        accounts = [Account(f"task/{service.id}", daily.amounts, f"The service {service.name}")]
        if key := control.key_of(about.caller):
            accounts.append(Account(f"agent/{key.caller}", present(microusd=key.daily_microusd), f"The key {key.name}"))
        # People have no budget of their own, and may be more than a run has room for.
        payer = "users" if about.caller.startswith(caller_of("")) else about.caller
        return Funding(payer, service.id, version.budget.amounts, tuple(accounts), self._note(turn))

    async def _hand_over(
        self, turn: ThreadTurn, version: Version, funds: Funds, taken: asyncio.Event, runner: str
    ) -> Answer | None:
        def hand_over(state: State, write: Write, text: str) -> Answer | None:
            if (waiting := _if_waiting(state, turn)) is None or state.thread is None:
                return None
            handover = threads.Handover(state, waiting, version, self._parts.now_ms(), secrets.token_hex(6))
            write(handover.changes(runner, funds.ledger, funds.amounts, text))
            terms = {"bound": funds.bound, "skills_off": sorted(self._parts.control.skills_off)}
            return handover.ticket() | {"service_id": state.thread.service_id, **terms}

        try:
            writer = await self.run.live_writer()
            posted = await writer.log.record(turn.accepted - 1)
            ticket = await writer.act(partial(hand_over, text=posted.get("body", posted.get("body_preview"))))
            return await writer.whole(ticket) if ticket else None
        except (*OUTAGES, DamagedLog) as error:
            log.warning("Thread %s will be offered again after: %r", self.name, error)
            return None
        finally:
            taken.set()
            self._changed.set()

    async def _fail(self, turn: ThreadTurn, code: str, reason: str) -> None:
        def fail(state: State, write: Write) -> None:
            if waiting := _if_waiting(state, turn):
                write([turns.stopped(waiting, "failed", code, reason)])

        await self.run.act(fail)


def _if_waiting(state: State, turn: ThreadTurn) -> ThreadTurn | None:
    """`turn` may be of an earlier load."""
    is_ready = state.thread is not None and turn.task in state.thread.open and state.tasks[turn.task].status == "ready"
    return state.thread.open[turn.task] if state.thread and is_ready else None
