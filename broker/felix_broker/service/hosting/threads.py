"""A tenant's threads: those in use, found by their runs' names, and how one is begun, listed and erased."""

import asyncio
import hashlib
import io
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from felix_broker.core import artifacts, limits, threads, turns
from felix_broker.core.errors import Refused
from felix_broker.core.names import is_thread
from felix_broker.core.records import LogRecord
from felix_broker.core.requests import Request
from felix_broker.core.roles import OPERATOR
from felix_broker.core.rules import Answer
from felix_broker.core.services import Service
from felix_broker.core.state import State, Thread
from felix_broker.core.threads import Asked, Text
from felix_broker.service.hosting.garbage import GARBAGE
from felix_broker.service.hosting.light_runs import LightRun, Write
from felix_broker.service.hosting.thread import OpenThread, Parts
from felix_broker.service.outbox import Outbox, open_envelope
from felix_broker.service.run_handle import Sign
from felix_broker.service.writer import BrokerContext
from felix_broker.store import threads as stored_threads
from felix_broker.store.commits import Commit, DamagedLog
from felix_broker.store.offers import Offer
from felix_broker.store.streams import RunAddress
from felix_broker.store.threads import ThreadArtifacts, ThreadLog
from felix_broker.wire.envelopes import replies_to
from felix_broker.wire.link import OUTAGES

_RINGS_AT_ONCE = 1_000
_ERASURES_TOLD = 500

log = logging.getLogger(__name__)


class Submission(NamedTuple):
    service: Service
    caller: str
    run: str
    thread: str | None
    key: str
    joins: str | None
    follows: int | None
    input: str
    request: Request
    admit: Callable[[], None]
    """Raises `Refused` if the caller may not begin a turn now. A repeat is not asked."""


def no_thread(run: str) -> Refused:
    if not is_thread(run):
        advice = "Give its run, which begins with thr_. `agents-tool thread list SERVICE` shows it."
        return Refused("not_found", f"{run!r} is not a thread's run. {advice}")
    return Refused("not_found", f"There is no thread {run!r}. It may have been deleted, or be past its retention.")


