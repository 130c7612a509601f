"""The task stream: each ready task is an offer, handed out by a durable consumer for its queue and priority.

A task with an assignee is not for handing out, and has none.

The writer keeps a window of offers in hand, and a claim takes the tasks whose offers it holds. An offer is acknowledged
once the log shows that its task left `ready`. The stream is in memory, and is made again from the state on load.
"""

import asyncio
import contextlib
import json
import logging
import time
from collections import Counter, deque
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from nats.js import api
from nats.js.errors import NotFoundError
from pydantic_core import from_json, to_json

from felix_broker.core.rules import Record
from felix_broker.core.state import State, Task
from felix_broker.store import streams
from felix_broker.store.streams import RunAddress
from felix_broker.wire.link import OUTAGES, Link

_WINDOW_OFFERS = 512
_ACK_WAIT_S = 86_400
_RETRY_S = 1

log = logging.getLogger(__name__)


class _Offer(NamedTuple):
    offset: int
    """Of the record that readied the task."""
    task: Task
    line: str
    """`QUEUE.PRIORITY` as they were then. An update may have changed the task's own since."""


@dataclass(slots=True)
class _Group:
    consumer: str
    inbox: str
    listener: int = 0
    promised: int = 0
    """Offers in hand or asked for."""


class TaskQueue:
    def __init__(
        self,
        link: Link,
        run: RunAddress,
        on_offer: Callable[[Task], None] = lambda task: None,
        require_lease: Callable[[], None] = lambda: None,
    ) -> None:
        self.stream = f"felix_tasks_{run.tenant}"
        self.delivered_at = 0.0
        self._link = link
        self._run = run
        self._prefix = f"felix.tasks.{run.tenant}.{run.run_id}"
        self._on_offer = on_offer
        self._require_lease = require_lease
        self._ready: dict[str, _Offer] = {}
        """By task, as far as the log is acknowledged."""
        self._unsent: deque[_Offer] = deque()
        self._hand: dict[int, tuple[str, _Group]] = {}
        self._groups: dict[str, _Group] = {}
        self._work = asyncio.Event()
        self._sound = False
        self._rebuild_wanted = True

    @property
    def offered(self) -> Container[int] | None:
        """The offers in hand, or None while the stream is being rebuilt and claims must go by the state alone."""
        return self._hand if self._sound else None

    def load(self, state: State) -> None:
        self._note(task for group in state.ready.values() for task in group.values())

    def feed(self, records: list[Record], state: State) -> None:
        self._note(state.tasks[record["task"]] for record in records if record["kind"].startswith("task_"))

    def rebuild(self) -> None:
        self._sound, self._rebuild_wanted = False, True
        self._work.set()

    async def run(self) -> None:
        try:
            while True:
                try:
                    await self._catch_up()
                except OUTAGES as error:
                    log.warning("The task stream of run %s will be rebuilt after: %r", self._run.run_id, error)
                    self.rebuild()
                    await asyncio.sleep(_RETRY_S)
                await self._work.wait()
                self._work.clear()
        finally:
            self._drop_groups()

    async def delete(self) -> None:
        with contextlib.suppress(NotFoundError):
            for name in await self._consumers():
                self._require_lease()
                await self._link.jetstream.delete_consumer(self.stream, name)
        self._require_lease()
        await streams.purge(self._link, self.stream, f"{self._prefix}.>")

    async def differences(self) -> list[str]:
        """Where the stream's counts are not those of the ready tasks. Meaningful only while the run is at rest."""
        try:
            stored = (await self._link.jetstream.stream_info(self.stream, f"{self._prefix}.>")).state.subjects or {}
        except NotFoundError:
            stored = {}
        wanted = Counter(self._subject(offer.line) for offer in self._ready.values())
        return [
            f"tasks: {subject} holds {stored.get(subject, 0)} offers for {wanted[subject]} ready tasks"
            for subject in sorted(stored.keys() | wanted.keys())
            if stored.get(subject, 0) != wanted[subject]
        ]

    def _note(self, tasks: Iterable[Task]) -> None:
        fresh = []
        for task in tasks:
            known = self._ready.get(task.id)
            if known is not None and known.offset != task.changed:
                del self._ready[task.id]
                if known.offset in self._hand:
                    self._acknowledge(*self._hand.pop(known.offset))
            if task.status == "ready" and task.id not in self._ready and not task.assignee:
                self._ready[task.id] = offer = _Offer(task.changed, task, f"{task.queue}.{task.priority}")
                fresh.append(offer)
        if fresh:
            # Claims go by this order, so the offer that they need next must never be stuck behind a full window.
            self._unsent += sorted(fresh, key=lambda offer: offer.offset)
            self._work.set()

    async def _catch_up(self) -> None:
        rebuilding, self._rebuild_wanted = self._rebuild_wanted, False
        if rebuilding:
            await self._start_over()
        while self._unsent:
            batch = [self._unsent.popleft() for _ in range(min(len(self._unsent), streams.BATCH_MESSAGES))]
            if batch := [offer for offer in batch if self._ready.get(offer.task.id) is offer]:
                await self._publish(batch)
        if rebuilding and not self._rebuild_wanted:
            self._sound, self.delivered_at = True, time.monotonic()

    async def _start_over(self) -> None:
        self._drop_groups()
        config = api.StreamConfig(
            name=self.stream,
            subjects=[f"felix.tasks.{self._run.tenant}.>"],
            retention=api.RetentionPolicy.WORK_QUEUE,
            storage=api.StorageType.MEMORY,
        )
        await streams.ensure_stream(self._link, config)
        await self.delete()
        self._unsent = deque(sorted(self._ready.values(), key=lambda offer: offer.offset))

    async def _publish(self, offers: list[_Offer]) -> None:
        for offer in offers:
            if offer.line not in self._groups:
                await self._add_group(offer.line)
        messages = [
            (self._subject(line), b'{"task":%b,"offset":%d}' % (to_json(task.id), offset))
            for offset, task, line in offers
        ]
        self._require_lease()
        await streams.publish_batch(self._link, messages)

    async def _add_group(self, line: str) -> None:
        group = _Group(f"{self._run.run_id}_{line.replace('.', '_')}", streams.private_inbox())
        config = api.ConsumerConfig(
            durable_name=group.consumer, filter_subject=self._subject(line), ack_wait=_ACK_WAIT_S, max_ack_pending=-1
        )
        self._require_lease()
        await self._link.jetstream.add_consumer(self.stream, config)
        group.listener = self._link.listen(group.inbox, partial(self._receive, group))
        self._groups[line] = group
        self._pull(group)

    def _receive(self, group: _Group, subject: bytes, reply: bytes, data: bytes, headers: bytes | None) -> None:
        if not reply:
            # A status instead of an offer: the consumer was deleted or has moved, and our pull request with it.
            self.rebuild()
            return
        self.delivered_at = time.monotonic()
        offer = from_json(data)
        known = self._ready.get(offer["task"])
        if known is None or known.offset != offer["offset"]:
            self._acknowledge(reply.decode(), group)
            return
        if known.offset in self._hand:
            group.promised -= 1
        self._hand[known.offset] = (reply.decode(), group)
        self._on_offer(known.task)

    def _acknowledge(self, subject: str, group: _Group) -> None:
        self._link.send(subject)
        group.promised -= 1
        self._pull(group)

    def _pull(self, group: _Group) -> None:
        if group.promised <= _WINDOW_OFFERS // 2:
            request = b'{"batch":%d}' % (_WINDOW_OFFERS - group.promised)
            self._link.send(f"$JS.API.CONSUMER.MSG.NEXT.{self.stream}.{group.consumer}", request, group.inbox)
            group.promised = _WINDOW_OFFERS

    def _drop_groups(self) -> None:
        for group in self._groups.values():
            self._link.unlisten(group.listener)
        self._groups.clear()
        self._hand.clear()

    def _subject(self, line: str) -> str:
        return f"{self._prefix}.{line}"

    async def _consumers(self) -> list[str]:
        names: list[str] = []
        while True:
            request = json.dumps({"offset": len(names)}).encode()
            reply = await self._link.client.request(f"$JS.API.CONSUMER.NAMES.{self.stream}", request, timeout=10)
            page = json.loads(reply.data)
            names += page.get("consumers") or ()
            if len(names) >= page.get("total", 0) or not page.get("consumers"):
                return [name for name in names if name.startswith(f"{self._run.run_id}_")]


class NoTaskQueue(TaskQueue):
    """For a run whose claims go by the state alone."""

    async def run(self) -> None:
        pass

    async def differences(self) -> list[str]:
        return []

    def _note(self, tasks: Iterable[Task]) -> None:
        pass
