"""The set `terminal`: interactive programs on a PTY in the attempt's sandbox. The model reads the screen as text."""

import asyncio
import os
import re
import signal
import termios
import time
from contextlib import suppress
from typing import Annotated

from pydantic import AfterValidator, Field

from agents_run.sandbox.environment import shell
from agents_run.sandbox.pipes import Tap, write_all
from agents_run.sandbox.sandbox import Process, Sandbox
from agents_run.tools.programs import OUTPUT_BYTES, TOO_MUCH, NoNul, ProgramSet, ending, environment, not_started
from agents_run.tools.registry import TaskContext, ToolContext, attempt_of, tool_set
from agents_run.tools.tool import Call, Tool, ToolError, typed_tool
from felix_broker.core import limits
from felix_mcp.arguments import Arguments, AsList, Seconds, Text

TERMINALS = 8
_UNREAD_BYTES = 64 * limits.KIB
"""The emulator is slow, and of a flood only the end would still be on the screen."""
_LOOK_EVERY_S = 0.03
_QUIET_S = 0.4
_TYPING_S = 5
_KEYS = {
    "enter": "\r",
    "tab": "\t",
    "escape": "\x1b",
    "esc": "\x1b",
    "backspace": "\x7f",
    "space": " ",
    "up": "\x1b[A",
    "down": "\x1b[B",
    "right": "\x1b[C",
    "left": "\x1b[D",
    "home": "\x1b[H",
    "end": "\x1b[F",
    "delete": "\x1b[3~",
    "pageup": "\x1b[5~",
    "pagedown": "\x1b[6~",
}


def _key(name: str) -> str:
    if control := re.fullmatch(r"(?:ctrl[-+]|c-|\^)([a-z\[\\\]])", name.lower()):
        return chr(ord(control[1].upper()) - ord("@"))
    if name.lower() not in _KEYS:
        raise ValueError(f"a key is Ctrl- and a letter, or one of {', '.join(_KEYS)}")
    return _KEYS[name.lower()]


Rows = Annotated[int, Field(ge=2, le=200)]
Columns = Annotated[int, Field(ge=10, le=400)]


class _About(Arguments):
    terminal: int


class _Waiting(Arguments):
    wait_for: Text = ""
    wait_s: Seconds = 5


class _Open(_Waiting):
    """Start an interactive program (default: a shell) in a terminal, and get its id and screen. The screen is read once
    it is still or, with wait_for, once it shows that text, and at the latest after wait_s (default 5)."""

    command: NoNul = ""
    rows: Rows = 30
    columns: Columns = 100


class _Write(_About, _Waiting):
    """Type text into a terminal, then press keys, and get its screen. A newline in text presses Enter. Keys are such as
    Enter, Tab, Escape, Up and Ctrl-C. wait_for and wait_s are as for terminal_open."""

    text: Text = ""
    keys: Annotated[list[Annotated[str, AfterValidator(_key)]], AsList] = Field(default_factory=list)


class _Read(_About, _Waiting):
    """Get a terminal's screen, and the lines that have scrolled off it since you last did. With wait_for, wait up to
    wait_s (default 5) for that text."""


class _Resize(_About):
    """Change a terminal's size, and get its screen."""

    rows: Rows
    columns: Columns


class _List(Arguments):
    """List your terminals."""


class _Close(_About):
    """Close a terminal, and end what runs in it."""


@tool_set("terminal")
class TerminalTools(ProgramSet):
    names = tuple(f"terminal_{name}" for name in ("open", "write", "read", "resize", "list", "close"))

    def tools(self, task: TaskContext) -> list[Tool]:
        terminals, shows = _Terminals(self.context, task), {"times_itself": True, "end_matters": True}
        return [
            typed_tool("terminal_open", _Open, terminals.open, **shows),
            typed_tool("terminal_write", _Write, terminals.write, **shows),
            typed_tool("terminal_read", _Read, terminals.read, repeatable=True, **shows),
            typed_tool("terminal_resize", _Resize, terminals.resize, repeatable=True, **shows),
            typed_tool("terminal_list", _List, terminals.list, repeatable=True),
            typed_tool("terminal_close", _Close, terminals.close, repeatable=True),
        ]


