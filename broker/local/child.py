"""A child process that cannot outlive this one, even if this one is killed with SIGKILL."""

import asyncio
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

# The read returns when our end of the pipe closes, which the kernel does however we die.
_WATCHDOG = ("/bin/sh", "-c", "trap '' HUP INT TERM; read -r line; kill -s KILL 0", "felix-watchdog")


class Child:
    """The child joins its watchdog's process group, and the watchdog kills that group.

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
