"""A run's one writer: decide what has arrived, append it, and only then answer.

There is one append in flight. What arrives meanwhile goes into the next, so one fsync serves many commands. Any error
ends the writer, because its state may then be ahead of the log; the next one starts from the log.
"""

import asyncio
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple, TypeVar

from felix_broker.core import artifacts, machine, people
from felix_broker.core.errors import Refused, Unavailable
from felix_broker.core.lifecycle import CLAIMABLE
from felix_broker.core.names import is_thread
from felix_broker.core.passes import revocation_id
from felix_broker.core.records import LogRecord, OwnerChanged
from felix_broker.core.rules import Answer, Visit
from felix_broker.core.runs import describe_run
from felix_broker.core.state import Live, State, Task
from felix_broker.service import metrics
from felix_broker.service.batch import Batch
from felix_broker.service.clock import Clock
from felix_broker.service.dispatcher import Dispatcher
from felix_broker.service.hydration import Hydrator, Mint
from felix_broker.service.intake import Intake
from felix_broker.service.loading import Loader
from felix_broker.service.memory.spaces import Spaces
from felix_broker.service.memory.visitor import Visitor
from felix_broker.service.outbox import Outbox
from felix_broker.service.ownership import Ownership
from felix_broker.service.transfers import Transfers
from felix_broker.service.waits import Job
from felix_broker.store.commits import Draft
from felix_broker.store.log import OutOfRoom
from felix_broker.store.shells import artifacts_of, is_light, log_of
from felix_broker.store.snapshots import Snapshots
from felix_broker.store.streams import RunAddress
from felix_broker.store.task_queue import NoTaskQueue, TaskQueue
from felix_broker.store.views import Views
from felix_broker.wire import subjects
from felix_broker.wire.link import Link

_TICK_MS = 200
# Longer than the time between two heartbeats, so that a run which only waits needs no turn but theirs.
_LONGEST_REST_MS = 8_000
_TURN_S = 0.01
_OFFER_PATIENCE_MS = 1_000
_UNLOAD_AFTER_MS = 300_000
# Threads are many, and most have only one turn.
_THREAD_TICK_MS = 1_000
_THREAD_UNLOAD_AFTER_MS = 2_000
_CREDENTIALS_HEARD_PER_AGENT = 6
# Views and offers are not fenced, and what an earlier writer sent can arrive for as long as TCP keeps trying.
_RECHECK_VIEWS_AFTER_S = (4, 16, 64, 256, 1_024)

T = TypeVar("T")


class BrokerContext(NamedTuple):
    """What all the runs of a broker share."""

    commands: Link
    """Agents' bytes arrive on a connection of their own, so that no flood can delay an append."""
    store: Link
    clock: Clock
    ownership: Ownership
    spaces: Spaces
    is_revoked: Callable[[str, str | None], bool]
    """Takes a tenant and the id of a token."""
    has_room: Callable[[], bool] = lambda: True
    """Whether the disk can take more, where the broker can see it."""


