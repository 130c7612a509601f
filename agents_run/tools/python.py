"""The set `python`: named interpreters that keep their state from one call to the next, as a notebook does."""

import asyncio
import json
import os
import shutil
import signal
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from pydantic import Field

from agents_run.sandbox.pipes import Tap, write_all
from agents_run.tools.programs import ProgramSet, Running
from agents_run.tools.registry import TaskContext, ToolContext, attempt_of, tool_set
from agents_run.tools.tool import Call, Tool, ToolError, typed_tool
from felix_mcp.arguments import Arguments, Text

INTERPRETERS = 8
_INTERRUPT_S = 2
_KERNEL = Path(__file__).with_name("interpreter.py")
# The workspace goes back on the path once the kernel has its own imports, so that no file there can stand in for one.
_START = "import sys; sys.path[:] = filter(None, sys.path); exec(sys.argv.pop())"

Name = Annotated[str, Field(max_length=64)]


class _Run(Arguments):
    """Run Python code in the workspace, as a notebook's cell: variables and imports last to your next call, and the
    last expression's value is shown. Each `name` (default main) is its own interpreter. restart empties it first."""

    code: Text
    name: Name = "main"
    restart: bool = False
    timeout_s: Annotated[float, Field(gt=0)] | None = None


class _Close(Arguments):
    """End a Python interpreter, and free its memory."""

    name: Name = "main"


@tool_set("python")
class PythonTools(ProgramSet):
    names = ("python", "python_close")

    def tools(self, task: TaskContext) -> list[Tool]:
        notebook = _Notebook(self.context, task)
        return [
            typed_tool("python", _Run, notebook.run, times_itself=True, end_matters=True),
            typed_tool("python_close", _Close, notebook.close, repeatable=True),
        ]


class _Interpreter:
    running: Running

    def __init__(self) -> None:
        self.files = ExitStack()
        self._cell_done = asyncio.Event()

    async def start(self, task: TaskContext) -> None:
        own = attempt_of(task).sandbox.site.workspace / ".venv/bin/python"
        python = str(own) if own.exists() else "python3" if shutil.which("python3") else sys.executable
        source, self._cells = os.pipe()
        signals, done = os.pipe()
        self.files.callback(os.close, self._cells)
        self.files.callback(Tap(signals, lambda _: self._cell_done.set()).close)
        try:
            self.running = await Running.start(task, [python, "-u", "-c", _START, _KERNEL.read_text()], source, done)
        finally:
            os.close(source)
            os.close(done)
        self.files.callback(self.running.close)
        self.running.process.exited.add_done_callback(lambda _: self._cell_done.set())

    @property
    def has_ended(self) -> bool:
        return self.running.process.exited.done() or self.running.why_killed is not None

    async def ran(self, code: str | None, seconds: float) -> bool:
        """Whether the cell, or with None the one that is running, ended in time."""
        try:
            async with asyncio.timeout(seconds):
                if code is not None:
                    self._cell_done.clear()
                    await write_all(self._cells, json.dumps(code).encode() + b"\n")
                await self._cell_done.wait()
        except TimeoutError:
            return False
        return True


class _Notebook:
    def __init__(self, context: ToolContext, task: TaskContext) -> None:
        self._context, self._task = context, task
        self._open: dict[str, _Interpreter] = {}

    async def run(self, asked: _Run, _: Call) -> str:
        await attempt_of(self._task).sandbox.get()
        died = asked.name in self._open and self._open[asked.name].has_ended and not asked.restart
        if asked.restart or died:
            await self._end(asked.name)
        interpreter = self._open.get(asked.name) or await self._start(asked.name)
        most_s, running = self._context.spec.limits.tool_seconds, interpreter.running
        if not await interpreter.ran(asked.code, seconds := min(asked.timeout_s or most_s, most_s)):
            await running.process.signal(signal.SIGINT)
            kept = await interpreter.ran(None, _INTERRUPT_S) and not interpreter.has_ended
            said = running.unread()
            if not kept:
                await self._end(asked.name)
            state = "Its variables are kept" if kept else "It did not stop, so it was killed and its variables are lost"
            raise ToolError("timeout", f"The code was interrupted after {seconds:g} s. {state}.\n{said}")
        said = "[The interpreter had ended, so this is a new one.]\n" * died + running.unread()
        if interpreter.has_ended:
            said += f"[The interpreter has ended, and its variables are lost. {running.state()}]"
            await self._end(asked.name)
        return said.removesuffix("\n") or "[No output.]"

    async def close(self, asked: _Close, _: Call) -> str:
        await self._end(asked.name)
        return f"Closed. Open now: {', '.join(self._open) or 'none'}."

    async def _start(self, name: str) -> _Interpreter:
        if len(self._open) >= INTERPRETERS:
            raise ToolError(
                "rate_limited", f"At most {INTERPRETERS} may be open. Close one of {', '.join(self._open)}."
            )
        interpreter = _Interpreter()
        self._task.cleanup.enter_context(interpreter.files)
        await interpreter.start(self._task)
        self._open[name] = interpreter
        return interpreter

    async def _end(self, name: str) -> None:
        if interpreter := self._open.pop(name, None):
            await interpreter.running.process.stop()
            interpreter.files.close()
