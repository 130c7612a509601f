"""A temporary folder, and the processes of one trial in it. None of them outlives the trial."""

import os
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import click

from benchmarks.peers.workload import LIMIT_S
from felix_broker.local.ports import LOOPBACK

_CHECKOUT = Path(__file__).parents[2]
_LOOK_EVERY_S = 0.1
_GRACE_S = 10
_SHOWN_CHARACTERS = 3_000


class Bench:
    def __init__(self, folder: Path, stops: ExitStack) -> None:
        self.folder = folder
        with socket.create_server((LOOPBACK, 0)) as free:
            self.port: int = free.getsockname()[1]
        self.environment = {**os.environ, "PYTHONPATH": str(_CHECKOUT), "PYTHONUNBUFFERED": "1"}
        self._stops = stops
        self._serving: dict[str, subprocess.Popen[bytes]] = {}

    def serve(self, name: str, *command: object, ready: str, stop: int = signal.SIGTERM, **options: Any) -> None:
        """Starts a process and waits until it prints `ready`."""
        self._serving[name] = self._start(name, command, stop, options)
        self._wait(name, lambda: ready in self._output(name))

    def run(self, name: str, *command: object, **options: Any) -> str:
        """Runs a process to its end and returns what it printed."""
        process = self._start(name, command, signal.SIGTERM, options)
        self._wait(name, lambda: process.poll() is not None)
        if process.returncode:
            raise self._failure(name, "failed")
        return self._output(name)

    def _start(self, name: str, command: tuple[object, ...], stop: int, options: Any) -> subprocess.Popen[bytes]:
        with (self.folder / f"{name}.log").open("wb") as log:
            process = subprocess.Popen(
                list(map(str, command)),
                cwd=self.folder,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **options,
            )
        self._stops.callback(_stop, process, stop)
        return process

    def _wait(self, name: str, done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + LIMIT_S
        while not done():
            for other, process in self._serving.items():
                if process.poll() is not None:
                    raise self._failure(other, "stopped early")
            if time.monotonic() > deadline:
                raise self._failure(name, f"took over {LIMIT_S} s")
            time.sleep(_LOOK_EVERY_S)

    def _output(self, name: str) -> str:
        return (self.folder / f"{name}.log").read_text(errors="replace")

    def _failure(self, name: str, what: str) -> click.ClickException:
        return click.ClickException(f"{name} {what}. It printed:\n{self._output(name)[-_SHOWN_CHARACTERS:]}")


@contextmanager
def fresh_bench() -> Iterator[Bench]:
    with tempfile.TemporaryDirectory(prefix="felix-peers-") as folder, ExitStack() as stops:
        yield Bench(Path(folder), stops)


def _stop(process: subprocess.Popen[bytes], stop: int) -> None:
    if process.poll() is None:
        os.killpg(process.pid, stop)
        with suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE_S)
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
