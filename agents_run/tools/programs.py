"""What the sets that run programs share: starting one in the attempt's sandbox, and keeping what it prints."""

import asyncio
import os
import signal
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Self

from pydantic import AfterValidator

from agents_run.sandbox.environment import for_a_shell
from agents_run.sandbox.pipes import Tap
from agents_run.sandbox.printing import QUIET, as_shown
from agents_run.sandbox.sandbox import Process, Sandbox
from agents_run.tools.registry import TaskContext, ToolContext, ToolSet, attempt_of
from agents_run.tools.tool import ToolError
from felix_broker.core import limits
from felix_mcp.arguments import Text

OUTPUT_BYTES = 64 * limits.MIB
"""A program that prints more is killed."""
KEPT_BYTES = 256 * limits.KIB
"""Of what has not been read yet, at each end."""
TOO_MUCH = f"it printed more than {OUTPUT_BYTES // limits.MIB} MiB"


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("it must not hold a NUL character")
    return text


NoNul = Annotated[Text, AfterValidator(_without_nul)]


class ProgramSet(ToolSet):
    """Its agent has a shell: it gets a sandbox for each attempt, and leases all that it may write there."""

    runs_programs = is_a_shell = True

    async def open(self, context: ToolContext) -> None:
        self.context = context


def environment(task: TaskContext) -> dict[str, str]:
    site = attempt_of(task).sandbox.site
    return QUIET | for_a_shell(site.spec.env, site.workspace)


def not_started(program: str, error: OSError) -> ToolError:
    return ToolError("invalid_arguments", f"{program} could not be started: {error.strerror}.")


def ending(process: Process, sandbox: Sandbox) -> str:
    code = process.exited.result()
    with suppress(ValueError):
        if code < 0:
            return " ".join([f"Killed by {signal.Signals(-code).name}.", *sandbox.notices()])
    return " ".join([f"Exit code {code}.", *sandbox.notices()])


class Running:
    """A program with no terminal, whose stdout and stderr are read as one."""

    process: Process

    def __init__(self, sandbox: Sandbox, output: int) -> None:
        self.sandbox = sandbox
        self.why_killed: str | None = None
        self._head, self._tail = bytearray(), bytearray()
        self._total = self._dropped = 0
        self._flooded = asyncio.Event()
        self.tap = Tap(output, self._add)
        self._guard: asyncio.Task[None] | None = None

    @classmethod
    async def start(cls, task: TaskContext, command: Sequence[str], stdin: int | None = None, *more: int) -> Self:
        """With no `stdin`, a read gives the end of the file at once. `more` become its descriptors from 3 up."""
        sandbox = await attempt_of(task).sandbox.get()
        output, sink = os.pipe()
        running = cls(sandbox, output)
        try:
            with open(os.devnull, "rb") as nothing:  # noqa: PTH123
                source = nothing.fileno() if stdin is None else stdin
                running.process = await sandbox.spawn(command, environment(task), source, sink, sink, *more)
        except BaseException as error:
            running.close()
            if isinstance(error, OSError):
                raise not_started(command[0], error) from None
            raise
        finally:
            os.close(sink)
        running._guard = asyncio.create_task(running._stop_a_flood())
        return running

    def close(self) -> None:
        self.tap.close()
        if self._guard is not None:
            self._guard.cancel()

    async def kill(self, why: str, patience_s: float = 0) -> None:
        if not self.process.exited.done():
            self.why_killed = why
        await self.process.stop(patience_s)

    def state(self) -> str:
        if self.why_killed:
            return f"Killed: {self.why_killed}."
        return ending(self.process, self.sandbox) if self.process.exited.done() else "Still running."

    def unread(self) -> str:
        """What it has printed since this was last asked, as a terminal would show it. It ends in a line end."""
        self.tap.drain()
        head, tail = bytes(self._head), bytes(self._tail)
        if self._dropped:
            # Cut between words, since half of a secret could not be masked.
            whole_head, whole_tail = (head.rsplit(None, 1) or [b""])[0], (tail.split(None, 1) or [b""])[-1]
            dropped = self._dropped + len(head) + len(tail) - len(whole_head) - len(whole_tail)
            head, tail = whole_head + f"\n[{dropped:,} bytes were not kept.]\n".encode(), whole_tail
        self._head, self._tail, self._dropped = bytearray(), bytearray(), 0
        text = as_shown(head + tail)
        return text and text.removesuffix("\n") + "\n"

    def _add(self, data: bytes) -> None:
        room = KEPT_BYTES - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        self._dropped += max(len(self._tail) - KEPT_BYTES, 0)
        del self._tail[:-KEPT_BYTES]
        self._total += len(data)
        if self._total > OUTPUT_BYTES:
            self.why_killed = TOO_MUCH
            self._flooded.set()
            self.tap.close()

    async def _stop_a_flood(self) -> None:
        await self._flooded.wait()
        await self.process.stop()
