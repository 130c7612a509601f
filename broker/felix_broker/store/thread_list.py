"""A tenant's threads in the order of their last turns. A row holds no word of a caller's, so it need not be erased."""

import json
from contextlib import aclosing
from typing import Any, NamedTuple

from nats.js import api

from felix_broker.store import streams
from felix_broker.wire.link import Link

_WIDENING = 8


class Row(NamedTuple):
    sequence: int
    run: str
    facts: dict[str, Any]


class ThreadList:
    def __init__(self, link: Link, tenant: str) -> None:
        self._link, self._stream, self._prefix = link, f"felix_thread_list_{tenant}", f"felix.thread_list.{tenant}"

    async def create(self) -> None:
        config = api.StreamConfig(
            name=self._stream, subjects=[f"{self._prefix}.>"], max_msgs_per_subject=1, allow_direct=True
        )
        await streams.ensure_stream(self._link, config)

    async def put(self, service_id: str, caller: str, run: str, facts: dict[str, Any]) -> None:
        await self._link.jetstream.publish(f"{self._prefix}.{service_id}.{caller}.{run}", json.dumps(facts).encode())

    async def remove(self, service_id: str, caller: str, run: str) -> None:
        subject = f"{self._prefix}.{service_id}.{caller}.{run}"
        if found := await streams.next_message(self._link, self._stream, subject, 0):
            await streams.delete_message(self._link, self._stream, found.sequence)

    async def oldest(self, service_id: str, after: int = 0) -> Row | None:
        found = await streams.next_message(self._link, self._stream, f"{self._prefix}.{service_id}.>", after)
        return _row(found) if found else None

    async def newest(self, service_id: str, caller: str | None, before: int | None, limit: int) -> list[Row]:
        """A stream is read only forwards, so this reads ever wider stretches before its end."""
        end = before or (await self._link.jetstream.stream_info(self._stream)).state.last_seq + 1
        subject, rows, width = f"{self._prefix}.{service_id}.{caller or '*'}.*", list[Row](), 2 * limit
        while end > 1 and len(rows) < limit:
            start, stretch = max(end - width, 1), list[Row]()
            async with aclosing(streams.scan(self._link, self._stream, subject, start)) as stored:
                async for message in stored:
                    if message.sequence >= end:
                        break
                    stretch.append(_row(message))
            rows, end, width = rows + stretch[::-1], start, width * _WIDENING
        return rows[:limit]


def _row(message: streams.Stored) -> Row:
    *_, service_id, caller, run = message.subject.split(".")
    return Row(message.sequence, run, json.loads(message.data) | {"service_id": service_id, "caller": caller})
