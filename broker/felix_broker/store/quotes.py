"""Which runs have recalled which items, so that a forgetting can name the logs that still quote one."""

import json
from collections.abc import AsyncGenerator, Sequence
from functools import partial

from nats.js import api
from nats.js.errors import NoStreamResponseError, NotFoundError

from felix_broker.store import streams
from felix_broker.store.streams import Stored
from felix_broker.wire.link import Link

_IDS_PER_MESSAGE = 250


class Quotes:
    """A tenant's. Its stream is made with the first."""

    def __init__(self, link: Link, tenant: str) -> None:
        self._link, self._stream, self._prefix = link, f"felix_quotes_{tenant}", f"felix.quotes.{tenant}"

    async def add(self, space: str, run_id: str, ids: Sequence[str]) -> None:
        for start in range(0, len(ids), _IDS_PER_MESSAGE):
            data = json.dumps({"run_id": run_id, "ids": ids[start : start + _IDS_PER_MESSAGE]}, ensure_ascii=False)
            publish = partial(self._link.jetstream.publish, f"{self._prefix}.{space}.{run_id}", data.encode())
            try:
                await publish()
            except NoStreamResponseError:
                config = api.StreamConfig(name=self._stream, subjects=[f"{self._prefix}.>"], allow_direct=True)
                await streams.ensure_stream(self._link, config)
                await publish()

    async def last(self) -> int:
        try:
            return (await self._link.jetstream.stream_info(self._stream)).state.last_seq
        except NotFoundError:
            return 0

    def read(self, space: str, after: int, last: int) -> AsyncGenerator[Stored, None]:
        return streams.between(self._link, self._stream, f"{self._prefix}.{space}.*", after, last)

    async def clear(self, space: str = "*", run_id: str = "*") -> None:
        await streams.purge(self._link, self._stream, f"{self._prefix}.{space}.{run_id}")
