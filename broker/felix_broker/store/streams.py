"""The few things that every part of the store does with a JetStream stream."""

import asyncio
import contextlib
import json
import secrets
from collections.abc import AsyncGenerator, Sequence
from functools import partial
from typing import Any, NamedTuple

from nats.errors import NoRespondersError
from nats.js import api
from nats.js.errors import APIError, NotFoundError

from felix_broker.core import limits
from felix_broker.core.errors import Unavailable
from felix_broker.wire.link import Link

BATCH_MESSAGES = 500
DELETED = "KV-Operation: DEL"

WRONG_SEQUENCE = (10071, 10164)
NO_SUCH_MESSAGE = 10037

_NAME_IN_USE = 10058
_NO_PLACEMENT = 10005
_OUT_OF_ROOM = (10023, 10028, 10047)
_GETS_BEFORE_A_SCAN = 24
_PULL_MESSAGES = 1_000
_PULL = json.dumps({"batch": _PULL_MESSAGES, "max_bytes": 4 * limits.MIB, "expires": 2 * 10**9}).encode()
_PULL_TIMEOUT_S = 5
_BATCH_COMPLETED = b"409 Batch Completed"

_Arrival = tuple[bytes, bytes, bytes]


class RunAddress(NamedTuple):
    tenant: str
    run_id: str


class Stored(NamedTuple):
    sequence: int
    subject: str
    data: bytes


def bucket_config(bucket: str, **settings: Any) -> api.StreamConfig:
    """The stream behind a KV bucket. nats-py's `create_key_value` does not take every setting that views need."""
    return api.StreamConfig(
        name=f"KV_{bucket}",
        subjects=[f"$KV.{bucket}.>"],
        max_msgs_per_subject=1,
        discard=api.DiscardPolicy.NEW,
        allow_rollup_hdrs=True,
        deny_delete=True,
        allow_direct=True,
    ).evolve(**settings)


async def ensure_stream(link: Link, config: api.StreamConfig) -> None:
    if link.replicas > 1:
        config = config.evolve(num_replicas=link.replicas, persist_mode=None)
    try:
        await link.jetstream.add_stream(config)
    except APIError as error:
        # One that another server version made differs in settings which only that version knows.
        if error.err_code != _NAME_IN_USE:
            raise


def is_out_of_room(error: APIError) -> bool:
    text = (error.description or "").lower()
    return error.err_code in _OUT_OF_ROOM or "no space left" in text or "quota exceeded" in text


def is_short_of_nodes(error: BaseException) -> bool:
    return isinstance(error, APIError) and error.err_code == _NO_PLACEMENT


async def delete_stream(link: Link, name: str) -> None:
    with contextlib.suppress(NotFoundError):
        await link.jetstream.delete_stream(name)


async def purge(link: Link, stream: str, subject: str) -> None:
    with contextlib.suppress(NotFoundError):
        await link.jetstream.purge_stream(stream, subject=subject)


async def last_value(link: Link, stream: str, subject: str) -> bytes | None:
    try:
        return (await link.jetstream.get_last_msg(stream, subject)).data
    except NotFoundError:
        return None


async def next_message(link: Link, stream: str, subject: str, after: int) -> Stored | None:
    # A direct get skips JSON and base64. On a cluster it may reach a node that is behind.
    try:
        found = await link.jetstream.get_msg(stream, after + 1, subject, direct=link.replicas == 1, next=True)
    except NoRespondersError:
        raise Unavailable(f"The stream {stream} does not answer.") from None
    except NotFoundError as error:
        if link.replicas > 1 and error.err_code != NO_SUCH_MESSAGE:
            raise
        return None
    return Stored(found.seq or 0, found.subject or "", found.data or b"")


async def delete_message(link: Link, stream: str, sequence: int, *, erase: bool = False) -> None:
    """With `erase` the server overwrites its bytes. One that is gone already is no error."""
    request = json.dumps({"seq": sequence, "no_erase": not erase}).encode()
    answer = await link.client.request(f"$JS.API.STREAM.MSG.DELETE.{stream}", request, timeout=link.timeout_s)
    if error := json.loads(answer.data).get("error"):
        with contextlib.suppress(NotFoundError):
            await link.jetstream.get_msg(stream, sequence)
            raise Unavailable(f"A message of {stream} could not be deleted: {error.get('description')}")


