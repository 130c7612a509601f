"""Wires nats-server, the broker and the gateway into the one process that `agents-tool serve` is."""

import asyncio
import logging
import os
import signal
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress

import uvicorn
import uvloop
from starlette.types import ASGIApp

from agents_run.proxy.mount import open_proxy
from broker.core import limits
from broker.local import ports
from broker.local.binary import Binary
from broker.local.home import Home, Running
from broker.local.install import ensure_server
from broker.local.ports import PortWish
from broker.local.serve_lock import ServeLock
from broker.local.supervisor import NatsServer
from broker.service.broker import Broker
from felix_mcp.held_seats import HeldSeats
from felix_mcp.http import open_mcp
from viewer.gateway import open_gateway
from viewer.issuing import RuntimeIssuer

log = logging.getLogger(__name__)

_HTTP_DRAIN_S = 2


class Stack:
    """Creating one takes the home for the rest of this process's life."""

    def __init__(self, home: Home, *, http_port: int | None, nats_port: int | None) -> None:
        self._home = home
        self._lock = ServeLock(home)
        saved = home.saved_ports()
        self._http_wish = PortWish("--port", http_port, saved.get("http"), ports.DEFAULT_HTTP_PORT)
        self._nats_wish = PortWish("--nats-port", nats_port, saved.get("nats"), ports.DEFAULT_NATS_PORT)

    def serve(self, on_ready: Callable[[Running], None]) -> None:
        """Returns after SIGINT, SIGTERM or SIGHUP, once everything has stopped."""
        binary = ensure_server()
        if binary.caveat:
            log.warning("%s", binary.caveat)
        uvloop.run(self._serve(binary, on_ready))

    async def _serve(self, binary: Binary, on_ready: Callable[[Running], None]) -> None:
        stop = _stop_on_signals()
        # Parts stop in reverse: the gateway, then the broker, and nats-server only after the broker's last write.
        async with AsyncExitStack() as parts:
            starting = asyncio.create_task(self._start(parts, binary))
            stopping = asyncio.create_task(stop.wait())
            await asyncio.wait([starting, stopping], return_when=asyncio.FIRST_COMPLETED)
            starting.cancel()
            with suppress(asyncio.CancelledError):
                on_ready(await starting)
            await stopping
            log.info("Stopping.")
            self._publish(None)

    async def _start(self, parts: AsyncExitStack, binary: Binary) -> Running:
        keys = self._home.keys()
        listener = parts.enter_context(self._listen())
        http_port = listener.getsockname()[1]
        http_url = f"http://{ports.LOOPBACK}:{http_port}"
        nats = await self._start_nats(parts, binary)
        broker = await parts.enter_async_context(Broker(keys, nats.url, http_url))
        seats = HeldSeats(lambda token: keys.verify(token).kind, nats.url)
        mcp = await parts.enter_async_context(open_mcp(seats))
        proxy = await parts.enter_async_context(open_proxy(RuntimeIssuer(keys, nats.url), self._home.prices_file))
        gateway = open_gateway(keys, nats.url, http_url, lambda: nats.alive and broker.healthy, [mcp, proxy])
        await parts.enter_async_context(_http_server(await parts.enter_async_context(gateway), listener))
        # Before the HTTP server stops, so that waiting tool calls are answered and not cut off.
        parts.push_async_callback(seats.close)
        self._keep_ports(http_port, nats)

        def running() -> Running:
            return Running(http_url, nats.url, nats.pid, os.getpid())

        nats.on_restart = lambda: self._publish(running())
        with self._home.explaining_errors():
            self._lock.publish(running())
        log.info("Serving %s and %s with %s.", http_url, nats.url, binary)
        return running()

    def _listen(self) -> socket.socket:
        candidates = (port for port in self._http_wish.candidates() if self._may_take_for_http(port))
        while True:
            with suppress(ports.PortTakenError):
                return ports.listen(next(candidates))

    def _may_take_for_http(self, port: int) -> bool:
        return port == self._http_wish.asked or port != self._nats_wish.preferred

    async def _start_nats(self, parts: AsyncExitStack, binary: Binary) -> NatsServer:
        candidates = self._nats_wish.candidates()
        while True:
            with suppress(ports.PortTakenError):
                return await parts.enter_async_context(NatsServer(self._home, next(candidates), binary))

    def _keep_ports(self, http_port: int, nats: NatsServer) -> None:
        for notice in filter(None, (self._http_wish.explain(http_port), self._nats_wish.explain(nats.port))):
            log.warning("%s", notice)
        if self._nats_wish.saved not in (None, nats.port):
            log.warning(
                "Tokens made before now name port %s: set FELIX_URL=%s to use them.", self._nats_wish.saved, nats.url
            )
        self._home.save_ports(nats=nats.port, http=http_port)

    def _publish(self, running: Running | None) -> None:
        try:
            self._lock.publish(running)
        except OSError as error:
            # A full disk must not keep the stack from restarting its server or from stopping.
            log.error("%s could not be updated: %s.", self._home.status_file, error.strerror)


def _stop_on_signals() -> asyncio.Event:
    stop = asyncio.Event()
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # ignored under nohup
        numbers.append(signal.SIGHUP)
    for number in numbers:
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop


class _HttpServer(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The stack handles signals, because its parts must stop in order."""
        yield


@asynccontextmanager
async def _http_server(app: ASGIApp, listener: socket.socket) -> AsyncIterator[None]:
    """`listener` already queues connections, so there is no need to wait for uvicorn to start."""
    config = uvicorn.Config(
        app,
        log_config=None,
        log_level="warning",
        access_log=False,
        timeout_graceful_shutdown=_HTTP_DRAIN_S,
        ws_max_size=limits.MESSAGE_BYTES,
        # Compressing each frame for each viewer would take the writer's share of the processor.
        ws_per_message_deflate=False,
    )
    server = _HttpServer(config)
    serving = asyncio.create_task(server.serve([listener]))
    try:
        yield
    finally:
        server.should_exit = True
        await serving
