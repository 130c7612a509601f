"""Ends a request's work when its client hangs up. Starlette would notice only at the next write."""

import asyncio
import json
from collections.abc import AsyncGenerator, Coroutine, Mapping
from contextlib import aclosing, suppress
from typing import Any, TypeVar

from starlette.requests import ClientDisconnect
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

T = TypeVar("T")

EVENTS = "text/event-stream"


async def unless_hung_up(receive: Receive, work: Coroutine[Any, Any, T]) -> T:
    """For a request whose body has been read. Raises `ClientDisconnect`."""

    async def hung_up() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass

    working, watching = asyncio.create_task(work), asyncio.create_task(hung_up())
    try:
        await asyncio.wait([working, watching], return_when=asyncio.FIRST_COMPLETED)
    finally:
        watching.cancel()
        if was_working := working.cancel():
            await asyncio.gather(working, return_exceptions=True)
    if was_working:
        raise ClientDisconnect
    return working.result()


class Stream(StreamingResponse):
    def __init__(self, pieces: AsyncGenerator[str, None], headers: Mapping[str, str], media_type: str = EVENTS) -> None:
        # nginx would otherwise hold the pieces back.
        super().__init__(pieces, headers={**headers, "x-accel-buffering": "no"}, media_type=media_type)
        self._pieces = pieces

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self._pieces):
            with suppress(ClientDisconnect, OSError):
                await unless_hung_up(receive, self.stream_response(send))


def event(data: object, name: str | None = None, event_id: str | None = None) -> str:
    fields = {"id": event_id, "event": name, "data": json.dumps(data, separators=(",", ":"))}
    return "".join(f"{field}: {value}\n" for field, value in fields.items() if value) + "\n"