class Threads:
    def __init__(self, context: BrokerContext, tenant: str, sign: Sign, parts: Parts) -> None:
        self.open: dict[str, OpenThread] = {}
        self.erased = deque[str](maxlen=_ERASURES_TOLD)
        """The latest, so that runners remove their workspaces."""
        self.erasures = 0
        self._context, self._tenant, self._sign, self._parts = context, tenant, sign, parts
        self._outbox = Outbox(context.commands, context.clock.now_ms)
        self._tasks: set[asyncio.Task[None]] = set()
        self._unfinished: dict[str, Offer] = {}
        """By run, the erasures that were cut off."""

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*(each.stop() for each in self.open.values()))

    @contextmanager
    def use(self, run: str) -> Iterator[OpenThread]:
        if run not in self.open:
            self.open[run] = OpenThread(self._light_run(run), self._parts)
        thread = self.open[run]
        thread.users += 1
        try:
            yield thread
        finally:
            thread.users -= 1

    async def find(self, thread: OpenThread) -> Thread:
        async with thread.lock:
            await self._finish_erasing(thread)
            if (found := await thread.run.act(lambda state, _: state.thread)) is None:
                raise no_thread(thread.name)
            return found

    def busy(self, which: Callable[[Thread], bool]) -> list[OpenThread]:
        return [each for each in self.open.values() if each.is_busy and each.about and which(each.about)]

    def awaiting_approval(self) -> list[OpenThread]:
        return [
            each for each in self.busy(lambda about: bool(about.running)) if each.run.summary["waiting"]["approvals"]
        ]

    async def first_commit(self, run: str) -> Commit | None:
        return await ThreadLog(self._context.store, self._address(run)).first_commit()

    async def first_turn(self, run: str) -> Answer | None:
        def describe(state: State, _: Write) -> Answer | None:
            return turns.describe_turn(state, state.thread.turns[0]) if state.thread else None

        with self.use(run) as thread:
            found = await thread.run.act(describe)
            return found and await (await thread.run.live_writer()).whole(found)

    async def submit(self, submission: Submission) -> Answer:
        digest = submission.request.digest(submission.input)

        def look(state: State, _: Write) -> Answer | Thread | None:
            if state.thread and (made := threads.repeated(state.thread, submission.key, digest, submission.joins)):
                return turns.describe_turn(state, made) | {"repeated": True}
            threads.require_room(state, submission.follows)
            return state.thread

        with self.use(submission.run) as thread:
            async with thread.lock:
                await self._finish_erasing(thread)
                if isinstance(found := await thread.run.act(look), dict):
                    # The broker that accepted it may have lost the thread before the next had seen its offer.
                    if found["status"] == "waiting" and not thread.is_busy:
                        thread.take(await self._parts.offers.add(thread.name), settled=None)
                    return await (await thread.run.live_writer()).whole(found)
                submission.admit()
                settled = None if found and found.open else len(found.turns) if found else 0
                offer = await self._parts.offers.add(thread.name)
                try:
                    return await self._accept(thread, submission, digest, found)
                finally:
                    # Not before, or the offer could be taken for a spare one while its turn is on its way.
                    thread.take(offer, settled)

    async def take_offers(self) -> None:
        """Those that this broker did not make."""
        while offer := await self._parts.offers.pull():
            if offer.erase:
                self._unfinished.setdefault(offer.run, offer)
            elif offer.run not in self.open or offer.sequence not in self.open[offer.run].offers:
                self._spawn(self._take(offer))

    async def tidy(self) -> None:
        for run in list(self._unfinished):
            await self.finish_erasing(run)
        for run, thread in list(self.open.items()):
            if not (thread.users or thread.is_busy or thread.run.is_loaded):
                del self.open[run]
                GARBAGE.add_thread()

    async def erase(
        self, run: str, service_id: str, caller: str, unless: Callable[[State], bool] | None = None
    ) -> bool:
        with self.use(run) as thread:
            async with thread.lock:
                await self._finish_erasing(thread)
                # One that cannot be loaded is not in use, and would stand in the way of every later one.
                with suppress(DamagedLog):
                    if unless is not None and await thread.run.act(lambda state, _: unless(state)):
                        return False
                if thread.is_busy:
                    await thread.cancel_all("cancelled", "The thread was deleted.")
                    await thread.until_idle()
                await self._doom(run, service_id, caller)
                await self._finish_erasing(thread)
        return True

    async def finish_erasing(self, run: str) -> None:
        with self.use(run) as thread:
            async with thread.lock:
                await self._finish_erasing(thread)

    async def restore(self, run: str, about: Thread, fill: Callable[[RunAddress, ThreadLog], Awaitable[None]]) -> None:
        """It is marked for erasing until it is whole."""
        with self.use(run) as thread:
            async with thread.lock:
                await self._finish_erasing(thread)
                if await self.first_commit(run):
                    raise Refused("conflict", f"There is already a thread {run}.")
                await self._unload(thread)
                await self._doom(run, about.service_id, about.caller)
                await fill(self._address(run), ThreadLog(self._context.store, self._address(run)))
                await thread.cancel_all("cancelled", "The thread was restored from a backup.")
                offer = await self._parts.offers.add(run)
                await self._parts.offers.remove(self._unfinished[run].sequence)
                del self._unfinished[run]
                thread.take(offer, len(about.turns))
            await thread.until_idle()

    def ring(self, subject: bytes, reply: bytes, data: bytes, headers: bytes | None) -> None:
        """Hears every command of a thread's operator or a person, and loads the thread if nothing else listens."""
        run = subject.decode("latin-1").split(".")[3]
        is_heard = run in self.open and self.open[run].run.is_listening
        if is_thread(run) and not is_heard and len(self._tasks) < _RINGS_AT_ONCE:
            self._spawn(self._answer(run, subject, reply, data))

    async def _answer(self, run: str, subject: bytes, reply: bytes, data: bytes) -> None:
        with self.use(run) as thread, suppress(*OUTAGES, DamagedLog, ValueError):
            try:
                await self.find(thread)
                (await thread.run.live_writer()).intake.put(subject, reply, data)
            except Refused as refusal:
                reply_to, _, requests = open_envelope(subject.decode(), reply, data)
                for request in requests:
                    self._outbox.send_now(reply_to, replies_to(request.id, refusal))

    async def _take(self, offer: Offer) -> None:
        with self.use(offer.run) as thread:
            async with thread.lock:
                if offer.sequence in thread.offers:
                    return
                with suppress(*OUTAGES, DamagedLog):
                    await self._finish_erasing(thread)
                    if not await self._parts.offers.has(offer.sequence):
                        return
                    if await self.first_commit(offer.run) is None:
                        # Its first turn was cut off, perhaps after its texts were stored.
                        await stored_threads.erase(self._context.store, self._address(offer.run))
                thread.take(offer.sequence, settled=None)

    async def _accept(self, thread: OpenThread, submission: Submission, digest: str, found: Thread | None) -> Answer:
        has_past = found is not None and any(each.is_answered or not each.outcome for each in found.turns)
        request = submission.request.model_copy(update={"earlier": []} if has_past else {}, deep=True)
        long: dict[str, str] = {}

        def kept(text: str, inline_bytes: int = limits.INLINE_TEXT_BYTES) -> Text:
            if len(data := text.encode()) <= inline_bytes:
                return Text(text)
            long[ref := hashlib.sha256(data).hexdigest()] = text
            return Text(ref=ref)

        for image in request.all_images:
            if image.data:
                image.ref, image.data = kept(image.data, 0).ref, None
        texts = kept(submission.input), kept(request.model_dump_json(exclude_defaults=True))
        files = ThreadArtifacts(self._context.store, self._address(thread.name))
        for ref in await thread.run.act(lambda state, _: long.keys() - state.artifacts.keys()) if long else ():
            await files.put(ref, io.BytesIO(long[ref].encode()))

        def changes(state: State) -> Iterator[list[LogRecord]]:
            service = submission.service
            if state.thread is None:
                yield threads.opening(thread.name, service.name, service.id, submission.caller, submission.thread)
            for ref, text in long.items():
                yield artifacts.stored(state, ref, len(text.encode()), text, by=OPERATOR)
            chosen = service.choose(self._tenant, submission.thread or thread.name)
            yield threads.acceptance(
                state, Asked(*chosen, submission.key, digest, submission.input, *texts, submission.follows)
            )

        def accept(state: State, write: Write) -> Answer:
            threads.require_room(state, submission.follows)
            write(changes(state))
            assert state.thread is not None
            return turns.describe_turn(state, state.thread.turns[-1])

        return await (await thread.run.live_writer()).whole(await thread.run.act(accept))

    async def _doom(self, run: str, service_id: str, caller: str) -> None:
        erase = [service_id, caller]
        self._unfinished[run] = Offer(await self._parts.offers.add(run, erase), run, erase)

    async def _finish_erasing(self, thread: OpenThread) -> None:
        """With the thread's lock."""
        if (offer := self._unfinished.get(thread.name)) is None:
            return
        assert offer.erase is not None
        # An offer that was pulled may have been dealt with since, and the thread begun again.
        if await self._parts.offers.has(offer.sequence):
            await self._unload(thread)
            await stored_threads.erase(self._context.store, self._address(thread.name))
            await self._parts.thread_list.remove(offer.erase[0], offer.erase[1], thread.name)
            await self._parts.on_erase(thread.name)
            for sequence in [*thread.offers, offer.sequence]:
                await self._parts.offers.remove(sequence)
            thread.offers.clear()
            self.erased.append(thread.name)
            self.erasures += 1
        del self._unfinished[thread.name]

    async def _unload(self, thread: OpenThread) -> None:
        await thread.stop()
        thread.begin_again(self._light_run(thread.name))

    def _address(self, run: str) -> RunAddress:
        return RunAddress(self._tenant, run)

    def _light_run(self, run: str) -> LightRun:
        return LightRun(self._context, self._address(run), self._sign)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
