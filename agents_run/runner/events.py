"""What a swarm's owner can follow: the run's records, and between them its models' text as it is written."""

import asyncio
import itertools
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import cast

from felix_broker.client.agent import Agent
from felix_broker.client.answers import Claim
from felix_broker.core.errors import Refused, Unavailable
from felix_broker.core.records import LogRecord
from felix_broker.core.wording import sentence

EVENTS_KEPT = 100_000
_LAST_RECORDS_S = 2
_TEXTS = ("prompt", "response", "thinking")


@dataclass(frozen=True, slots=True)
class Event:
    kind: str
    """`delta`, or the kind of `record`."""
    task: str | None
    agent: str | None
    text: str = ""
    """A delta's piece of a model's reply."""
    reply: int | None = None
    """The same for all the deltas of one reply. One that was cut off or corrected begins again under a new number."""
    record: LogRecord | None = None

    @property
    def sentence(self) -> str:
        """The record in the words of `agents-tool log`. Some of them are agents', so show them only as text."""
        return sentence(self.record)[0] if self.record else ""


class Events:
    """Each reader has only a cursor, so none can hold up the swarm."""

    def __init__(self, operator: Agent, start: int) -> None:
        self._operator, self._next_offset = operator, start
        self._kept = deque[Event](maxlen=EVENTS_KEPT)
        self._count = 0
        self._early: list[tuple[int, Event]] = []
        """Deltas that have overtaken the record of their claim, with its offset."""
        self._replies = itertools.count(1)
        self._news = asyncio.Event()
        self._ended = False

    async def read(self) -> AsyncIterator[Event]:
        for cursor in itertools.count():
            while cursor == self._count:
                if self._ended:
                    return
                await self._news.wait()
            if self._count - cursor > len(self._kept):
                message = f"Only the last {EVENTS_KEPT:,} events are kept, and this reader is further behind."
                raise Refused("too_large", f"{message} The swarm goes on, and `client.log()` has every record.")
            yield self._kept[cursor - self._count]

    def listen(self, agent: str, claim: Claim) -> Callable[[str], None]:
        reply = next(self._replies)

        def add(text: str) -> None:
            event = Event("delta", claim.task, agent, text, reply)
            if claim.fence < self._next_offset:
                self._add(event)
            else:
                self._early.append((claim.fence, event))

        return add

    @asynccontextmanager
    async def following(self) -> AsyncIterator[None]:
        """Takes in the log during the block, and then what the block's end has added to it."""
        follower = asyncio.create_task(self._follow())
        try:
            yield
        finally:
            follower.cancel()
            await asyncio.gather(follower, return_exceptions=True)
            with suppress(TimeoutError, Refused, Unavailable):
                async with asyncio.timeout(_LAST_RECORDS_S) as patience:
                    async for record in self._operator.log(self._next_offset):
                        self._add_record(record)
                        patience.reschedule(asyncio.get_running_loop().time() + _LAST_RECORDS_S)

    def end(self) -> None:
        self._ended = True
        self._news.set()

    async def _follow(self) -> None:
        for approval in await self._operator.approval_list(pending=True):
            if approval.id < self._next_offset:
                self._add(_event((await self._operator.call("log_read", start=approval.id, limit=1))["records"][0]))
        async for record in self._operator.log(self._next_offset, follow=True):
            self._add_record(record)

    def _add_record(self, record: LogRecord) -> None:
        self._add(_event(record))
        self._next_offset = record["offset"] + 1
        for fence, event in self._early:
            if fence < self._next_offset:
                self._add(event)
        self._early = [each for each in self._early if each[0] >= self._next_offset]

    def _add(self, event: Event) -> None:
        self._kept.append(event)
        self._count += 1
        self._news.set()
        self._news.clear()


def _event(record: LogRecord) -> Event:
    if record["kind"] == "model_call" and record.get("meta", {}).keys() & {"guard", "guarded"}:
        # What a model wrote is logged before a guardrail has seen it.
        record = cast("LogRecord", {name: each for name, each in record.items() if not name.startswith(_TEXTS)})
    return Event(record["kind"], record.get("task"), record.get("agent") or record["by"], record=record)