async def publish_batch(link: Link, messages: Sequence[tuple[str, bytes | None]]) -> None:
    """Writes to one stream, where None deletes a key. The stream keeps order, so only the last needs an answer."""
    *first, (last_subject, last_data) = messages
    assert last_data is not None
    for subject, data in first:
        link.send(subject, data or b"", header=None if data is not None else DELETED)
    link.flush()
    await link.jetstream.publish(last_subject, last_data)


def private_inbox() -> str:
    return f"_INBOX.felix_store.{secrets.token_hex(8)}"


def delivery(reply: bytes) -> tuple[int, int, int]:
    """A delivered message's sequence in its stream and in its consumer, and how many messages follow it."""
    tokens = reply.split(b".")
    start = 5 if len(tokens) == 9 else 7
    return int(tokens[start]), int(tokens[start + 1]), int(tokens[start + 3])


async def scan(
    link: Link, stream: str, subject: str, start: int = 1, *, follow: bool = False
) -> AsyncGenerator[Stored, None]:
    """Every message on `subject` from sequence `start`, until there are no more or, with `follow`, for ever.

    It never skips one silently.
    """
    config = api.ConsumerConfig(
        name=f"scan_{secrets.token_hex(8)}",
        filter_subject=subject,
        deliver_policy=api.DeliverPolicy.BY_START_SEQUENCE,
        opt_start_seq=start,
        ack_policy=api.AckPolicy.NONE,
        inactive_threshold=60,
        mem_storage=True,
        num_replicas=1,
    )
    consumer = await link.jetstream.add_consumer(stream, config)
    inbox, arrivals = private_inbox(), asyncio.Queue[_Arrival | None]()

    def receive(found: bytes, reply: bytes, data: bytes, headers: bytes | None) -> None:
        # This status trails a pull that has had all its messages, and must not be taken for the end of the next.
        if reply or _BATCH_COMPLETED not in (headers or b""):
            arrivals.put_nowait((found, reply, data))

    listener = link.listen(inbox, receive)
    link.on_change.append(interrupt := partial(arrivals.put_nowait, None))
    try:
        left, delivered = consumer.num_pending, 0
        while left or follow:
            link.send(f"$JS.API.CONSUMER.MSG.NEXT.{stream}.{consumer.name}", _PULL, inbox)
            before = delivered
            while (left or follow) and delivered - before < _PULL_MESSAGES:
                found, reply, data = await _next(arrivals)
                if not reply:
                    break  # a status: this pull is over
                sequence, number, left = delivery(reply)
                delivered += 1
                if number != delivered:
                    raise Unavailable(f"A message of {stream} was lost on its way from the server.")
                yield Stored(sequence, found.decode(), data)
            if delivered == before:
                info = await link.jetstream.consumer_info(stream, consumer.name)
                if info.delivered and info.delivered.consumer_seq > delivered:
                    raise Unavailable(f"A message of {stream} was lost on its way from the server.")
                left = info.num_pending
    finally:
        link.on_change.remove(interrupt)
        link.unlisten(listener)
        link.send(f"$JS.API.CONSUMER.DELETE.{stream}.{consumer.name}", reply=inbox)


async def between(link: Link, stream: str, subject: str, after: int, last: int) -> AsyncGenerator[Stored, None]:
    """The messages on `subject` past `after`, at least as far as `last`.

    A few are not worth a consumer, and on a cluster only the leader's word says that there are no more.
    """
    if last - after > _GETS_BEFORE_A_SCAN:
        async with contextlib.aclosing(scan(link, stream, subject, after + 1)) as messages:
            async for message in messages:
                after = message.sequence
                yield message
    while after < last and (found := await next_message(link, stream, subject, after)):
        after = found.sequence
        yield found


async def _next(arrivals: asyncio.Queue[_Arrival | None]) -> _Arrival:
    if arrivals.empty():
        async with asyncio.timeout(_PULL_TIMEOUT_S):
            arrival = await arrivals.get()
    else:
        arrival = arrivals.get_nowait()
    if arrival is None:
        raise Unavailable("The connection to NATS was lost.")
    return arrival