class Writer:
    def __init__(self, context: BrokerContext, run: RunAddress, mint: Mint) -> None:
        self.summary: Answer = {}
        """The run as far as the log has acknowledged it."""
        self.state = State(live=Live(run.tenant))
        """While an append is in flight it is ahead of the log. Only the writer changes it."""
        self.on_commit: Callable[[State | None], None] = lambda state: None
        self.is_stopping = False
        self._run, self._has_room, self._spaces = run, context.has_room, context.spaces
        self._clock, self._commands, self._ownership = context.clock, context.commands, context.ownership
        self._wake = asyncio.Event()
        self.log = log_of(context.store, run)
        require_lease = partial(context.ownership.require, run.run_id)
        self.views = Views(context.store, run, self.log, require_lease)
        self.queue = (NoTaskQueue if is_light(run) else TaskQueue)(
            context.store, run, self._offer_arrived, require_lease
        )
        self.intake = Intake(context.commands, run, self._wake.set)
        # Without the lease another writer may have gone on, and even a read from this state could be stale.
        self._outbox = Outbox(context.commands, context.clock.now_ms, partial(context.ownership.owns, run.run_id))
        self._transfers = Transfers(artifacts_of(context.store, run), self._announce_artifact)
        self._hydrator = Hydrator(self.log, mint)
        self._dispatcher = Dispatcher(
            self.state,
            self.log,
            intake=self.intake,
            outbox=self._outbox,
            queue=self.queue,
            hydrator=self._hydrator,
            transfers=self._transfers,
            visit=self._visit,
            is_revoked=lambda credential: context.is_revoked(run.tenant, revocation_id(run.run_id, credential)),
        )
        self._is_thread = is_thread(run.run_id)
        self._tick_ms = _THREAD_TICK_MS if self._is_thread else _TICK_MS
        snapshots = None if self._is_thread else Snapshots(context.store, run, self.log)
        self._loader = Loader(self.state, self._dispatcher.receipts, self.log, snapshots)
        self._admitted = 0
        self._errands: list[tuple[Callable[[], None], asyncio.Future[None]]] = []
        self._ticked_ms = self._used_ms = self._next_tick_ms = 0
        self._alarm: asyncio.TimerHandle | None = None
        self._alarm_ms = 0
        self._next_body = 0
        """Where the newest offer's task was posted. In a deep queue that commit has left the cache by its turn."""
        self._rechecks_ms: list[int] = []

    async def load(self) -> None:
        state = self.state
        await self._loader.load(self._clock.now_ms())
        await self.views.read_markers()
        self._ticked_ms = self._used_ms = self._next_tick_ms = self._clock.now_ms()
        machine.resume(state, self._ticked_ms)
        self.summary = describe_run(state)
        self.queue.load(state)
        self._admit()
        if self._ownership.id is not None:
            self._rechecks_ms = [self._clock.steady_ms() + 1000 * after_s for after_s in _RECHECK_VIEWS_AFTER_S]
        if self._ownership.id not in (None, state.owner):
            # It goes before any answer. Once it is on the log, the writer before this one can append nothing.
            fence: OwnerChanged = {"kind": "owner_changed", "broker": self._ownership.id}
            self._dispatcher.apply_all([machine.stamp(state, [fence], None, self._ticked_ms)])
        self._dispatcher.batch.afterwards.append(self._call_sessions)

    async def run(self) -> None:
        """Returns after `stop`, or once the run has been idle for long."""
        async with asyncio.TaskGroup() as group:
            helpers = [group.create_task(self.views.run()), group.create_task(self.queue.run())]
            while not self.is_stopping:
                self._wake.clear()
                started = time.perf_counter()
                self._decide()
                slow = time.perf_counter() - started > _TURN_S / 4
                await self._commit()
                self._set_alarm()
                # A flood must pile up in its sender's own queue, not on the socket in front of everybody's commands.
                await (self._commands.read_backlog() if self.intake or slow else self._wake.wait())
            async with self.views.held():
                for helper in helpers:
                    helper.cancel()

    def stop(self) -> None:
        self.is_stopping = True
        self._wake.set()

    def close(self) -> None:
        self.intake.close()
        self._loader.close()
        self._dispatcher.close()
        if self._alarm is not None:
            self._alarm.cancel()
        for _, done in self._errands:
            if not done.done():
                done.set_exception(Unavailable(f"The writer of run {self.state.name} has ended."))
        self.on_commit(None)

    async def act(self, work: Callable[[State, Callable[[Iterable[list[LogRecord]]], None]], T]) -> T:
        """For what the broker does by itself. `work` is given the state, and a function that logs records."""
        outcome: list[T | Refused] = []

        def write(changes: Iterable[list[LogRecord]]) -> None:
            dispatcher = self._dispatcher
            dispatcher.apply_all(machine.stamp(self.state, each, None, dispatcher.now_ms) for each in changes)

        def errand() -> None:
            try:
                outcome.append(work(self.state, write))
            except Refused as refusal:
                outcome.append(refusal)
            self._dispatcher.apply_all(machine.follow_up(self.state, self._dispatcher.now_ms))

        self._used_ms = self._clock.now_ms()
        await self._errand(errand)
        if isinstance(found := outcome[0], Refused):
            raise found
        return found

    async def whole(self, answer: Answer) -> Answer:
        """With its texts and tokens."""
        filled = await self._hydrator.from_log(answer)
        assert isinstance(filled, dict)
        return filled

    async def mend_views(self, *, thorough: bool) -> None:
        """Returns once the writer has begun a turn, in which it rebuilds its views if `thorough`."""

        def mend() -> None:
            if thorough:
                self.views.reconcile(self.state, thorough=True)
                self.queue.rebuild()

        await self._errand(lambda: self._dispatcher.batch.afterwards.append(mend))

    def _decide(self) -> None:
        dispatcher, state = self._dispatcher, self.state
        dispatcher.now_ms = now_ms = self._clock.now_ms()
        self._ownership.require(self._run.run_id)
        if now_ms - self._ticked_ms >= self._tick_ms:
            self._tick(now_ms)
        dispatcher.apply_all(machine.follow_up(state, now_ms))
        for errand, _ in self._errands:
            errand()
        dispatcher.batch.afterwards.append(partial(self._errands_done, len(self._errands)))
        dispatcher.wake()
        for job in dispatcher.waits.expired(now_ms):
            dispatcher.decide(job)
            dispatcher.wake()
        turn_ends = time.perf_counter() + _TURN_S
        while self.intake and not dispatcher.batch.full and time.perf_counter() < turn_ends:
            self._used_ms = now_ms
            if arrival := self.intake.take():
                dispatcher.receive(arrival)

    async def _commit(self) -> None:
        batch, self._dispatcher.batch = self._dispatcher.batch, Batch()
        try:
            for draft in batch.drafts:
                await self._append(draft)
        except OutOfRoom as error:
            self._outbox.fail(str(error))
            raise
        # Nothing is decided while an append is in flight, so the state is now exactly what the log holds.
        if self._admitted != len(self.state.credentials):
            self._admit()
        self._ownership.require(self._run.run_id)
        self._outbox.send()
        if self.views.stale:
            self.views.reconcile(self.state)
        if batch.records:
            # Before the work below. Other answers can wait for the loop's turn to end, and share a write.
            self._commands.flush()
            records = list(batch.records.values())
            self.queue.feed(records, self.state)
            self.views.feed(records, self.state)
            self._loader.committed(records)
            self.summary = describe_run(self.state)
        if self._next_body:
            self.log.read_ahead(self._next_body)
            self._next_body = 0
        self.on_commit(self.state)
        for step in batch.afterwards:
            step()

    def _admit(self) -> None:
        """A thread has new credentials for each turn, and only those of its last few can still be in use."""
        credentials = self.state.credentials
        self._admitted = len(credentials)
        start = self._admitted - _CREDENTIALS_HEARD_PER_AGENT * len(self.state.agents) if self._is_thread else 0
        self.intake.admit(key for index, key in enumerate(credentials) if index >= start or credentials[key].valid)

    async def _append(self, draft: Draft) -> None:
        if not self._has_room():
            raise OutOfRoom
        with metrics.APPENDS.time():
            await self.log.append(draft)
        metrics.RECORDS.inc(len(draft.records))

    def _call_sessions(self) -> None:
        """Has clients send again what the last writer never answered, without waiting for their own timers."""
        for key, credential in self.state.credentials.items():
            subject, session = subjects.commands(*self._run, key), self.state.agents[credential.agent].session
            inbox = f"{subjects.inbox(subject)}.{session}"
            if session and credential.valid and credential.kind == "agent" and subjects.is_own_reply(subject, inbox):
                self._commands.send(inbox)

    def _tick(self, now_ms: int) -> None:
        dispatcher, state = self._dispatcher, self.state
        if now_ms - self._next_tick_ms > state.ttl_ms // 3:
            machine.resume(state, now_ms)
            for job in dispatcher.waits.jobs.values():
                job.heard_ms = now_ms
        if now_ms // 1000 != self._ticked_ms // 1000:
            self._tidy(now_ms)
        self._ticked_ms = now_ms
        dispatcher.apply_all(machine.tick(state, now_ms))

    def _tidy(self, now_ms: int) -> None:
        dispatcher, state = self._dispatcher, self.state
        dispatcher.receipts.forget_old(now_ms)
        self._transfers.drop_idle()
        if self._rechecks_ms and self._rechecks_ms[0] <= self._clock.steady_ms():
            del self._rechecks_ms[0]
            dispatcher.batch.afterwards.append(partial(self.views.recheck, state))
            self.queue.rebuild()
        for job in dispatcher.waits.abandoned(now_ms):
            dispatcher.abandon(job)
            state.live.wake(CLAIMABLE)
        if self._offers_are_overdue(now_ms):
            self.queue.rebuild()
        if self.queue.offered is None:
            state.live.wake(CLAIMABLE)
        if (
            now_ms - self._used_ms > (_THREAD_UNLOAD_AFTER_MS if self._is_thread else _UNLOAD_AFTER_MS)
            and self._is_idle()
        ):
            self.stop()

    def _is_idle(self) -> bool:
        state = self.state
        if (
            state.thread
            and self._is_thread
            and (state.thread.open or state.reservations or self._dispatcher.waits.jobs)
        ):
            return False
        return state.ended or not (state.timed or any(agent.presence == "present" for agent in state.agents.values()))

    def _offers_are_overdue(self, now_ms: int) -> bool:
        if self.queue.offered is None or time.monotonic() - self.queue.delivered_at < _OFFER_PATIENCE_MS / 1000:
            return False
        jobs = self._dispatcher.waits.jobs.values()
        return any(job.wait and job.wait.for_offer and now_ms - job.since_ms > _OFFER_PATIENCE_MS for job in jobs)

    def _rest_ends_ms(self) -> int:
        """Ticks go on well before anything is due, so that a stall of this process is never taken for an agent's."""
        state, by_the_state = self.state, self.queue.offered is None
        jobs = self._dispatcher.waits.jobs.values()
        if self._is_thread or any(by_the_state or (job.wait and job.wait.for_offer) for job in jobs):
            return 0
        return int(min(machine.first_due_ms(state) - state.ttl_ms // 2, self._ticked_ms + _LONGEST_REST_MS))

    def _set_alarm(self) -> None:
        rest_ends_ms = self._rest_ends_ms() if self._ticked_ms == self._dispatcher.now_ms else 0
        due_ms = self._next_tick_ms = max(self._ticked_ms + self._tick_ms, rest_ends_ms)
        if (deadline_ms := self._dispatcher.waits.next_deadline_ms) is not None:
            due_ms = min(due_ms, deadline_ms)
        if self._alarm is None or not self._alarm_ms <= due_ms <= self._alarm_ms + 2 * self._tick_ms:
            if self._alarm is not None:
                self._alarm.cancel()
            delay_s = (due_ms - self._clock.now_ms() + 1) / 1000
            self._alarm, self._alarm_ms = asyncio.get_running_loop().call_later(delay_s, self._ring), due_ms

    def _ring(self) -> None:
        self._alarm = None
        self._wake.set()

    def _offer_arrived(self, task: Task) -> None:
        self._next_body = task.posted
        self.state.live.wake(CLAIMABLE)
        if self.state.live.woken:
            self._wake.set()

    async def _announce_artifact(self, agent: str, ref: str, size: int, start: str) -> None:
        await self.act(lambda state, write: write([artifacts.stored(state, ref, size, start, agent)]))

    async def _visit(self, job: Job, visit: Visit) -> None:
        dispatcher, call = self._dispatcher, job.call
        agent = people.sender(self.state, call.credential)[1].name
        visitor = Visitor(self._run, agent, " ".join(job.key), self._clock.now_ms, self.act)
        try:
            found = await visitor.carry_out(self._spaces, visit.request)
        except Refused as refusal:
            await self._errand(partial(dispatcher.refuse, job, refusal))
        else:
            await self._errand(
                lambda: dispatcher.conclude(job, machine.conclude(self.state, call, visit, found, dispatcher.now_ms))
            )

    async def _errand(self, errand: Callable[[], None]) -> None:
        """Runs `errand` in the writer's next turn, and returns once that turn is on the log."""
        done = asyncio.Future[None]()
        self._errands.append((errand, done))
        self._wake.set()
        await done

    def _errands_done(self, count: int) -> None:
        for _, done in self._errands[:count]:
            if not done.done():
                done.set_result(None)
        del self._errands[:count]
