"""The gateway's hold on the proxy's process, which the first call starts, and the next again if it has died."""

import asyncio
import logging
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from agents_run.spend.proxy.problems import Problem
from felix_broker.core.inert import inert

CALL, STOP = b"c", b"s"
"""What is said on the socket that is its stdin. With a call comes a socket for that call."""

_STOP_S = 15
_LOGGED_BYTES = 8_192

log = logging.getLogger("felix_gateway.proxy")


class ProxyProcess:
    def __init__(self, nats_url: str, prices_file: Path) -> None:
        # Without -P, a file in the broker's folder could stand in for a library.
        self._command = [sys.executable, "-P", "-m", "felix_gateway.proxy.child", nats_url, str(prices_file)]
        self._running: tuple[subprocess.Popen[bytes], socket.socket, asyncio.Task[None]] | None = None
        self._one_at_a_time = asyncio.Lock()
        self._is_stopping = False

    async def connect(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        ours, theirs = socket.socketpair()
        with theirs:
            try:
                await self._say(CALL, theirs.fileno())
            except BaseException:
                ours.close()
                raise
        return await asyncio.open_unix_connection(sock=ours)

    async def stop(self) -> None:
        """Ends the calls that are under way, and waits until they are logged. The broker must still be there."""
        self._is_stopping = True
        if self._running:
            process, control, watching = self._running
            with suppress(OSError):
                control.send(STOP)
            await asyncio.wait([watching], timeout=_STOP_S)
            process.kill()
            await watching

    async def _say(self, word: bytes, descriptor: int) -> None:
        async with self._one_at_a_time:
            while not self._is_stopping:
                try:
                    self._running = self._running or self._start()
                    socket.send_fds(self._running[1], [word], [descriptor])
                    return
                except BlockingIOError:
                    await asyncio.sleep(0.01)
                except OSError as error:
                    raise Problem(503, f"The proxy's process cannot be reached: {error}.", retry=True) from None
        raise Problem(503, "The broker is stopping. Try again once it is back.", retry=True)

    def _start(self) -> tuple[subprocess.Popen[bytes], socket.socket, asyncio.Task[None]]:
        control, theirs = socket.socketpair()
        control.setblocking(False)
        # Unlike the loop's own way, this does not copy the broker's memory map, for which commits would wait.
        with theirs:
            end = theirs.fileno()
            process = subprocess.Popen(self._command, stdin=end, stdout=end, stderr=end, process_group=0)
        return process, control, asyncio.create_task(self._watch(process, control))

    async def _watch(self, process: subprocess.Popen[bytes], control: socket.socket) -> None:
        with control, suppress(ConnectionError):
            while said := await asyncio.get_running_loop().sock_recv(control, _LOGGED_BYTES):
                log.warning("%s", "\n  ".join(map(inert, said.decode(errors="replace").rstrip().splitlines())))
        self._running = None
        if code := await asyncio.to_thread(process.wait):
            log.warning("The proxy's process ended with %s. The next call starts another.", code)
