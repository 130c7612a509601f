"""A child process that cannot outlive this one, even if this one is killed with SIGKILL."""

import asyncio
import os
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

# The second read returns when our end of the pipe closes, which the kernel does however we die. The child gets 3 s to
# stop by itself, because a nats-server that was killed has to read its whole store before it serves again.
_WATCH = """
trap '' HUP INT TERM
read -r child; read -r _
kill -s TERM 0; kill -s CONT 0
tenths=30
while [ $((tenths -= 1)) -ge 0 ] && kill -0 "$child"; do sleep 0.1; done
kill -s KILL 0
"""
_WATCHDOG = ("/bin/sh", "-c", _WATCH, "felix-watchdog")


class Child:
    """The child joins its watchdog's process group, and the watchdog ends that group.

    So the child is never unguarded, no reused pid can be hit, and a terminal's Ctrl-C reaches neither of them.
    """

    def __init__(self, command: Sequence[str | Path], *, cwd: Path, output: int, inherit: int) -> None:
        # Not asyncio's subprocesses: uvloop cannot put one into a process group.
        self._watchdog = subprocess.Popen(
            _WATCHDOG, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, process_group=0
        )
        try:
            self._process = subprocess.Popen(
                command,
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[inherit],
                process_group=self._watchdog.pid,
            )
        except OSError:
            self._watchdog.communicate()
            raise
        self.pid = self._process.pid
        assert self._watchdog.stdin is not None
        os.write(self._watchdog.stdin.fileno(), b"%d\n" % self.pid)
        self._exit = asyncio.get_running_loop().run_in_executor(None, self._reap)

    @property
    def alive(self) -> bool:
        return not self._exit.done()

    async def wait(self) -> int:
        return await asyncio.shield(self._exit)

    def kill(self) -> None:
        self._process.kill()

    async def stop(self, grace_s: float) -> None:
        self._process.terminate()
        self._process.send_signal(signal.SIGCONT)
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(self.wait(), grace_s)
        finally:
            self._process.kill()
        await self.wait()

    def _reap(self) -> int:
        status = self._process.wait()
        self._watchdog.communicate()
        return status
