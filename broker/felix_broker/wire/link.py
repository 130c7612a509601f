"""A connection to NATS that comes back by itself and that no sender's bytes can wedge.

Each outage gets a fresh nats-py client rather than its own reconnect, which would send what was published meanwhile,
long after the publisher gave up. Handlers run inside the read loop, with no task or queue for each subscription.
"""

import asyncio
import contextlib
import itertools
import logging
import random
import re
import ssl
import time
from collections.abc import Callable, Iterator
from urllib.parse import urlsplit

import nats.errors
from nats.aio.client import Client
from nats.js import JetStreamContext
from nats.protocol import parser

from felix_broker.core.errors import Refused, Unavailable
from felix_broker.wire.nats_client import FIRST_SUBSCRIPTION_ID, Handler, NatsClient
from felix_broker.wire.tokens import expiry_refusal
from felix_broker.wire.trust import HOW_TO_TRUST, client_context

OUTAGES = (nats.errors.Error, OSError, Unavailable)
"""What a request raises when the server cannot be reached or cannot serve it. Time-outs are among them."""

_RETRY_S = (0.05, 0.1, 0.2, 0.4)
_OPEN_STEPS = 10
_CONNECT_S = 1
_CLOSE_S = 0.5
_START_THE_BROKER = (
    "If the broker is on this machine, start it with `agents-tool up`. If it is up, `agents-tool doctor` says why."
)
_BACKLOG_S = 0.05
_BACKLOG_BYTES = 32_768
_TURNS_PER_LARGEST_MESSAGE = 8
_JETSTREAM_TIMEOUT_S = 10
# On a cluster, silence means an election, and a request sent during one is never answered.
_CLUSTER_TIMEOUT_S = 2
_CLUSTER_REPLICAS = 3

log = logging.getLogger(__name__)


@contextlib.contextmanager
def _cancellable() -> Iterator[None]:
    """nats-py swallows a cancellation that meets a flush. Its task would then run on, and never end."""
    task = asyncio.current_task()
    assert task is not None
    before = task.cancelling()
    try:
        yield
    finally:
        if task.cancelling() > before:
            raise asyncio.CancelledError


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
        self._client: NatsClient | None = None
        self._jetstream: JetStreamContext | None = None
        self._closed = asyncio.Event()
        self._keeper: asyncio.Task[None] | None = None
        self._listeners: dict[int, tuple[str, Handler]] = {}
        self._ids = itertools.count(FIRST_SUBSCRIPTION_ID)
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
            self._jetstream = self.client.jetstream(timeout=self.timeout_s)
        return self._jetstream

    @property
    def timeout_s(self) -> float:
        """For a request to JetStream."""
        return _CLUSTER_TIMEOUT_S if self.replicas > 1 else _JETSTREAM_TIMEOUT_S

    async def open(self, timeout_s: float, advice: str = _START_THE_BROKER) -> None:
        connecting = asyncio.create_task(self._connect())
        try:
            # In steps, so that a stall of this process, such as a slow import, is not taken for the server's silence.
            for _ in range(_OPEN_STEPS):
                if not connecting.done():
                    await asyncio.wait([connecting], timeout=timeout_s / _OPEN_STEPS)
        finally:
            if connecting.cancel():
                await asyncio.wait([connecting])
        if connecting.cancelled():
            raise Unavailable(self._tls_problem or f"Nothing answers at {self.url}. {advice}")
        connecting.result()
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
        if self._client is not None:
            self._client.write()

    def _queue(self, frame: bytes) -> None:
        if self._client is not None:
            self._client.queue(frame)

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
            client = NatsClient(self._listeners, self._hostile)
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
        for key, (subject, _) in self._listeners.items():
            client.queue(b"SUB %b %d\r\n" % (subject.encode(), key))
        self.flush()
        self._follow()

    async def _log_in(self, client: NatsClient) -> asyncio.Event:
        async def note_error(error: Exception) -> None:
            log.debug("NATS at %s: %r", self.url, error)

        await client.connect(
            self._urls[0],
            tls=client_context(self._token) if self._urls[0].startswith("tls:") else None,
            # Through a tunnel, as from a sandbox, `tls://127.0.0.1:PORT#NAME` gives the name on the certificate.
            tls_hostname=urlsplit(self._urls[0]).fragment or None,
            allow_reconnect=False,
            max_reconnect_attempts=1,
            reconnect_time_wait=0,
            connect_timeout=_CONNECT_S,
            ping_interval=self._ping_s,
            max_outstanding_pings=2,
            user_jwt_cb=self._token.encode,
            signature_cb=lambda nonce: b"",
            error_cb=note_error,
        )
        closed = asyncio.Event()
        client.when_deaf(closed.set)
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
        raise Refused(
            "denied",
            f"The server at {url} does not accept this token: it expired or was revoked, or another home made it.",
        )
    if "invalid" in text and ("url" in text or "host" in text):
        raise Refused("invalid", f"{url!r} is not a NATS address such as nats://127.0.0.1:4620.")


async def _discard(client: Client) -> None:
    with _cancellable(), contextlib.suppress(*OUTAGES, AssertionError, RuntimeError):
        async with asyncio.timeout(_CLOSE_S):
            await client.close()
