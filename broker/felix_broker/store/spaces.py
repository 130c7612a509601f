"""A space is a stream, with a message for each item and one for each forgetting, which names the messages erased."""

import asyncio
import json
import secrets
from collections.abc import AsyncGenerator, Sequence
from typing import Any, NamedTuple

from nats.errors import NoRespondersError
from nats.js import api
from nats.js.errors import APIError, NotFoundError

from felix_broker.core.errors import Unavailable
from felix_broker.core.items import Item
from felix_broker.core.names import said_in
from felix_broker.store import streams
from felix_broker.store.log import OutOfRoom
from felix_broker.store.streams import Stored
from felix_broker.wire.link import Link

_OUT_OF_TURN = (*streams.WRONG_SEQUENCE, 10070)


class Head(NamedTuple):
    birth: str
    """A space that is deleted and made again has another."""
    last: int


async def space_names(link: Link, tenant: str) -> list[str]:
    asked = json.dumps({"subject": f"felix.memory.{tenant}.>"}).encode()
    answer = json.loads((await link.client.request("$JS.API.STREAM.NAMES", asked, timeout=link.timeout_s)).data)
    if "error" in answer:
        raise Unavailable(f"The spaces could not be listed: {answer['error'].get('description')}")
    return sorted(name.partition("+")[2] for name in answer["streams"] or ())


class SpaceStream:
    def __init__(self, link: Link, tenant: str, space: str) -> None:
        self._link = link
        self._stream, self._prefix = f"felix_memory_{tenant}+{space}", f"felix.memory.{tenant}.{space}"

    async def create(self) -> None:
        config = api.StreamConfig(
            name=self._stream,
            subjects=[f"{self._prefix}.>"],
            description=secrets.token_hex(8),
            allow_direct=True,
            duplicate_window=1,
        )
        await streams.ensure_stream(self._link, config)

    async def delete(self) -> None:
        await streams.delete_stream(self._link, self._stream)

    async def head(self) -> Head | None:
        """By the word of the stream's leader."""
        try:
            info = await self._link.jetstream.stream_info(self._stream)
        except NotFoundError:
            return None
        if info.cluster and not info.cluster.leader:
            raise Unavailable(f"The stream {self._stream} has no leader.")
        return Head(info.config.description or "", info.state.last_seq)

    def read(self, after: int, last: int) -> AsyncGenerator[Stored, None]:
        return streams.between(self._link, self._stream, f"{self._prefix}.>", after, last)

    async def add(self, items: Sequence[Item], after: int) -> bool:
        """False if somebody else wrote first. Some of them may then be stored."""
        return await self._append(
            [(self._subject_of(each), each.model_dump_json(exclude_none=True).encode()) for each in items], after
        )

    async def note_forgetting(self, sequences: Sequence[int], command: str, after: int) -> bool:
        data = json.dumps({"forgotten": sequences, "command": command}).encode()
        return await self._append([(f"{self._prefix}.forgotten", data)], after)

    async def erase(self, sequence: int) -> None:
        await streams.delete_message(self._link, self._stream, sequence, erase=True)

    async def item(self, sequence: int) -> dict[str, Any] | None:
        """None if it has been erased."""
        try:
            found = await self._link.jetstream.get_msg(self._stream, sequence, direct=self._link.replicas == 1)
        except NotFoundError:
            return None
        except NoRespondersError:
            raise Unavailable(f"The stream {self._stream} does not answer.") from None
        return dict(json.loads(found.data or b""))

    async def has_conversation(self, run: str) -> bool:
        return bool(await streams.next_message(self._link, self._stream, f"{self._prefix}.said.{run}", 0))

    def _subject_of(self, item: Item) -> str:
        thread = said_in(item.kind, item.run)
        return f"{self._prefix}.said.{thread}" if thread else f"{self._prefix}.item"

    async def _append(self, messages: Sequence[tuple[str, bytes]], after: int) -> bool:
        """All are sent at once. Each names the one before it, so none can land behind another writer's."""
        batch, sending = secrets.token_hex(8), []
        for number, (subject, data) in enumerate(messages):
            guard = {"Nats-Expected-Last-Msg-Id": f"{batch}{number - 1}"}
            headers = {"Nats-Msg-Id": f"{batch}{number}"}
            headers |= guard if number else {"Nats-Expected-Last-Sequence": str(after)}
            sending.append(self._link.jetstream.publish(subject, data, headers=headers))
        for outcome in await asyncio.gather(*sending, return_exceptions=True):
            if isinstance(outcome, APIError) and outcome.err_code in _OUT_OF_TURN:
                return False
            if isinstance(outcome, APIError) and streams.is_out_of_room(outcome):
                raise OutOfRoom
            if isinstance(outcome, BaseException):
                raise outcome
        return True
