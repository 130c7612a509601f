"""Wires nats-server, the broker and the gateway into the one process that `agents-tool serve` is."""

import asyncio
import gc
import logging
import os
import signal
import socket
from collections.abc import Callable
from contextlib import AsyncExitStack, aclosing, suppress
from dataclasses import dataclass
from functools import partial

import uvloop

from agents_run.worker.open_files import raise_limit
from agents_tool import embeddings
from felix_broker.core.errors import Refused
from felix_broker.local import ports
from felix_broker.local.addresses import Addresses
from felix_broker.local.binary import Binary
from felix_broker.local.disk import DiskWatch
from felix_broker.local.home import Home, Running
from felix_broker.local.install import ensure_server
from felix_broker.local.ports import PortChoice
from felix_broker.local.serve_lock import ServeLock
from felix_broker.local.settings import Settings
from felix_broker.local.supervisor import NatsServer
from felix_broker.service.broker import Broker
from felix_broker.store.firings import Firings
from felix_gateway.app import open_gateway
from felix_gateway.backend import Backend
from felix_gateway.oidc.settings import OidcSettings
from felix_gateway.rates import TenantRates

log = logging.getLogger(__name__)

_GC_THRESHOLDS = (20_000, 10, 50)


@dataclass
class _SharedServers:
    """Stands where the supervised server would, for servers that somebody else runs."""

    url: str
    port: None = None
    pid: None = None
    alive: bool = True
    on_restart: Callable[[], None] | None = None


class Stack:
    """Creating one takes the home for the rest of this process's life."""

    def __init__(self, home: Home, *, http_port: int | None, nats_port: int | None, addresses: Addresses) -> None:
        self._home = home
        self._addresses = addresses.settled(home)
        if nats_port and self._addresses.nats_url:
            raise Refused(
                "invalid", f"--nats-port is for a home's own server. This one uses {self._addresses.nats_url}."
            )
        self._embedder = embeddings.embedder()
        self._rates, self._oidc = TenantRates(Settings().tenant_rate), OidcSettings.read()
        self._lock = ServeLock(home)
        saved = home.saved_ports()
        self._http_choice = PortChoice("--port", http_port, saved.get("http"), ports.DEFAULT_HTTP_PORT)
        self._nats_choice = PortChoice("--nats-port", nats_port, saved.get("nats"), ports.DEFAULT_NATS_PORT)

    def serve(self, on_ready: Callable[[Running], None]) -> None:
        """Returns after SIGINT, SIGTERM or SIGHUP, once everything has stopped."""
        binary = None if self._addresses.nats_url else ensure_server()
        if binary and binary.caveat:
            self._addresses.require_patched(binary.version)
            log.warning("%s", binary.caveat)
        raise_limit()
        # A run's state is millions of objects in no cycle. At the default, walking them would take most of the time.
        gc.freeze()
        gc.set_threshold(*_GC_THRESHOLDS)
        uvloop.run(self._serve(binary, on_ready))

    async def _serve(self, binary: Binary | None, on_ready: Callable[[Running], None]) -> None:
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

    async def _start(self, parts: AsyncExitStack, binary: Binary | None) -> Running:
        keys, addresses = self._home.keys(), self._addresses
        await addresses.check_servers()
        listener = parts.enter_context(self._listen())
        http_port = listener.getsockname()[1]
        http_url = addresses.public_url or addresses.listen_url(http_port)
        broker_on = partial(Broker, keys, index_folder=self._home.index, embedder=self._embedder)
        nats: NatsServer | _SharedServers
        if binary is None:
            nats = _SharedServers(str(addresses.nats_url))
            broker = broker_on(nats.url, http_url, shared=True, agents_url=addresses.agents_url)
        else:
            nats = await self._start_nats(parts, binary)
            disk = DiskWatch(self._home.store, nats)
            await parts.enter_async_context(disk.kept())
            broker = broker_on(nats.url, http_url, has_room=disk.has_room)
        await parts.enter_async_context(broker)
        gateway = open_gateway(
            Backend(keys, nats.url, broker.revocations, self._rates, self._oidc),
            listener,
            http_url=http_url,
            tls=(addresses.tls_cert, addresses.tls_key),
            prices_file=self._home.prices_file,
            healthy=lambda: nats.alive and broker.healthy,
            firings=await parts.enter_async_context(aclosing(Firings(nats.url, keys.broker_token()))),
            origins=Settings().allowed_origins.replace(",", " ").split(),
        )
        await parts.enter_async_context(gateway)
        self._keep_ports(http_port, nats)
        if addresses.nats_url:
            self._home.save_shared(vars(addresses) | {"http_url": http_url})

        def running() -> Running:
            listen_url = addresses.listen_url(http_port) if addresses.public_url else None
            return Running(http_url, addresses.agents_url or nats.url, nats.pid, os.getpid(), listen_url)

        nats.on_restart = lambda: self._publish(running())
        with self._home.explaining_errors():
            self._lock.publish(running())
        log.info("Serving %s and %s with %s.", http_url, nats.url, binary or "other brokers")
        return running()

    def _listen(self) -> socket.socket:
        candidates = (port for port in self._http_choice.candidates() if self._may_take_for_http(port))
        while True:
            with suppress(ports.PortTakenError):
                return ports.listen(next(candidates), self._addresses.listen_host)

    def _may_take_for_http(self, port: int) -> bool:
        return port == self._http_choice.asked or port != self._nats_choice.preferred

    async def _start_nats(self, parts: AsyncExitStack, binary: Binary) -> NatsServer:
        candidates = self._nats_choice.candidates()
        while True:
            with suppress(ports.PortTakenError):
                return await parts.enter_async_context(NatsServer(self._home, next(candidates), binary))

    def _keep_ports(self, http_port: int, nats: NatsServer | _SharedServers) -> None:
        moved = self._nats_choice.explain(nats.port) if nats.port else None
        for notice in filter(None, (self._http_choice.explain(http_port), moved)):
            log.warning("%s", notice)
        if nats.port and self._nats_choice.saved not in (None, nats.port):
            log.warning(
                "Tokens made before now name port %s: set FELIX_URL=%s to use them.", self._nats_choice.saved, nats.url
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
