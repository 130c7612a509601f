"""The runner's end of the line to a sandbox's first process, `inside.py`."""

import asyncio
import functools
import marshal
import os
import socket
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from agents_run.sandbox import inside

PYTHON = Path(os.path.realpath(sys.executable))
_START = "import marshal, sys; exec(marshal.loads(sys.stdin.buffer.read())); main(int(sys.argv[1]))"
_LEAVE_S = 5
_STDERR_BYTES = 2_000


class SandboxEnded(Exception):
    """The sandbox is gone, with all that ran in it. The message says why."""


class Answer(NamedTuple):
    value: int
    descriptor: int | None
    exited: "asyncio.Future[int]"
    """If `value` is a new process's id: its exit code, negative for a signal."""


class Control:
    def __init__(self, wrapper: Sequence[str], passed: Sequence[int], hear: Callable[[int, int], None]) -> None:
        """Starts the supervisor under `wrapper`. `hear` gets the reports of limits."""
        self._loop, self._hear = asyncio.get_running_loop(), hear
        self._line, theirs = socket.socketpair()
        self._waiting = deque[tuple[str, asyncio.Future[Answer]]]()
        self._running: dict[int, asyncio.Future[int]] = {}
        self._sending = asyncio.Lock()
        self._gone = asyncio.Event()
        self._closing = False
        self.why_ended: str | None = None
        code = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            code.write(_compiled())
            code.seek(0)
            self._process = subprocess.Popen(
                [*wrapper, PYTHON, "-I", "-S", "-X", "utf8", "-c", _START, str(theirs.fileno())],
                stdin=code,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                pass_fds=[theirs.fileno(), *passed],
                env={name: os.environ[name] for name in ["LD_LIBRARY_PATH"] if name in os.environ},
                cwd="/",
                # So that neither the terminal's Ctrl-C reaches the sandbox, nor the sandbox the terminal.
                start_new_session=True,
            )
        except OSError:
            self._line.close()
            raise
        finally:
            theirs.close()
            code.close()
        self._line.setblocking(False)
        self._loop.add_reader(self._line, self._read)

    async def ask(self, name: str, *descriptors: int, **arguments: Any) -> Answer:
        """Calls a method of the supervisor. Raises its `OSError`, or `SandboxEnded`."""
        body, answer = marshal.dumps((name, arguments)), asyncio.Future[Answer]()
        async with self._sending:
            if self.why_ended is not None:
                raise SandboxEnded(self.why_ended)
            self._waiting.append((name, answer))
            try:
                # A hang-up is reported by the reader, which can say why.
                with suppress(ConnectionError):
                    socket.send_fds(self._line, [inside.LENGTH.pack(len(body))], descriptors)
                    await self._loop.sock_sendall(self._line, body)
            except BaseException:
                answer.cancel()
                self._hang_up()  # half a request would garble the next
                raise
        return await answer

    async def close(self) -> None:
        """Returns once every process in the sandbox is dead."""
        if self._closing:
            return
        self._closing = True
        self._hang_up()
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(_LEAVE_S):
                    await self._gone.wait()
                    await asyncio.to_thread(self._process.wait)
        finally:
            self._process.kill()
            self._process.wait()
            self._end()
            self._line.close()
            assert self._process.stderr is not None
            self._process.stderr.close()

    def _hang_up(self) -> None:
        self.why_ended = self.why_ended or "The sandbox was closed."
        with suppress(OSError):
            self._line.shutdown(socket.SHUT_WR)

    def _read(self) -> None:
        try:
            data, descriptors, _, _ = socket.recv_fds(self._line, inside.REPORT.size, 1)
        except BlockingIOError:
            return
        except OSError:
            data, descriptors = b"", []
        for each in descriptors:
            os.set_inheritable(each, False)
        if len(data) != inside.REPORT.size:
            self._end()
            return
        kind, first, second = inside.REPORT.unpack(data)
        if kind == inside.ANSWER:
            self._answer(first, Answer(second, next(iter(descriptors), None), asyncio.Future()))
        elif kind == inside.EXITED:
            _settle(self._running.pop(first), second)
        else:
            self._hear(kind, first)

    def _answer(self, number: int, given: Answer) -> None:
        name, answer = self._waiting.popleft()
        if name.startswith("spawn") and not number:
            self._running[given.value] = given.exited
        if answer.cancelled():
            if given.descriptor is not None:
                os.close(given.descriptor)
        elif number:
            answer.set_exception(OSError(number, os.strerror(number)))
        else:
            answer.set_result(given)

    def _end(self) -> None:
        if self._gone.is_set():
            return
        self._gone.set()
        self._loop.remove_reader(self._line)
        self.why_ended = self.why_ended or self._last_words() or "The sandbox was killed."
        for exited in self._running.values():
            _settle(exited, -9)
        for _, answer in self._waiting:
            if not answer.done():
                answer.set_exception(SandboxEnded(self.why_ended))

    def _last_words(self) -> str:
        assert self._process.stderr is not None
        os.set_blocking(stderr := self._process.stderr.fileno(), False)
        with suppress(BlockingIOError):
            return os.read(stderr, _STDERR_BYTES).decode(errors="replace").strip()
        return ""


@functools.cache
def _compiled() -> bytes:
    """Compiling it at each start would take as long as starting Python does."""
    return marshal.dumps(compile(Path(inside.__file__).read_bytes(), inside.__file__, "exec"))


def _settle(exited: "asyncio.Future[int]", code: int) -> None:
    if not exited.done():
        exited.set_result(code)
