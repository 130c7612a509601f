"""Delivers each run's events to its receivers, at least once. It only reads from a run, so no run ever waits for it.

An event counts as delivered once the receiver has taken it and that is stored. After a crash in between, it goes again.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from felix_broker.core import limits
from felix_broker.core.rules import Answer
from felix_broker.service import events, metrics
from felix_broker.service.run_handle import RunHandle
from felix_broker.store.receivers import Progress, Receiver, Receivers
from felix_broker.wire.link import OUTAGES
from felix_broker.wire.signing import Keys

_LOOK_EVERY_S = 0.5
_OWED_AT_ONCE = 10
_SENDS_AT_ONCE = 4
_LOADS_AT_ONCE = 4
_FIRST_PAUSE_MS = 1_000
_LONGEST_PAUSE_MS = 300_000
_REMEMBER_REMOVED_MS = 86_400_000

log = logging.getLogger(__name__)


@dataclass
class _Route:
    """From one run to one receiver."""

    progress: Progress | None = None
    """None until it has been read, and again after an error."""
    courier: asyncio.Task[None] | None = None
    faults: int = 0
    paused_until_ms: int = 0


class Notifier:
    def __init__(
        self, runs: Callable[[], list[RunHandle]], receivers: Receivers, keys: Keys, now_ms: Callable[[], int]
    ) -> None:
        self._runs, self._receivers, self._keys, self._now_ms = runs, receivers, keys, now_ms
        self._routes: dict[tuple[str, int, str], _Route] = {}
        self._turns = defaultdict[str, asyncio.Semaphore](partial(asyncio.Semaphore, _SENDS_AT_ONCE))
        self._loading = asyncio.Semaphore(_LOADS_AT_ONCE)

    async def run(self, is_shared: bool) -> None:
        try:
            while True:
                await asyncio.sleep(_LOOK_EVERY_S)
                try:
                    if is_shared:
                        await self._receivers.catch_up()
                    self._look()
                    await self._forget_the_removed()
                except OUTAGES as error:
                    log.debug("The receivers could not be brought up to date: %r", error)
        finally:
            for route in self._routes.values():
                if route.courier:
                    route.courier.cancel()

    async def hasten(self, run_id: str) -> None:
        """Returns once all that this run has to tell has been tried."""
        while couriers := [each.courier for key, each in self._look().items() if key[2] == run_id and each.courier]:
            await asyncio.wait(couriers)

    async def send(self, receiver: Receiver, event: Answer) -> str | None:
        # Its HTTP library is slow to load, and most brokers never need it.
        from felix_broker.service import senders

        if (target := self._keys.unseal(receiver.sealed)) is None:
            return "It was added under other keys. Remove it, and add it again."
        async with self._turns[receiver.id]:
            return await senders.send(target, event)

    def _look(self) -> dict[tuple[str, int, str], _Route]:
        """A route that is no longer this broker's is dropped, and read afresh if it comes back."""
        before, self._routes, now_ms = self._routes, {}, self._now_ms()
        for handle in self._runs() if self._receivers.by_id else ():
            tenant, run_id = handle.listing.address
            receivers = [each for of in (None, run_id, *handle.also_told) for each in self._receivers.of(tenant, of)]
            for receiver in receivers if receivers and handle.is_responsible else ():
                key = receiver.id, receiver.since_ms, run_id
                route = self._routes[key] = before.pop(key) if key in before else _Route()
                if route.courier is None and _is_due(route, receiver, handle, now_ms):
                    route.courier = asyncio.create_task(self._serve(route, receiver, handle))
        for route in before.values():
            if route.courier:
                route.courier.cancel()
        for removed in self._turns.keys() - self._receivers.by_id.keys():
            del self._turns[removed]
        return self._routes

    async def _serve(self, route: _Route, receiver: Receiver, handle: RunHandle) -> None:
        try:
            if route.progress is None:
                async with self._loading:
                    await handle.refresh(let_time_pass=True)
                    route.progress = await self._receivers.progress(receiver, handle.listing.run_id)
            while _is_due(route, receiver, handle, self._now_ms()):
                if _is_over(receiver, handle, route.progress):
                    await asyncio.shield(self._receivers.remove(receiver, self._now_ms()))
                    break
                await self._deliver(route.progress, receiver, handle)
            route.faults = 0
        except Exception as error:
            route.progress, route.paused_until_ms = None, self._now_ms() + _pause_ms(route.faults)
            route.faults += 1
            message = "Receiver %s will be told of run %s later, after: %r"
            log.warning(message, receiver.id, handle.listing.name, error, exc_info=not isinstance(error, OUTAGES))
        finally:
            route.courier = None

    async def _deliver(self, progress: Progress, receiver: Receiver, handle: RunHandle) -> None:
        now_ms, save = self._now_ms(), partial(self._receivers.save_progress, receiver, handle.listing.run_id, progress)
        if (room := _OWED_AT_ONCE - len(progress.owed)) and events.has_news(receiver, handle, progress, now_ms):
            taken = await events.take_news(receiver, handle, progress, now_ms, room)
            progress.owed += [{"event": event, "tries": 0, "taken_ms": now_ms, "due_ms": 0} for event in taken]
            await save()
        if not progress.owed or (owed := min(progress.owed, key=lambda each: each["due_ms"]))["due_ms"] > now_ms:
            return
        error = await self.send(receiver, owed["event"])
        metrics.DELIVERIES.labels("failed" if error else "delivered").inc()
        if error and now_ms < owed["taken_ms"] + limits.REDELIVERY_S * 1000:
            owed["due_ms"] = self._now_ms() + _pause_ms(owed["tries"])
            owed["tries"] += 1
        else:
            progress.owed.remove(owed)
            error = error and f"{error} The event {owed['event']['id']} was given up."
        if error and error != progress.error:
            log.warning("Receiver %s did not take an event of run %s. %s", receiver.id, handle.listing.name, error)
        progress.error = error or (progress.error if any(each["tries"] for each in progress.owed) else None)
        await save()

    async def _forget_the_removed(self) -> None:
        oldest = next(iter(self._receivers.removed.values()), None)
        if oldest and (oldest.removed_ms or 0) + _REMEMBER_REMOVED_MS < self._now_ms():
            await self._receivers.forget(oldest)


def _pause_ms(failures: int) -> int:
    return min(_FIRST_PAUSE_MS << min(failures, 16), _LONGEST_PAUSE_MS)


def _is_due(route: _Route, receiver: Receiver, handle: RunHandle, now_ms: int) -> bool:
    if (progress := route.progress) is None:
        return now_ms >= route.paused_until_ms
    if any(each["due_ms"] <= now_ms for each in progress.owed) or _is_over(receiver, handle, progress):
        return True
    return len(progress.owed) < _OWED_AT_ONCE and events.has_news(receiver, handle, progress, now_ms)


def _is_over(receiver: Receiver, handle: RunHandle, progress: Progress) -> bool:
    """A run's own receiver goes, with its secrets, once the run has ended and all is told."""
    run = handle.summary
    is_its_own = receiver.run_id == handle.listing.run_id
    return bool(is_its_own and run["ended"] and not progress.owed and progress.offset >= run["alerted"])
