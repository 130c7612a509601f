"""A small bucket of which each broker keeps a copy. A change is made only to the very latest state of all of it."""

import asyncio
import json
from collections.abc import Callable
from typing import Any

from nats.js.errors import APIError, NotFoundError

from felix_broker.store import streams
from felix_broker.wire.link import Link

Row = dict[str, Any]


class Table:
    def __init__(self, link: Link, bucket: str, on_row: Callable[[str, Row], None]) -> None:
        """`on_row` hears of every row, in order, whoever wrote it."""
        self._link = link
        self._bucket = bucket
        self._stream, self._prefix = f"KV_{bucket}", f"$KV.{bucket}."
        self._on_row = on_row
        self._sequence = 0
        self._turn = asyncio.Lock()

    async def open(self) -> None:
        await streams.ensure_stream(self._link, streams.bucket_config(self._bucket))
        await self.catch_up()

    async def catch_up(self) -> None:
        """Reads from the stream's leader, so the copy is then at least as new as this call."""
        async with self._turn:
            await self._read()

    async def change(self, decide: Callable[[], tuple[str, Row] | None]) -> None:
        """Writes the row that `decide` gives, asking it again whenever somebody else has written first."""
        async with self._turn:
            await self._read()
            while (change := decide()) is not None:
                key, row = change
                guard = {"Nats-Expected-Last-Sequence": str(self._sequence)}
                try:
                    stored = await self._link.jetstream.publish(
                        self._prefix + key, json.dumps(row).encode(), headers=guard
                    )
                except APIError as error:
                    if error.err_code not in streams.WRONG_SEQUENCE:
                        raise
                    await self._read()
                else:
                    self._sequence = stored.seq
                    self._on_row(key, row)
                    return

    async def forget(self, key: str) -> None:
        """Other brokers are not told, so only a row that says that its subject is gone may be forgotten."""
        await streams.purge(self._link, self._stream, self._prefix + key)

    async def _read(self) -> None:
        jetstream = self._link.jetstream
        last = (await jetstream.stream_info(self._stream)).state.last_seq
        if self._sequence >= last:
            return
        # Not only up to `last`: a row that is written again meanwhile moves past it.
        while True:
            try:
                message = await jetstream.get_msg(self._stream, self._sequence + 1, f"{self._prefix}>", next=True)
            except NotFoundError:
                self._sequence = max(self._sequence, last)
                return
            self._sequence = message.seq or last
            self._on_row((message.subject or "").removeprefix(self._prefix), json.loads(message.data or b"{}"))
