"""Runs one command to its end, with bounded output, and leaves nothing of its process group behind."""

import asyncio
import signal
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

from agents_run.worker.reaper import Reaper, signal_group
from felix_broker.core import limits

STDERR_TAIL_BYTES = 32 * limits.KIB
TERMINATE_S = 2
DRAIN_S = 1


@dataclass(slots=True)
class Exit:
    code: int = 0
    """Negative for a signal."""
    stdout: bytearray = field(default_factory=bytearray)
    stderr_tail: bytes = b""
    overflowed: bool = False
    timed_out: bool = False
    notices: list[str] = field(default_factory=list)
    """What its sandbox did to it."""

    def how(self, seconds: float | None) -> str:
        """How it ended, if it had that long."""
        if self.timed_out:
            return f"ran past `limits.seconds` ({seconds})"
        return f"exited with code {self.code}" if self.code >= 0 else f"was killed by signal {-self.code}"

    def take_stdout(self, data: bytes, overflowed: "asyncio.Future[None]") -> None:
        if len(self.stdout) + len(data) <= limits.ARTIFACT_BYTES:
            self.stdout += data
        elif not self.overflowed:
            self.overflowed = True
            overflowed.set_result(None)

    def take_stderr(self, data: bytes) -> None:
        self.stderr_tail = (self.stderr_tail + data)[-STDERR_TAIL_BYTES:]


class _Watcher(asyncio.SubprocessProtocol):
    """Not asyncio's `Process`, whose `wait` hangs for as long as some grandchild keeps a pipe open."""

    def __init__(self) -> None:
        loop = asyncio.get_running_loop()
        self.exit = Exit()
        self.exited = loop.create_future()
        self.overflowed = loop.create_future()
        self.closed = {1: loop.create_future(), 2: loop.create_future()}

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2:
            self.exit.take_stderr(data)
        else:
            self.exit.take_stdout(data, self.overflowed)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd in self.closed:
            self.closed[fd].set_result(None)

    def process_exited(self) -> None:
        self.exited.set_result(None)


async def run_process(
    command: Sequence[str],
    stdin: bytes,
    env: Mapping[str, str],
    reaper: Reaper,
    folder: Path | None = None,
    seconds: float | None = None,
) -> Exit:
    """If this is cancelled or time is up, the group gets SIGTERM and a moment to act on it before SIGKILL."""
    # A session of its own, so that neither the terminal's Ctrl-C nor its job control reaches the command.
    spawning = asyncio.create_task(
        asyncio.get_running_loop().subprocess_exec(
            _Watcher, *command, env=env, cwd=folder, start_new_session=True, preexec_fn=reaper.watch_me
        )
    )
    # Cancelling the spawn itself would kill only the command, and leave what it had started by then.
    cancellation: asyncio.CancelledError | None = None
    while not spawning.done():
        try:
            await asyncio.wait([spawning])
        except asyncio.CancelledError as error:
            cancellation = error
    if failure := spawning.exception():
        reaper.forget_the_dead()
        raise cancellation or failure
    transport, watcher = spawning.result()
    group, feed = transport.get_pid(), cast(asyncio.WriteTransport, transport.get_pipe_transport(0))
    try:
        if cancellation is not None:
            raise cancellation
        # A quick command may have ended by now, and uvloop raises on a write to a closed pipe.
        if not feed.is_closing():
            feed.write(stdin)
            feed.close()
        ends = [watcher.exited, watcher.overflowed]
        ended, _ = await asyncio.wait(ends, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        watcher.exit.timed_out = not ended
        if watcher.exited.done():
            await asyncio.wait(watcher.closed.values(), timeout=DRAIN_S)
    finally:
        try:
            if not watcher.exited.done():
                signal_group(group, signal.SIGTERM)
                await asyncio.wait([watcher.exited], timeout=TERMINATE_S)
        finally:
            signal_group(group, signal.SIGKILL)
            reaper.forget(group)
            if feed.get_write_buffer_size():
                feed.abort()
            await asyncio.wait([watcher.exited], timeout=DRAIN_S)
            transport.close()
    watcher.exit.code = transport.get_returncode() or 0
    return watcher.exit
