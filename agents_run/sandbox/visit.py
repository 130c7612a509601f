"""A person's own terminal, joined to a program in a sandbox."""

import asyncio
import os
import signal
import termios
import tty
from collections.abc import Mapping, Sequence
from contextlib import ExitStack

from agents_run.sandbox.pipes import Tap
from agents_run.sandbox.sandbox import Sandbox

_TYPED_BYTES = 4096


async def attend(sandbox: Sandbox, command: Sequence[str], env: Mapping[str, str]) -> int:
    """Returns its exit code. It gets a terminal of its own, since one that held the person's could type in it."""
    if not (os.isatty(0) and os.isatty(1)):
        return await (await sandbox.spawn(command, env, 0, 1, 2)).exited
    loop = asyncio.get_running_loop()
    process, master = await sandbox.spawn_in_terminal(command, env, *termios.tcgetwinsize(1))

    def show(data: bytes) -> None:
        while data:
            data = data[os.write(1, data) :]

    def pass_on_keys() -> None:
        if typed := os.read(0, _TYPED_BYTES):
            unsent.extend(typed)
            loop.add_writer(keyboard, send)
        else:
            loop.remove_reader(0)

    def send() -> None:
        try:
            del unsent[: os.write(keyboard, unsent)]
        except BlockingIOError:
            return
        except OSError:
            unsent.clear()
        if not unsent:
            loop.remove_writer(keyboard)

    with ExitStack() as stack:
        keyboard, unsent, tap = os.dup(master), bytearray(), Tap(master, show)
        stack.callback(tap.close)
        stack.callback(os.close, keyboard)
        stack.callback(loop.remove_writer, keyboard)
        stack.callback(termios.tcsetattr, 0, termios.TCSADRAIN, termios.tcgetattr(0))
        tty.setraw(0, termios.TCSANOW)
        loop.add_reader(0, pass_on_keys)
        stack.callback(loop.remove_reader, 0)
        loop.add_signal_handler(signal.SIGWINCH, lambda: termios.tcsetwinsize(keyboard, termios.tcgetwinsize(1)))
        stack.callback(loop.remove_signal_handler, signal.SIGWINCH)
        code = await process.exited
        tap.drain()
    return code
