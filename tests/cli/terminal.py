"""Runs agents-tool on a real terminal."""

import contextlib
import os
import pty
import subprocess

from tests.support.stack import AGENTS_TOOL


def on_terminal(stack, *args, typed=""):
    """The exit code, and all that the terminal received."""
    ours, theirs = pty.openpty()
    env = stack.env | {"TERM": "xterm-256color", "COLUMNS": "200", "NO_COLOR": ""}
    with subprocess.Popen([*AGENTS_TOOL, *args], env=env, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        os.write(ours, typed.encode())
        shown = b""
        with contextlib.suppress(OSError):  # how Linux says that the other end has closed
            while chunk := os.read(ours, 65536):
                shown += chunk
    os.close(ours)
    return process.returncode, shown.decode()
