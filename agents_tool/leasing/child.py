"""A command that has this process's stdin, stdout and terminal, and can be signalled with all that it started."""

import asyncio
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from agents_run.worker.reaper import Reaper, signal_group

_TERMINATE_S = 2
_POLL_S = 0.02


class Child:
    def __init__(self, command: Sequence[str], env: Mapping[str, str], reaper: Reaper) -> None:
        # At a terminal it stays in our process group, or it could not read the keyboard and would miss Ctrl-Z.
        self._own_group = _foreground_group() is None
        # Descriptors stay open for `<(...)` and make's job server. Python's own are never inherited.
        self._process = subprocess.Popen(
            command,
            env=env,
            close_fds=False,
            process_group=0 if self._own_group else None,
            preexec_fn=reaper.watch_me if self._own_group else None,
        )
        self._reaper = reaper
        self.ended = asyncio.ensure_future(asyncio.to_thread(self._wait))
        """Its exit code, as a shell would give it."""

    def pass_on(self, number: signal.Signals) -> None:
        # The terminal has sent it these itself, and many programs take a second one to mean "skip the cleanup".
        if number not in (signal.SIGINT, signal.SIGQUIT) or _foreground_group() != os.getpgrp():
            self._signal(self._family(), number)

    async def stop(self) -> None:
        """SIGTERM, and soon SIGKILL for whatever is left."""
        family = self._family()
        self._signal(family, signal.SIGTERM)
        with suppress(TimeoutError):
            async with asyncio.timeout(_TERMINATE_S):
                while any(map(_is_alive, family)):
                    await asyncio.sleep(_POLL_S)
        self._signal(family + self._family(), signal.SIGKILL)
        await self.ended

    def _wait(self) -> int:
        code = self._process.wait()
        self._reaper.forget(self._process.pid)
        return code if code >= 0 else 128 - code

    def _family(self) -> list[psutil.Process]:
        if self._process.returncode is None:
            with suppress(psutil.Error):
                process = psutil.Process(self._process.pid)
                return [process, *process.children(recursive=True)]
        return []

    def _signal(self, family: list[psutil.Process], number: signal.Signals) -> None:
        if self._own_group:
            signal_group(self._process.pid, number)
        for process in family:
            with suppress(psutil.Error, OSError):
                if not self._own_group or os.getpgid(process.pid) != self._process.pid:
                    process.send_signal(number)


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _foreground_group() -> int | None:
    """None without a controlling terminal."""
    try:
        with Path(os.ctermid()).open("rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno())
    except OSError:
        return None
