"""The child's end of its pipes to the broker. It ends when the broker closes them, or dies."""

import os
import signal
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgpack

LENGTH_BYTES = 4


class Lost(Exception):
    """The index no longer has what the broker takes it to have. The broker fills it again."""


def framed(value: object) -> bytes:
    data: bytes = msgpack.packb(value)
    return len(data).to_bytes(LENGTH_BYTES) + data


def serve(answer: Callable[..., Any]) -> None:
    # A terminal sends Ctrl-C to the whole group, and the broker may have more to ask before it stops.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    requests, replies = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    with suppress(BrokenPipeError), replies:
        while length := int.from_bytes(requests.read(LENGTH_BYTES)):
            if len(data := requests.read(length)) < length:
                return
            try:
                reply = ["done", answer(*msgpack.unpackb(data))]
            except Lost:
                reply = ["lost", None]
            except Exception as error:
                traceback.print_exc()
                reply = ["failed", f"{type(error).__name__}: {error}"]
            replies.write(framed(reply))
            replies.flush()
