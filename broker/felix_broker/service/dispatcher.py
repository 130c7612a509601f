"""What the writer does with one call: screen it, decide it, park it or answer it. Nothing here waits."""

import asyncio
import logging
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterable
from functools import partial

from felix_broker.core import limits, machine, people
from felix_broker.core.artifacts import GetArtifact, PutArtifact
from felix_broker.core.commands import WaitingCommand
from felix_broker.core.errors import Refused
from felix_broker.core.machine import Call
from felix_broker.core.rules import RULES, Answer, Decision, Record, Visit, Wait
from felix_broker.core.state import State
from felix_broker.service import metrics, receipts
from felix_broker.service.batch import Batch
from felix_broker.service.hydration import Hydrator
from felix_broker.service.intake import Arrival, Intake
from felix_broker.service.memory.children import IndexFault
from felix_broker.service.outbox import Outbox
from felix_broker.service.rates import Rates
from felix_broker.service.receipts import Receipts
from felix_broker.service.transfers import Transfers
from felix_broker.service.waits import Job, Waits, end_of_wait_ms
from felix_broker.store.commits import DamagedLog
from felix_broker.store.log import OutOfRoom, RunLog
from felix_broker.store.task_queue import TaskQueue
from felix_broker.wire.envelopes import Reply, Status, pack, replies_to, unpack
from felix_broker.wire.link import OUTAGES
from felix_broker.wire.tokens import revoked_refusal

_SLOW_ANSWERS_PER_CREDENTIAL = 16
_SLOW_ANSWERS_AT_ONCE = 2
_PAUSE_AFTER_BYTES = 256 * limits.KIB
_UNMETERED = ("join", "claim_check")

_Work = Callable[[], Awaitable[Answer | Refused | None]]
"""It gives None if it has answered by itself."""

log = logging.getLogger(__name__)


