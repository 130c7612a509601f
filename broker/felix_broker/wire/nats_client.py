"""nats-py's client for one connection, changed where it would hang, swallow an error or cost a task a message."""

import asyncio
import contextlib
import itertools
import json
import logging
from collections.abc import Callable
from typing import Any

import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg

Handler = Callable[[bytes, bytes, bytes, bytes | None], None]
"""Takes a message's subject, reply subject, data and headers. None of them can be trusted to be UTF-8."""

_ANSWERS_ID = 1 << 40  # clear of the ids that nats-py hands out
FIRST_SUBSCRIPTION_ID = _ANSWERS_ID + 1

log = logging.getLogger(__name__)
# nats-py starts TLS on an open stream, and asyncio then prints this harmless warning whenever that stream closes.
logging.getLogger("asyncio").addFilter(lambda record: "eof_received() has no effect" not in str(record.msg))


class NatsClient(Client):
    def __init__(self, listeners: dict[int, tuple[str, Handler]], hostile: bool) -> None:
        super().__init__()
        self.received_bytes = 0
        self._listeners = listeners
        self._hostile = hostile
        self._frames: list[bytes] = []
        self._inbox = self.new_inbox()
        self._request_numbers = itertools.count()
        self._answers: dict[str, asyncio.Future[Msg]] = {}

    @property
    def is_clustered(self) -> bool:
        return bool(self._server_info.get("cluster"))

    def when_deaf(self, callback: Callable[[], None]) -> None:
        """Every way to lose the connection ends the read loop. `closed_cb` is skipped if closing fails or hangs."""
        assert self._reading_task is not None
        self._reading_task.add_done_callback(lambda _: callback())

    def queue(self, frame: bytes) -> None:
        if not self._frames:
            asyncio.get_running_loop().call_soon(self.write)
        self._frames.append(frame)

    def write(self) -> None:
        frames, self._frames = self._frames, []
        if frames and self._transport is not None and self.is_connected:
            # uvloop raises RuntimeError on a socket that has just closed. The read loop reports that outage.
            with contextlib.suppress(OSError, RuntimeError):
                self._transport.write(b"".join(frames))

    async def _request_new_style(
        self, subject: str, payload: bytes, timeout: float = 1, headers: dict[str, Any] | None = None
    ) -> Msg:
        """The stock one can swallow a cancellation, and passes each answer through a queue and two tasks."""
        if not (number := next(self._request_numbers)):
            self.queue(b"SUB %b.* %d\r\n" % (self._inbox.encode(), _ANSWERS_ID))
        inbox = f"{self._inbox}.{number}"
        answer = self._answers[inbox] = asyncio.Future[Msg]()
        try:
            await self.publish(subject, payload, reply=inbox, headers=headers)
            async with asyncio.timeout(timeout):
                return await answer
        except TimeoutError:
            raise nats.errors.TimeoutError from None
        finally:
            del self._answers[inbox]

    async def _send_command(self, cmd: bytes) -> None:
        self._frames.append(cmd)

    async def _flush_pending(self, force_flush: bool = False) -> None:
        self._pending_data_size = 0
        self.write()

    async def _process_msg(self, sid: int, subject: bytes, reply: bytes, data: bytes, headers: bytes) -> None:
        self.received_bytes += len(subject) + len(data)
        try:
            if listener := self._listeners.get(sid):
                listener[1](subject, reply, data, headers)
            elif sid == _ANSWERS_ID:
                message = self._build_message(sid, subject, reply, data, await self._process_headers(headers))
                if (answer := self._answers.get(message.subject)) and not answer.done():
                    answer.set_result(message)
            elif sid < _ANSWERS_ID:
                await super()._process_msg(sid, subject, reply, data, headers)
        except Exception:
            # Anything that escapes here ends the read loop, and with it the connection.
            log.exception("A message on %r could not be handled", subject)

    def _connect_command(self) -> bytes:
        command = super()._connect_command()
        if not self._hostile:
            return command
        # The server then strips headers, which no pending limit counts and which nats-py cannot always parse.
        options = json.loads(command.removeprefix(b"CONNECT ")) | {"headers": False, "no_responders": False}
        return f"CONNECT {json.dumps(options)}\r\n".encode()
