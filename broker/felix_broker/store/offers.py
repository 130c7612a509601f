"""A tenant's work queue of threads that have something to be done. It is how the next broker finds them.

An offer is stored before the work is acknowledged, and goes only once the work is finished. A spare one is harmless.
"""

import json
from typing import NamedTuple

from nats.js import api

from felix_broker.store import streams
from felix_broker.wire.link import Link


class Offer(NamedTuple):
    sequence: int
    run: str
    erase: list[str] | None
    """For a thread that is to be erased, its service's id and its caller. Otherwise it has a turn."""


class Offers:
    def __init__(self, link: Link, tenant: str) -> None:
        self._link, self._stream, self._subject = link, f"felix_turns_{tenant}", f"felix.turns.{tenant}"
        self._pulled = 0

    async def create(self) -> None:
        config = api.StreamConfig(
            name=self._stream, subjects=[self._subject], retention=api.RetentionPolicy.WORK_QUEUE, allow_direct=True
        )
        await streams.ensure_stream(self._link, config)

    async def add(self, run: str, erase: list[str] | None = None) -> int:
        data = json.dumps({"run": run, "erase": erase}).encode()
        return (await self._link.jetstream.publish(self._subject, data)).seq

    async def remove(self, sequence: int) -> None:
        await streams.delete_message(self._link, self._stream, sequence)

    async def has(self, sequence: int) -> bool:
        found = await streams.next_message(self._link, self._stream, self._subject, sequence - 1)
        return found is not None and found.sequence == sequence

    async def pull(self) -> Offer | None:
        """Each once, oldest first. They come from the stream's leader, so none is missed."""
        if (found := await streams.next_message(self._link, self._stream, self._subject, self._pulled)) is None:
            return None
        self._pulled, content = found.sequence, json.loads(found.data)
        return Offer(found.sequence, content["run"], content["erase"])
