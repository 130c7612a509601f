"""Keeps one nats-server running for a home."""

import asyncio
import logging
import os
import resource
import secrets
import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Self

from felix_broker.core.errors import Refused, Unavailable
from felix_broker.local import ports
from felix_broker.local.binary import Binary
from felix_broker.local.child import Child
from felix_broker.local.config import OLD_LOGS, server_config
from felix_broker.local.files import open_private, read_if_locked, try_lock, write_private
from felix_broker.local.home import Home
from felix_broker.local.install import ensure_server

log = logging.getLogger(__name__)

START_S = 120  # a big store is checked before the port opens
_STOP_S = 10
_PREDECESSOR_S = 15
_STEADY_S = 5
_PROBE_S = 1
_SILENT_PROBES = 10
_BACKOFF_S = (0, 0, 0.1, 0.5, 1, 2, 5)
_POLL_S = 0.02
_OPEN_FILES = (1_048_576, 65_536, 10_240)  # macOS refuses the larger ones whatever its hard limit says


class NatsServer:
    """Inside the block a server answers on `port`, and a dead or frozen one is started again.

    Entering raises `PortTakenError` if something else has the port. `on_restart` is called once `pid` has changed.
    """

    _child: Child

    def __init__(self, home: Home, port: int, binary: Binary | None = None) -> None:
        self.port = port
        self.url = f"nats://{ports.LOOPBACK}:{port}"
        self.on_restart: Callable[[], None] = lambda: None
        self._home = home
        self._binary = binary
        self._name = f"felix-{secrets.token_hex(4)}"

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def alive(self) -> bool:
        return self._child.alive

    async def __aenter__(self) -> Self:
        binary = self._binary or await asyncio.to_thread(ensure_server)
        self._home.prepare()
        _raise_open_files_limit()
        await self._start(binary)
        self._keeper = asyncio.create_task(self._keep_running(binary))
        return self

    async def __aexit__(self, *_: object) -> None:
        self._keeper.cancel()
        try:
            await asyncio.wait([self._keeper])
        finally:
            await self._child.stop(_STOP_S)

    async def _keep_running(self, binary: Binary) -> None:
        failures = 0
        while True:
            started = time.monotonic()
            status = await self._watch()
            log.warning("nats-server (pid %d) ended with status %d, and is being started again.", self.pid, status)
            if time.monotonic() - started > _STEADY_S:
                failures = 0
            while not self.alive:
                await asyncio.sleep(_BACKOFF_S[min(failures, len(_BACKOFF_S) - 1)])
                failures += 1
                try:
                    await self._start(binary)
                    self.on_restart()
                except ports.PortTakenError:
                    log.error("nats-server cannot start again until whatever took port %d lets go.", self.port)
                except (Refused, Unavailable, OSError) as error:
                    log.error("%s", error)

    async def _watch(self) -> int:
        """Returns the server's exit status. Probes are counted, not seconds, since we too may have been suspended."""
        silent = 0
        while True:
            with suppress(TimeoutError):
                return await asyncio.wait_for(self._child.wait(), _POLL_S if silent else _PROBE_S)
            try:
                await self._greeting()
                silent = 0
            except TimeoutError:
                silent += 1
            except (OSError, ValueError):
                silent = 0  # it is exiting, or we are out of files
            if silent == _SILENT_PROBES:
                log.error("nats-server (pid %d) is frozen, and is being killed.", self.pid)
                self._child.kill()

    async def _start(self, binary: Binary) -> None:
        with self._home.explaining_errors():
            lock = open_private(self._home.nats_lock)
            try:
                await self._lock_store(lock)
                ports.listen(self.port).close()
                log_start = self._spawn(binary, lock)
            finally:
                # The server keeps its copy, so the store stays locked exactly as long as it lives.
                os.close(lock)
        try:
            await self._until_ready(log_start)
        except BaseException:
            await self._child.stop(_STOP_S)
            raise

    async def _lock_store(self, lock: int) -> None:
        """Two servers on one store would corrupt it, and a killed serve's server takes a moment to go."""
        deadline = time.monotonic() + _PREDECESSOR_S
        while not try_lock(lock):
            if time.monotonic() > deadline:
                raise Unavailable(
                    f"An earlier nats-server (pid {server_pid(self._home)}) still holds {self._home.store}. "
                    "Stop it with `agents-tool down`."
                )
            await asyncio.sleep(_POLL_S)
        os.ftruncate(lock, 0)

    def _spawn(self, binary: Binary, lock: int) -> int:
        """Returns where in the log this server's lines begin."""
        home = self._home
        write_private(home.nats_config, server_config(home, binary, self.port, self._name))
        # Old servers rotate their log but never delete what they rotated.
        for rotated in sorted(home.logs.glob(f"{home.nats_log.name}.*"))[:-OLD_LOGS]:
            rotated.unlink()
        output = open_private(home.nats_log, os.O_WRONLY | os.O_APPEND)
        try:
            log_start = os.fstat(output).st_size
            self._child = Child([binary.path, "-c", home.nats_config], cwd=home.path, output=output, inherit=lock)
        finally:
            os.close(output)
        with suppress(OSError):  # only `down` reads it, and only if the watchdog was killed too
            os.write(lock, str(self.pid).encode())
        return log_start

    async def _until_ready(self, log_start: int) -> None:
        deadline = time.monotonic() + START_S
        while not await self._greets():
            if not self.alive:
                reason = self._last_words(log_start)
                if "address already in use" in reason:
                    raise ports.PortTakenError(self.port)
                raise Unavailable(f"nats-server stopped while starting ({reason}). See {self._home.nats_log}.")
            if time.monotonic() > deadline:
                raise Unavailable(f"nats-server did not start within {START_S} s. See {self._home.nats_log}.")
            await asyncio.sleep(_POLL_S)

    async def _greets(self) -> bool:
        """The greeting must carry our server's name, since another home may have won a race for the port."""
        try:
            return self._name.encode() in await self._greeting()
        except (OSError, ValueError):
            return False

    async def _greeting(self) -> bytes:
        async with asyncio.timeout(_PROBE_S):
            reader, writer = await asyncio.open_connection(ports.LOOPBACK, self.port)
            with closing(writer):
                return await reader.readline()

    def _last_words(self, log_start: int) -> str:
        with suppress(OSError), self._home.nats_log.open("rb") as file:
            file.seek(log_start)
            if lines := file.read().decode(errors="replace").strip().splitlines():
                return next((line.partition("[FTL] ")[2] for line in lines if "[FTL] " in line), lines[-1])
        return "it logged nothing"


def server_pid(home: Home) -> int | None:
    """The nats-server that holds the home's store now, whether or not anything supervises it."""
    with home.explaining_errors():
        text = read_if_locked(home.nats_lock)
    return int(text) if text and text.isdigit() else None


def _raise_open_files_limit() -> None:
    """Every run and every client costs the server a file. It inherits our limit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in _OPEN_FILES:
        limit = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        if soft == resource.RLIM_INFINITY or limit <= soft:
            return
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
            return
