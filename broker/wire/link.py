"""The one adapter around nats-py: a connection that comes back by itself and that no sender's bytes can wedge.

Each outage gets a fresh nats-py client rather than its own reconnect, which would send what was published meanwhile,
long after the publisher gave up. Handlers run inside the read loop, with no task or queue for each subscription.
"""

import asyncio
import contextlib
import itertools
import json
import logging
import random
import re
import ssl
import time
from collections.abc import Callable, Iterator
from typing import Any

import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js import JetStreamContext
from nats.protocol import parser

from broker.core.errors import Refused, Unavailable
from broker.wire.tokens import expiry_refusal
from broker.wire.trust import HOW_TO_TRUST, client_context

Handler = Callable[[bytes, bytes, bytes, bytes | None], None]
"""Takes a message's subject, reply subject, data and headers. None of them can be trusted to be UTF-8."""

OUTAGES = (nats.errors.Error, OSError, Unavailable)
"""What a request raises when the server cannot be reached or cannot serve it. Time-outs are among them."""

_RETRY_S = (0.05, 0.1, 0.2, 0.4)
_CONNECT_S = 1
_CLOSE_S = 0.5
_BACKLOG_S = 0.05
_BACKLOG_BYTES = 32_768
_TURNS_PER_LARGEST_MESSAGE = 8
_JETSTREAM_TIMEOUT_S = 10
# On a cluster, silence means an election, and a request sent during one is never answered.
_CLUSTER_TIMEOUT_S = 2
_CLUSTER_REPLICAS = 3
_FIRST_SUBSCRIPTION_ID = 1 << 40  # clear of the ids that nats-py hands out

log = logging.getLogger(__name__)
# nats-py starts TLS on an open stream, and asyncio then prints this harmless warning whenever that stream closes.
logging.getLogger("asyncio").addFilter(lambda record: "eof_received() has no effect" not in str(record.msg))


@contextlib.contextmanager
def _cancellable() -> Iterator[None]:
    """nats-py swallows a cancellation that meets an answer or a flush. Its task would then run on, and never end."""
    task = asyncio.current_task()
    assert task is not None
    before = task.cancelling()
    try:
        yield
    finally:
        if task.cancelling() > before:
            raise asyncio.CancelledError


class _Client(Client):
    def __init__(self, listeners: dict[int, tuple[str, Handler]], hostile: bool) -> None:
        super().__init__()
        self._listeners = listeners
        self._hostile = hostile
        self.received_bytes = 0

    async def _process_msg(self, sid: int, subject: bytes, reply: bytes, data: bytes, headers: bytes) -> None:
        self.received_bytes += len(subject) + len(data)
        try:
            if listener := self._listeners.get(sid):
                listener[1](subject, reply, data, headers)
            elif sid < _FIRST_SUBSCRIPTION_ID:
                await super()._process_msg(sid, subject, reply, data, headers)
        except Exception:
            # Anything that escapes here ends the read loop while the client still reports itself connected.
            log.exception("A message on %r could not be handled", subject)

    async def request(self, *arguments: Any, **options: Any) -> Msg:
        with _cancellable():
            return await super().request(*arguments, **options)

    def _connect_command(self) -> bytes:
        command = super()._connect_command()
        if not self._hostile:
            return command
        # The server then strips headers, which no pending limit counts and which nats-py cannot always parse.
        options = json.loads(command.removeprefix(b"CONNECT ")) | {"headers": False, "no_responders": False}
        return f"CONNECT {json.dumps(options)}\r\n".encode()

    @property
    def is_clustered(self) -> bool:
        return bool(self._server_info.get("cluster"))

    def write(self, frames: list[bytes]) -> None:
        assert self._transport is not None
        self._transport.write(b"".join([*self._pending, *frames]))
        self._pending, self._pending_data_size = [], 0