class Dispatcher:
    def __init__(
        self,
        state: State,
        run_log: RunLog,
        *,
        intake: Intake,
        outbox: Outbox,
        queue: TaskQueue,
        hydrator: Hydrator,
        transfers: Transfers,
        visit: Callable[[Job, Visit], Awaitable[None]],
        is_revoked: Callable[[str], bool],
    ) -> None:
        """`visit` goes for what a call needs, and ends it with `conclude` or `refuse` in a later turn."""
        self.state = state
        self.now_ms = 0
        self.batch = Batch()
        self.waits = Waits()
        self.receipts = Receipts()
        self._log = run_log
        self._intake = intake
        self._outbox = outbox
        self._queue = queue
        self._hydrator = hydrator
        self._transfers = transfers
        self._visit = visit
        self._is_revoked = is_revoked
        self._away: set[tuple[str, str]] = set()
        self._rates = Rates()
        self._slow: set[asyncio.Task[None]] = set()
        self._slow_count = Counter[str]()
        self._slow_turns = defaultdict[str, asyncio.Semaphore](partial(asyncio.Semaphore, _SLOW_ANSWERS_AT_ONCE))
        state.live.watched = self.waits.topics

    def receive(self, arrival: Arrival) -> None:
        credential, reply_to, session, (command_id, op, arguments, expires_ms) = arrival
        if expires_ms < self.now_ms:
            self._outbox.add(reply_to, [(command_id, Status.AGAIN, pack(None))])
            self._intake.note_waste(credential)
            return
        try:
            job = Job(Call(credential, command_id, op, unpack(arguments), session), reply_to, self.now_ms)
        except ValueError:
            self._outbox.add(reply_to, replies_to(command_id, Refused("invalid", "The arguments are not JSON data.")))
            self._intake.note_waste(credential, 1 + len(arguments) // limits.KIB)
            return
        if self._is_revoked(credential):
            self.refuse(self.waits.jobs.get(job.key, job), revoked_refusal())
            return
        if reopening := machine.hear(self.state, job.call, self.now_ms):
            self.apply_all([reopening])
        offset = self.receipts.find(credential, command_id)
        if offset is not None and people.sender(self.state, credential)[0].valid:
            self._answer_slowly(job, partial(self._first_answer, offset))
        elif original := self.waits.jobs.get(job.key):
            self._replace(original, job)
        elif job.key in self._away:
            pass  # its answer is on the way
        elif refusal := self._meter(job.call):
            self.refuse(job, refusal)
        else:
            self.decide(job)
        self.wake()

    def decide(self, job: Job) -> None:
        call = job.call
        if job.wait is not None and self._is_revoked(call.credential):
            self.refuse(job, revoked_refusal())
            return
        patient = job.deadline_ms is None or self.now_ms < job.deadline_ms
        try:
            outcome = machine.decide(self.state, call, self.now_ms, patient=patient, offered=self._queue.offered)
        except Exception:
            # Deciding changes nothing that is logged, so a fault here costs one command and not the run.
            log.exception("Run %s could not decide %s", self.state.name, call.op)
            self.refuse(job, Refused("internal", f"The broker failed on this {call.op}. Its log has the cause."))
            return
        if isinstance(outcome, Wait):
            self._park(job, outcome)
        elif isinstance(outcome, Visit):
            self._answer_slowly(job, partial(self._visit, job, outcome))
        else:
            self.conclude(job, outcome)

    def abandon(self, job: Job) -> None:
        self.waits.remove(job)
        machine.forget(self.state, job.call)

    def refuse(self, job: Job, refusal: Refused) -> None:
        self.conclude(job, machine.refuse(self.state, job.call, refusal, self.now_ms))

    def conclude(self, job: Job, decision: Decision) -> None:
        self.waits.remove(job)
        call, (records, answer) = job.call, decision
        if records:
            first = records[0]["offset"]
            if too_large := self.batch.add(records, receipts.receipt(call, first, answer)):
                answer = too_large
            else:
                self.receipts.add(call.credential, call.id, first, self.now_ms)
                machine.fold(self.state, records)
                if machine.has_follow_ups(self.state):
                    self.apply_all(machine.follow_up(self.state, self.now_ms))
        self._answer(job, answer)

    def apply_all(self, changes: Iterable[list[Record]]) -> None:
        for records in changes:
            if records:
                self.batch.add(records)
                machine.fold(self.state, records)

    def wake(self) -> None:
        woken = self.state.live.woken
        while woken:
            topic = next(iter(woken))
            del woken[topic]
            self.waits.wake(topic, self.decide)

    def close(self) -> None:
        for task in self._slow:
            task.cancel()

    def _meter(self, call: Call) -> Refused | None:
        rule = RULES.get(call.op)
        if not self.state.rate_per_s or call.op in _UNMETERED or (rule is not None and rule.effect == "closes"):
            return None
        return self._rates.take(self._name(call), self.state.rate_per_s, self.now_ms)

    def _park(self, job: Job, wait: Wait) -> None:
        if job.wait is None:
            if self.waits.count[job.call.credential] >= limits.WAITS_PER_AGENT or not job.call.id:
                message = f"An agent may have at most {limits.WAITS_PER_AGENT:,} calls waiting."
                self.refuse(job, Refused("too_large", message))
                return
            assert isinstance(job.call.command, WaitingCommand)
            job.deadline_ms = end_of_wait_ms(self.now_ms, round(job.call.command.wait_s * 1000))
        self.waits.park(job, wait, self.now_ms)

    def _replace(self, original: Job, retry: Job) -> None:
        """A retry keeps its original's place in line. One that has no time left ends the wait."""
        original.reply_to, original.heard_ms = retry.reply_to, retry.heard_ms
        if not (isinstance(retry.call.arguments, dict) and retry.call.arguments.get("wait_s")):
            original.deadline_ms = self.now_ms
            self.decide(original)

    def _answer(self, job: Job, answer: Answer | Refused) -> None:
        call = job.call
        if isinstance(answer, Refused):
            metrics.REFUSALS.labels(answer.code).inc()
            self._intake.note_waste(call.credential)
        elif isinstance(call.command, GetArtifact):
            return self._answer_slowly(job, partial(self._transfers.get, call.command, answer["bytes"]))
        elif isinstance(call.command, PutArtifact) and not answer["stored"]:
            return self._answer_slowly(job, partial(self._transfers.put, self._name(call), call.command))
        if (filled := self._hydrator.at_once(answer, self.batch.records)) is None:
            return self._answer_slowly(job, partial(self._hydrator.from_log, answer))
        return self._outbox.add(job.reply_to, self._replies(call, filled), self._unread(job))

    def _replies(self, call: Call, answer: Answer | Refused) -> list[Reply]:
        replies = replies_to(call.id, answer)
        if len(replies[0][2]) > limits.KIB:
            self._intake.note_answer(call.credential, sum(len(reply[2]) for reply in replies))
        return replies

    def _unread(self, job: Job) -> int | None:
        credential, agent = people.sender(self.state, job.call.credential)
        return len(agent.unread) if credential.valid else None

    def _name(self, call: Call) -> str:
        return people.sender(self.state, call.credential)[1].name

    def _answer_slowly(self, job: Job, work: _Work) -> None:
        """For an answer that needs the store. It starts after this turn's commit, on which it may depend."""
        credential = job.call.credential
        if self._slow_count[credential] >= _SLOW_ANSWERS_PER_CREDENTIAL:
            self._answer(job, Refused("rate_limited", "Too many reads are under way.", {"retry_ms": 20}))
            return
        self._slow_count[credential] += 1
        self._away.add(job.key)

        def start() -> None:
            task = asyncio.create_task(self._work_and_answer(job, work, self._unread(job)))
            self._slow.add(task)
            task.add_done_callback(self._slow.discard)

        self.batch.afterwards.append(start)

    async def _work_and_answer(self, job: Job, work: _Work, unread: int | None) -> None:
        try:
            async with self._slow_turns[job.call.credential]:
                if (answer := await work()) is None:
                    return
                replies = self._replies(job.call, answer)
                # Work that finds all it needs in memory never yields, and others are waiting for the loop.
                await asyncio.sleep(len(replies[0][2]) // _PAUSE_AFTER_BYTES / 1000)
        except Refused as refusal:
            replies = replies_to(job.call.id, refusal)
        except DamagedLog as damage:
            replies = [(job.call.id, Status.FAILED, pack(f"Run {self.state.name} is damaged. {damage}"))]
        except (OutOfRoom, IndexFault) as error:
            replies = [(job.call.id, Status.FAILED, pack(str(error)))]
        except OUTAGES as error:
            log.warning("Run %s left %s for its sender to repeat, after: %r", self.state.name, job.call.op, error)
            return
        finally:
            self._slow_count[job.call.credential] -= 1
            self._away.discard(job.key)
            if not self._slow_count[job.call.credential]:
                del self._slow_count[job.call.credential]
                self._slow_turns.pop(job.call.credential, None)
        self._outbox.send_now(job.reply_to, replies, unread)

    async def _first_answer(self, offset: int) -> Answer | Refused:
        return await self._hydrator.from_log(receipts.answer_in(await self._log.commit_at(offset), offset))
