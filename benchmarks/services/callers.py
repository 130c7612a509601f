"""The callers. They speak HTTP by hand, since a library's pool would take a large share of the two cores."""

import asyncio
import json
import secrets
import time
from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple
from urllib.parse import urlencode

from benchmarks.services.model import FIRST, HOLD, LAST

_AT_ONCE = 16
_STREAMS_WITHIN_S = 120


class Target(NamedTuple):
    port: int
    request: Callable[[str], bytes]
    """For a new thread that begins with this text."""
    ending: bytes
    """What only a stream that has succeeded has."""


def _post(path: str, body: str, *headers: str) -> bytes:
    lines = [f"POST {path} HTTP/1.1", "Host: 127.0.0.1", "Connection: close", f"Content-Length: {len(body)}", *headers]
    return "\r\n".join([*lines, "", body]).encode()


def openai_at(port: int, key: str, model: str = "bench") -> Target:
    def request(text: str) -> bytes:
        body = json.dumps({"model": model, "stream": True, "messages": [{"role": "user", "content": text}]})
        headers = f"Authorization: Bearer {key}", f"X-Thread-Id: {secrets.token_hex(8)}"
        return _post("/v1/chat/completions", body, "Content-Type: application/json", *headers)

    return Target(port, request, b"[DONE]")


def agno_at(port: int) -> Target:
    def request(text: str) -> bytes:
        body = urlencode({"message": text, "stream": "true", "session_id": secrets.token_hex(8)})
        return _post("/agents/bench/runs", body, "Content-Type: application/x-www-form-urlencoded")

    return Target(port, request, b"RunCompleted")


async def new_thread(target: Target, text: str = "Hello", on_first: Callable[[], None] = lambda: None) -> float:
    """Reads the whole answer, and gives the milliseconds to its first token."""
    started = time.perf_counter()
    reader, writer = await asyncio.open_connection("127.0.0.1", target.port)
    with closing(writer):
        writer.write(target.request(text))
        try:
            await reader.readuntil(FIRST.encode())
            first_ms = (time.perf_counter() - started) * 1000
            on_first()
            await reader.readuntil(LAST.encode())
            await reader.readuntil(target.ending)
        except asyncio.IncompleteReadError as cut:
            raise RuntimeError(f"A turn failed: {cut.partial[-400:]!r}") from None
    return first_ms


async def threads_a_second(target: Target, count: int) -> float:
    left, started = iter(range(count)), time.perf_counter()

    async def caller() -> None:
        for _ in left:
            await new_thread(target)

    await asyncio.gather(*(caller() for _ in range(_AT_ONCE)))
    return count / (time.perf_counter() - started)


async def streams_at_once(target: Target, count: int, model_port: int, hold_s: float) -> str:
    """All are sent together. None ends until each has had its first token, and then `hold_s` has passed."""
    opened, started = list[None](), time.perf_counter()
    streams = asyncio.gather(
        *(new_thread(target, HOLD, lambda: opened.append(None)) for _ in range(count)), return_exceptions=True
    )
    while len(opened) < count and time.perf_counter() - started < _STREAMS_WITHIN_S:
        await asyncio.sleep(0.05)
    most, opening_s = len(opened), time.perf_counter() - started
    await asyncio.sleep(hold_s)
    while not streams.done():
        with closing((await asyncio.open_connection("127.0.0.1", model_port))[1]) as writer:
            writer.write(_post("/release", ""))
        await asyncio.wait([streams], timeout=1)
    whole = sum(isinstance(each, float) for each in streams.result())
    return f"{most} of {count} open after {opening_s:.1f} s, and {whole} ended whole"