class Link:
    """A NATS connection. While it is down, what is sent is dropped: every sender has its own way to recover."""

    def __init__(self, url: str, token: str, *, hostile: bool = False, ping_s: int = 1) -> None:
        """A `hostile` link receives what agents send."""
        self.url = url
        self.refusal: Refused | None = None
        """Set, for good, once the server no longer accepts the token."""
        self.on_change: list[Callable[[], None]] = []
        self.replicas = 1
        """How many copies a stream should have on this link's servers."""
        self._urls = [each.strip() for each in url.split(",")]
        random.shuffle(self._urls)
        self._token = token
        self._tls_problem: str | None = None
        self._leader: Link | None = None
        self._hostile = hostile
        self._ping_s = ping_s
        self._client: _Client | None = None
        self._jetstream: JetStreamContext | None = None
        self._closed = asyncio.Event()
        self._keeper: asyncio.Task[None] | None = None
        self._listeners: dict[int, tuple[str, Handler]] = {}
        self._ids = itertools.count(_FIRST_SUBSCRIPTION_ID)
        self._frames: list[bytes] = []
        if hostile:
            # The stock pattern splits on any white space, and a sender may put \v, \f or \r in its reply subject.
            parser.MSG_RE = re.compile(rb"\AMSG +([^ \n]+) +([^ \n]+) +(([^ \n]+) +)?(\d+)\r\n")

    @property
    def connected(self) -> bool:
        return self._client is not None and self._client.is_connected

    @property
    def client(self) -> Client:
        if self._client is None:
            raise Unavailable(f"There is no connection to NATS at {self.url}.")
        return self._client

    @property
    def jetstream(self) -> JetStreamContext:
        if self._jetstream is None:
            self._jetstream = self.client.jetstream(
                timeout=_CLUSTER_TIMEOUT_S if self.replicas > 1 else _JETSTREAM_TIMEOUT_S
            )
        return self._jetstream

    async def open(self, timeout_s: float) -> None:
        try:
            async with asyncio.timeout(timeout_s):
                await self._connect()
        except TimeoutError:
            message = (
                f"Nothing answers at {self.url}. If the broker is on this machine, start it with `agents-tool up`."
            )
            raise Unavailable(self._tls_problem or message) from None
        self._keeper = asyncio.create_task(self._keep_connected())

    async def close(self) -> None:
        self.flush()
        if self._keeper is not None:
            self._keeper.cancel()
        client, self._client, self._jetstream = self._client, None, None
        if client is not None:
            await _discard(client)

    async def read_backlog(self) -> None:
        """Yields for as long as bytes keep coming, within reason. The loop reads only a little at each turn."""
        client, ends = self._client, time.perf_counter() + _BACKLOG_S
        while client is not None and time.perf_counter() < ends:
            before = client.received_bytes
            for _ in range(_TURNS_PER_LARGEST_MESSAGE):
                await asyncio.sleep(0)
            if client.received_bytes - before < _BACKLOG_BYTES:
                return

    def hop(self) -> None:
        """Tries another server, if there is one. This one may be alive, and yet cut off from its cluster."""
        if len(self._urls) > 1 and self.connected:
            self._closed.set()

    def stay_beside(self, leader: "Link") -> None:
        """Uses whichever server `leader` uses, so that this link is never cut off while that one works."""
        self._leader = leader
        leader.on_change.append(self._follow)

    def _follow(self) -> None:
        if self._leader is not None and self._leader.connected and self._leader._urls[0] != self._urls[0]:
            self._closed.set()

    def listen(self, subject: str, handler: Handler) -> int:
        subscription = next(self._ids)
        self._listeners[subscription] = (subject, handler)
        self._queue(b"SUB %b %d\r\n" % (subject.encode(), subscription))
        return subscription

    def unlisten(self, subscription: int) -> None:
        if self._listeners.pop(subscription, None):
            self._queue(b"UNSUB %d\r\n" % subscription)

    def send(self, subject: str, data: bytes = b"", reply: str = "", header: str | None = None) -> None:
        """Publishes at the end of this turn of the loop. `header` is one `Name: value` line."""
        route = f"{subject} {reply}".strip().encode()
        if header is None:
            self._queue(b"PUB %b %d\r\n%b\r\n" % (route, len(data), data))
        else:
            head = f"NATS/1.0\r\n{header}\r\n\r\n".encode()
            self._queue(b"HPUB %b %d %d\r\n%b%b\r\n" % (route, len(head), len(head) + len(data), head, data))

    def flush(self) -> None:
        """Hands what was sent to the operating system now."""
        frames, self._frames = self._frames, []
        if frames and self._client is not None and self._client.is_connected:
            # uvloop raises RuntimeError on a socket that has just closed. The read loop reports that outage.
            with contextlib.suppress(OSError, RuntimeError):
                self._client.write(frames)

    def _queue(self, frame: bytes) -> None:
        if not self._frames:
            asyncio.get_running_loop().call_soon(self.flush)
        self._frames.append(frame)

    async def _keep_connected(self) -> None:
        while True:
            await self._closed.wait()
            client, self._client, self._jetstream = self._client, None, None
            self._announce()
            if client is not None:
                await _discard(client)
            try:
                await self._connect()
            except Refused as refusal:
                self.refusal = refusal
                return
            finally:
                self._announce()

    def _announce(self) -> None:
        for callback in list(self.on_change):
            callback()

    async def _connect(self) -> None:
        for pause_s in itertools.chain(_RETRY_S, itertools.repeat(_RETRY_S[-1])):
            client = _Client(self._listeners, self._hostile)
            self._urls = self._leader._urls[:1] if self._leader else [*self._urls[1:], self._urls[0]]
            try:
                with _cancellable():
                    self._closed = await self._log_in(client)
                break
            except BaseException as error:
                await _discard(client)
                if not isinstance(error, OUTAGES):
                    raise
                _raise_if_final(error, self.url)
                self._tls_problem = _tls_problem(error, self._urls[0]) or self._tls_problem
            await asyncio.sleep(pause_s)
        self._client, self.replicas = client, _CLUSTER_REPLICAS if client.is_clustered else 1
        self._frames = [b"SUB %b %d\r\n" % (subject.encode(), key) for key, (subject, _) in self._listeners.items()]
        self.flush()
        self._follow()

    async def _log_in(self, client: _Client) -> asyncio.Event:
        closed = asyncio.Event()

        async def note_closed() -> None:
            closed.set()

        async def note_error(error: Exception) -> None:
            log.debug("NATS at %s: %r", self.url, error)

        # Pongs come through the read loop, so unanswered pings also reveal a loop that has died.
        await client.connect(
            self._urls[0],
            tls=client_context(self._token) if self._urls[0].startswith("tls:") else None,
            allow_reconnect=False,
            max_reconnect_attempts=1,
            reconnect_time_wait=0,
            connect_timeout=_CONNECT_S,
            ping_interval=self._ping_s,
            max_outstanding_pings=2,
            user_jwt_cb=self._token.encode,
            signature_cb=lambda nonce: b"",
            closed_cb=note_closed,
            error_cb=note_error,
        )
        return closed


def _tls_problem(error: BaseException, url: str) -> str | None:
    if isinstance(error, nats.errors.SecureConnWantedError):
        return f"The server at {url} does not speak TLS."
    if isinstance(error, ssl.SSLCertVerificationError):
        advice = HOW_TO_TRUST if url.startswith("tls:") else "Start its address with tls://."
        return f"The certificate of {url} is not trusted ({error.verify_message}). {advice}"
    return None


def _raise_if_final(error: BaseException, url: str) -> None:
    text = str(error).lower()
    if "expired" in text:
        raise expiry_refusal()
    if "authorization violation" in text:
        raise Refused("denied", f"The server at {url} does not accept this token: it expired, or another home made it.")
    if "invalid" in text and ("url" in text or "host" in text):
        raise Refused("invalid", f"{url!r} is not a NATS address such as nats://127.0.0.1:4620.")


async def _discard(client: Client) -> None:
    with _cancellable(), contextlib.suppress(*OUTAGES, AssertionError, RuntimeError):
        async with asyncio.timeout(_CLOSE_S):
            await client.close()