class _Terminal:
    def __init__(self, asked: _Open, sandbox: Sandbox, process: Process, master: int) -> None:
        from agents_run.tools.screen import Screen

        self.command, self.process, self.screen = asked.command or shell(), process, Screen(asked.rows, asked.columns)
        self._sandbox, self._unread, self._total = sandbox, bytearray(), 0
        # A descriptor of its own for writing, since the tap closes its one when the program's side does.
        self.keyboard = os.fdopen(os.dup(master), "wb", buffering=0)
        self._tap = Tap(master, self._add)

    def hang_up(self) -> None:
        self._tap.close()
        self.keyboard.close()

    def state(self) -> str:
        if self._total > OUTPUT_BYTES:
            return f"Hung up: {TOO_MUCH}."
        if self.process.exited.done():
            return ending(self.process, self._sandbox)
        return f"Running. The cursor is at row {self.screen.cursor.y + 1}, column {self.screen.cursor.x + 1}."

    async def type(self, data: bytes) -> None:
        if data and not self.keyboard.closed:
            # On a copy, since a flood may hang the terminal up meanwhile.
            with os.fdopen(os.dup(self.keyboard.fileno()), "wb", buffering=0) as keyboard:
                async with asyncio.timeout(_TYPING_S):
                    await write_all(keyboard.fileno(), data)

    async def settle(self, wait_for: str, wait_s: float, *, expecting: bool) -> bool:
        """Whether `wait_for` showed. If output is `expecting`, a screen that has not changed yet is not still."""
        deadline, changed = time.monotonic() + wait_s, None if expecting else time.monotonic() - _QUIET_S
        while True:
            ended = self.process.exited.done()
            self._tap.drain()
            if self._unread:
                data, self._unread = bytes(self._unread), bytearray()
                with suppress(TimeoutError):
                    await self.type(await asyncio.to_thread(self.screen.feed, data))
                changed = time.monotonic()
            if wait_for and changed is not None and wait_for in self.screen.text() + " ":
                return True
            still = not wait_for and changed is not None and time.monotonic() - changed >= _QUIET_S
            if still or ended or time.monotonic() >= deadline:
                return not wait_for or wait_for in self.screen.text() + " "
            await asyncio.sleep(_LOOK_EVERY_S)

    def _add(self, data: bytes) -> None:
        self._unread += data
        del self._unread[:-_UNREAD_BYTES]
        self._total += len(data)
        if self._total > OUTPUT_BYTES:
            self.hang_up()


class _Terminals:
    def __init__(self, context: ToolContext, task: TaskContext) -> None:
        self._context, self._task = context, task
        self._open: dict[int, _Terminal] = {}
        earlier = (each.get("meta", {}).get("terminal", 0) for each in task.calls if each["tool"] == "terminal_open")
        self._last = max(earlier, default=0)

    async def open(self, asked: _Open, call: Call) -> str:
        if len(self._open) >= TERMINALS:
            raise ToolError("rate_limited", f"At most {TERMINALS} terminals may be open. Close one first.")
        sandbox = await attempt_of(self._task).sandbox.get()
        command = [shell(), *(("-c", asked.command) if asked.command else ())]
        try:
            env = environment(self._task) | {"TERM": "linux"}
            process, master = await sandbox.spawn_in_terminal(command, env, asked.rows, asked.columns)
        except OSError as error:
            raise not_started(command[0], error) from None
        self._last = call.meta["terminal"] = self._last + 1
        terminal = self._open[self._last] = _Terminal(asked, sandbox, process, master)
        self._task.cleanup.callback(terminal.hang_up)
        return await self._shown(self._last, asked, expecting=True)

    async def write(self, asked: _Write, _: Call) -> str:
        terminal = self._terminal(asked.terminal)
        await attempt_of(self._task).sandbox.get()
        if terminal.process.exited.done():
            raise ToolError(
                "invalid_arguments", f"Its program has ended. {terminal.state()} Close it, and open another."
            )
        typed = asked.text.replace("\r\n", "\n").replace("\n", "\r") + "".join(asked.keys)
        try:
            await terminal.type(typed.encode())
        except TimeoutError:
            raise ToolError("timeout", "The program is not reading, so only part of the text was typed.") from None
        return await self._shown(asked.terminal, asked, expecting=bool(typed))

    async def read(self, asked: _Read, _: Call) -> str:
        return await self._shown(asked.terminal, asked, expecting=False)

    async def resize(self, asked: _Resize, _: Call) -> str:
        terminal = self._terminal(asked.terminal)
        await terminal.settle("", 0, expecting=False)
        terminal.screen.resize(asked.rows, asked.columns)
        with suppress(termios.error, ValueError):  # it has been hung up
            termios.tcsetwinsize(terminal.keyboard.fileno(), (asked.rows, asked.columns))
        return await self._shown(asked.terminal, _Waiting(wait_s=_QUIET_S), expecting=True)

    async def list(self, _: _List, __: Call) -> str:
        lines = [f"{number}: {each.command[:100]} ({each.state()})" for number, each in self._open.items()]
        return "\n".join(lines) or "[No terminal is open.]"

    async def close(self, asked: _Close, _: Call) -> str:
        terminal = self._terminal(asked.terminal)
        del self._open[asked.terminal]
        # A shell passes a hang-up on to its jobs, which are in groups of their own.
        await terminal.process.signal(signal.SIGHUP)
        terminal.hang_up()
        await asyncio.wait([terminal.process.exited], timeout=1)
        await terminal.process.stop()
        return f"Closed terminal {asked.terminal}."

    async def _shown(self, number: int, asked: _Waiting, *, expecting: bool) -> str:
        terminal, wait_s = self._terminal(number), min(asked.wait_s, self._context.spec.limits.tool_seconds)
        found = await terminal.settle(asked.wait_for, wait_s, expecting=expecting)
        text = terminal.screen.text()
        terminal.screen.forget_scrolled()
        return (
            f"{text}\n[Terminal {number}. {'' if found else 'What you waited for has not shown. '}{terminal.state()}]"
        )

    def _terminal(self, number: int) -> _Terminal:
        if number not in self._open:
            raise ToolError("invalid_arguments", f"terminal: {number} is not open. Open one with terminal_open.")
        return self._open[number]
