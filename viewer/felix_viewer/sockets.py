"""One connection to `/ws`: its token, its subscription and its requests."""

import asyncio
import contextlib
import json
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from functools import partial
from typing import Any

from prometheus_client import Counter, Gauge
from starlette.websockets import WebSocket, WebSocketDisconnect

from felix_broker.core.commands import parse
from felix_broker.core.errors import Refused
from felix_broker.core.names import suggest
from felix_broker.core.runs import describe_run
from felix_broker.store.commits import DamagedLog
from felix_broker.wire.link import OUTAGES
from felix_broker.wire.tokens import Identity, expiry_refusal
from felix_viewer.feeds import to_json
from felix_viewer.frames import REQUESTS, Anywhere, Frame, From, answer_elsewhere
from felix_viewer.viewing import Backend, Viewing, begin_viewing
from felix_viewer.visits import Visits

SLOW_AFTER_S = 10
PULSE_S = 1
_SILENT_STRANGER_S = 10
_REQUESTS_AT_ONCE = 4
_POLICY_VIOLATION, _TRY_AGAIN_LATER = 1008, 1013

_SOCKETS = Gauge("felix_gateway_sockets", "Open connections to /ws")
_DROPPED = Counter("felix_gateway_slow_sockets", "Connections dropped for not keeping up")


class _Gone(Exception):
    """The other end has left, or does not read."""


