"""Commands and answers as msgpack. One NATS message carries as many of either as were ready.

    request  [version, session, [[id, op, arguments, expires_ms], ...]]
    reply    [time_ms, [[id, status, content], ...], {"unread": count}]

`arguments` and `content` are packed again inside, so one bad command cannot spoil its neighbours. `expires_ms` is on
the broker's clock, which clients learn from replies. A command whose id is empty gets no answer.
"""

import threading
from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import Any, NamedTuple

import msgpack

from felix_broker.core import limits
from felix_broker.core.errors import Refused

VERSION = 1
COMMANDS_PER_ENVELOPE = 256
_ID_CHARS = 64
_REQUEST_TYPES = (str, str, bytes, int)
_CONTENT_BYTES = limits.MESSAGE_BYTES - 4 * limits.KIB


class Status(IntEnum):
    ANSWERED = 0
    REFUSED = 1
    """The content is `[code, message, details]`."""
    AGAIN = 2
    """Nothing was done, because the command had expired. Send it again if it is still wanted."""
    PART = 3
    """The content is `[index, count, bytes]`: a piece of an answer that is too long for one message."""
    FAILED = 4
    """The run cannot be served, for the reason in the content."""


class Request(NamedTuple):
    id: str
    op: str
    arguments: bytes
    expires_ms: int


Reply = tuple[str, int, bytes]


class _Packers(threading.local):
    """Making a packer takes longer than packing a record, so each thread keeps one."""

    def __init__(self) -> None:
        self.packer = msgpack.Packer()


_packers = _Packers()


def pack(value: Any) -> bytes:
    packed: bytes = _packers.packer.pack(value)
    return packed


def unpack(data: bytes) -> Any:
    """Raises `ValueError` for bytes that are not one msgpack value."""
    try:
        return msgpack.unpackb(data)
    except (TypeError, OverflowError, msgpack.UnpackException) as error:
        raise ValueError(str(error)) from None


def pack_arguments(arguments: dict[str, Any]) -> bytes:
    try:
        packed = pack(arguments)
    except (TypeError, ValueError, OverflowError) as error:
        raise Refused("invalid", f"An argument is not plain JSON data: {error}.") from None
    if len(packed) > limits.COMMAND_BYTES:
        raise too_large(len(packed))
    return packed


def too_large(size: int) -> Refused:
    return Refused("too_large", f"A command may take at most {limits.COMMAND_BYTES:,} bytes, and this takes {size:,}.")


def pack_requests(session: str | None, requests: list[Request]) -> Iterator[bytes]:
    for group in _groups(requests):
        yield pack((VERSION, session, group))


def unpack_requests(data: bytes) -> tuple[str | None, list[Request]]:
    """Raises `ValueError` for anything but a well-formed request."""
    match unpack(data):
        case [1, str() | None as session, list() as items] if len(items) <= COMMANDS_PER_ENVELOPE:
            if session is None or _is_id(session):
                return session, [_request(item) for item in items]
    raise ValueError("not a request envelope")


def _request(item: Any) -> Request:
    if (
        type(item) is list
        and tuple(map(type, item)) == _REQUEST_TYPES
        and len(item[0]) <= _ID_CHARS
        and _is_id(item[1])
    ):
        return Request._make(item)
    raise ValueError("not a command")


def _is_id(text: str) -> bool:
    return 0 < len(text) <= _ID_CHARS and text.isascii() and text.isprintable()


def replies_to(command_id: str, answer: dict[str, Any] | Refused) -> list[Reply]:
    if isinstance(answer, Refused):
        return [(command_id, Status.REFUSED, pack((answer.code, answer.message, answer.details)))]
    content = pack(answer)
    if len(content) <= limits.COMMAND_BYTES:
        return [(command_id, Status.ANSWERED, content)]
    starts = range(0, len(content), limits.COMMAND_BYTES)
    parts = [(n, len(starts), content[start : start + limits.COMMAND_BYTES]) for n, start in enumerate(starts)]
    return [(command_id, Status.PART, pack(part)) for part in parts]


def pack_replies(time_ms: int, replies: list[Reply], notes: dict[str, int]) -> Iterator[bytes]:
    for group in _groups(replies):
        yield pack((time_ms, group, notes))


def _groups(items: Iterable[Request | Reply]) -> Iterator[list[Request | Reply]]:
    group: list[Request | Reply] = []
    size = 0
    for item in items:
        item_size = len(item[2]) + 4 * _ID_CHARS + 96
        if group and (size + item_size > _CONTENT_BYTES or len(group) == COMMANDS_PER_ENVELOPE):
            yield group
            group, size = [], 0
        group.append(item)
        size += item_size
    if group:
        yield group
