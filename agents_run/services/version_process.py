"""A runner's hold on the process in which one version's Python runs, apart from other versions' Python."""

import asyncio
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from agents_run.serving import pipes
from agents_run.serving.pipes import Message

_BEGUN_AT_ONCE = 8
"""Turns that it has been sent and has yet to start on. A process that falls behind leaves the rest to other runners."""
_EXIT_S = 15


class VersionProcess:
    def __init__(self, version: Message, on_change: Callable[[], None]) -> None:
        self.version = version
        self.turns = 0
        self.is_ready = False
        self.runs_programs = False
        self.problem: str | None = None
        self.changed_at = time.monotonic()
        self._unbegun = 0
        self._on_change = on_change
        self._process: asyncio.subprocess.Process | None = None

    def room(self, most: int) -> int:
        return max(min(most - self.turns, _BEGUN_AT_ONCE - self._unbegun), 0) if self.is_ready else 0

    async def run(self, setup: Message, main: str = "agents_run.services.version_main") -> None:
        """Returns once the process has ended, and `problem` then says why. Cancelling it hands the turns back."""
        env = {name: value for name, value in os.environ.items() if name != "FELIX_TOKEN"}
        # Its sandboxes hide the file that this names, and it works in another folder.
        if token_file := env.get("FELIX_TOKEN_FILE", "").strip():
            env["FELIX_TOKEN_FILE"] = str(Path(token_file).expanduser().absolute())
        # In a session of its own, so that Ctrl-C reaches only the runner, which drains.
        process = self._process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", main),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            env=env,
            start_new_session=True,
        )
        assert process.stdin is not None and process.stdout is not None
        try:
            self.send(setup)
            async for message in pipes.messages(process.stdout):
                self._hear(message)
        finally:
            self.is_ready, self.turns = False, 0
            process.stdin.close()
            try:
                async with asyncio.timeout(_EXIT_S):
                    await process.wait()
            except TimeoutError:
                process.kill()
        self.fail(self.problem or f"Its process ended with {await process.wait()}.")

    def fail(self, problem: str) -> None:
        self.problem, self.changed_at = problem, time.monotonic()
        self._on_change()

    def give(self, ticket: Message) -> None:
        """If the process has just died, the turn lapses and goes to another."""
        if self.is_ready:
            self.turns, self._unbegun = self.turns + 1, self._unbegun + 1
            self.send({"turn": ticket})

    def send(self, message: Message) -> None:
        if self._process and self._process.stdin and not self._process.stdin.is_closing():
            with suppress(ConnectionError, RuntimeError):
                self._process.stdin.write(pipes.pack(message))

    def _hear(self, message: Message) -> None:
        self.is_ready |= "ready" in message
        self.runs_programs |= message.get("runs_programs", False)
        self.problem = message.get("problem")
        self._unbegun -= "begun" in message
        self.turns -= "ended" in message
        self.changed_at = time.monotonic()
        self._on_change()