class Socket:
    def __init__(self, websocket: WebSocket, backend: Backend) -> None:
        self._websocket = websocket
        self._backend = backend
        self._parts = contextlib.AsyncExitStack()
        self._tasks = asyncio.TaskGroup()
        self._turns = asyncio.Semaphore(_REQUESTS_AT_ONCE)
        self._presented: str | None = None
        self._visits: Visits | None = None
        self._viewing: Viewing | None = None
        self._subscription: asyncio.Task[None] | None = None

    async def serve(self) -> None:
        await self._websocket.accept()
        with _SOCKETS.track_inprogress():
            try:
                async with self._parts, self._tasks:
                    await self._listen()
            except* _Gone:
                pass
            except* Refused as refusals:
                is_for_now = isinstance(refusal := refusals.exceptions[0], Refused) and refusal.code == "rate_limited"
                await self._close(refusal, _TRY_AGAIN_LATER if is_for_now else _POLICY_VIOLATION)
            except* (*OUTAGES, DamagedLog):
                await self._close(
                    Refused("unavailable", "The broker does not answer. Connect again."), _TRY_AGAIN_LATER
                )

    async def _listen(self) -> None:
        while True:
            given = await self._receive()
            try:
                frame = parse(Frame, given)
                if frame.op not in (*REQUESTS, "subscribe", "runs"):
                    raise Refused("invalid", f"There is no op {frame.op!r}.{suggest(frame.op, REQUESTS)}")
                frame = parse(From if frame.op == "subscribe" else REQUESTS.get(frame.op, (Frame,))[0], given)
            except Refused as refusal:
                if self._visits is None:
                    raise
                await self._send(_error(refusal, given.get("id") if isinstance(given, dict) else None))
                continue
            await self._dispatch(frame)

    async def _receive(self) -> Any:
        try:
            async with asyncio.timeout(_SILENT_STRANGER_S if self._visits is None else None):
                message = await self._websocket.receive()
        except TimeoutError:
            raise Refused("denied", "No token was sent.") from None
        if message["type"] == "websocket.disconnect":
            raise _Gone
        try:
            return json.loads(message.get("text") or message.get("bytes") or "")
        except (ValueError, RecursionError):
            raise Refused("invalid", "A frame must be one JSON object.") from None

    async def _dispatch(self, frame: Frame) -> None:
        visits = await self._admit(frame)
        if frame.op == "runs":
            return await self._begin(partial(self._list_runs, visits, frame))
        if isinstance(frame, Anywhere) and frame.elsewhere and frame.elsewhere.lower() != visits.identity.run:
            fields = partial(answer_elsewhere, visits, frame.elsewhere, frame)
            return await self._begin(partial(self._reply, frame, fields))
        if self._viewing is None:
            self._viewing = await begin_viewing(self._backend.feeds, visits, self._parts, frame.run, frame.run_id)
        elif frame.run is not None and frame.run.lower() != self._viewing.client.identity.run:
            raise Refused("denied", "A connection stays with its first run. Open another.")
        if isinstance(frame, From) and frame.op == "subscribe":
            if self._subscription is not None:
                self._subscription.cancel()
            self._subscription = self._tasks.create_task(self._stream(self._viewing, max(frame.start, 1)))
        else:
            await self._begin(partial(self._answer, self._viewing, frame))
        return None

    async def _begin(self, request: Callable[[], Coroutine[Any, Any, None]]) -> None:
        await self._turns.acquire()
        self._tasks.create_task(request()).add_done_callback(lambda _: self._turns.release())

    async def _admit(self, frame: Frame) -> Visits:
        if self._visits is None:
            visitor = await self._backend.authenticate([frame.token or ""])
            self._presented, self._visits = frame.token, Visits(visitor.token, self._backend.nats_url, self._parts)
            self._tasks.create_task(self._backend.until_revoked(self._visits.identity))
            if visitor.expires_at_s is not None:
                self._tasks.create_task(_expire(visitor.expires_at_s, self._visits.identity))
            if frame.pulse:
                self._tasks.create_task(self._pulse())
        elif frame.token not in (None, self._presented):
            raise Refused("denied", "A connection stays with its first token. Open another.")
        return self._visits

    async def _pulse(self) -> None:
        """An open socket proves nothing: this process or NATS may be frozen, or the way to the page be cut."""
        while True:
            is_well = await self._viewing.feed.keeps_up() if self._viewing else self._backend.feeds.link.connected
            if is_well:
                await self._send('{"op":"pulse"}')
            await asyncio.sleep(PULSE_S)

    async def _list_runs(self, visits: Visits, frame: Frame) -> None:
        runs: Sequence[object]
        if (viewing := self._viewing) and visits.identity.kind != "admin":
            await viewing.feed.reach(viewing.admitted_at)
            viewing.check()
            runs = [describe_run(viewing.feed.snapshots.state)]
        else:
            runs = await visits.runs()
        await self._send(to_json({"op": "runs", "id": frame.id, "runs": runs}))

    async def _stream(self, viewing: Viewing, cursor: int) -> None:
        """Replay and tail are one loop over one cursor, so there is no seam at which to miss or repeat a record."""
        await viewing.feed.reach(viewing.admitted_at)
        feed, live_after = viewing.feed, viewing.feed.head
        is_live = False
        while True:
            viewing.check()
            if not is_live and cursor > live_after:
                is_live = True
                await self._send('{"op":"live"}')
            elif cursor > feed.announced:
                await feed.news()
            else:
                last, frame = await feed.frame(cursor)
                await self._send(frame)
                if last < feed.announced:
                    await asyncio.sleep(0)
                cursor = last + 1

    async def _answer(self, viewing: Viewing, frame: Frame) -> None:
        await viewing.feed.reach(frame.needs(viewing.admitted_at))
        viewing.check()
        await self._reply(frame, partial(REQUESTS[frame.op][1], viewing, frame))

    async def _reply(self, frame: Frame, fields: Callable[[], Awaitable[str]]) -> None:
        try:
            # The op says "answer", since the subscription's own frames are the ones called "records".
            answer = f'{{"op":"answer","id":{to_json(frame.id)},{await fields()}}}'
        except Refused as refusal:
            answer = _error(refusal, frame.id)
        if self._viewing is not None:
            self._viewing.check()
        await self._send(answer)

    async def _send(self, text: str) -> None:
        try:
            async with asyncio.timeout(SLOW_AFTER_S):
                await self._websocket.send_text(text)
        except TimeoutError:
            _DROPPED.inc()
            raise _Gone from None
        except (WebSocketDisconnect, RuntimeError):
            raise _Gone from None

    async def _close(self, error: BaseException, code: int) -> None:
        if isinstance(error, Refused):
            with contextlib.suppress(_Gone, WebSocketDisconnect, RuntimeError):
                await self._send(_error(error, None, final=code == _POLICY_VIOLATION))
                await self._websocket.close(code)


async def _expire(at_s: float, identity: Identity) -> None:
    while time.time() < at_s:
        await asyncio.sleep(min(at_s - time.time(), 60))
    raise expiry_refusal(identity)


def _error(refusal: Refused, request: object, *, final: bool = False) -> str:
    return to_json({"op": "error", "id": request, "code": refusal.code, "message": refusal.message, "final": final})
