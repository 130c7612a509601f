"""How a hook finds the felix-mcp of its own window, when many windows share one token file.

Each felix-mcp listens on a socket that is named after the token file and after its host, the process that started it.
A hook belongs to the nearest of its own ancestors that is such a host. Windows that merely share a terminal or an
editor further up are never confused, since those are no felix-mcp's host.
"""

import hashlib
import json
import os
import socket
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

Message = dict[str, Any]

_PATIENCE_S = 3
# A hook waits this much longer than it lets felix-mcp wait, so that it hears the cause of a delay.
_SLACK_S = 1
_LAUNCHERS = frozenset({"sh", "ash", "bash", "dash", "ksh", "zsh", "fish", "uv", "uvx", "pipx", "poetry", "pdm"})


class Unchecked(Exception):
    """A hook could not find out what it needs. The text says why, for the user."""


class Line(NamedTuple):
    """The way to one felix-mcp."""

    path: Path
    host: int
    server: int

    def ask(self, request: Message, patience_s: float = _PATIENCE_S) -> Message:
        try:
            with socket.socket(socket.AF_UNIX) as connection:
                connection.settimeout(patience_s + _SLACK_S)
                connection.connect(str(self.path))
                connection.sendall(json.dumps(request | {"patience_s": patience_s}).encode() + b"\n")
                with connection.makefile("rb") as answers:
                    answer: Message = json.loads(answers.readline())
        except (OSError, ValueError) as error:
            raise Unchecked(f"felix-mcp (process {self.server}) did not answer: {error}.") from None
        if "error" in answer:
            raise Unchecked(answer["error"])
        return answer

    def is_dead(self) -> bool:
        """Whether the socket was left by a process that was killed."""
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            try:
                probe.connect(str(self.path))
            except OSError as error:
                return isinstance(error, ConnectionRefusedError | FileNotFoundError)
        return False


def lines(token_file: str) -> list[Line]:
    """Every felix-mcp that has listened for this token file, dead or alive."""
    return _listed(f"{_digest(token_file)}-*")


def own_lines(token_file: str) -> list[Line]:
    """The live servers of this process's window. That is one, unless its host runs several agents in one process."""
    everyone = lines(token_file)
    for ancestor in _ancestors():
        if own := [line for line in everyone if line.host == ancestor.pid and not line.is_dead()]:
            return own
    return []


def new_line(token_file: str) -> Path:
    """Where this process should listen."""
    _folder().mkdir(mode=0o700, exist_ok=True)
    for line in _listed("*-*"):
        if not psutil.pid_exists(line.server) and line.is_dead():
            line.path.unlink(missing_ok=True)
    host = next((each.pid for each in _ancestors() if not _is_launcher(each)), os.getppid())
    return _folder() / f"{_digest(token_file)}-{host}-{os.getpid()}"


def _folder() -> Path:
    # Not TMPDIR or XDG_RUNTIME_DIR, which some hosts keep from their servers. A socket's path must also be short.
    folder = Path(f"/tmp/felix-agents-{os.getuid()}")
    with suppress(FileNotFoundError):
        found = folder.lstat()
        if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
            raise Unchecked(f"{folder} is not a folder that only you can open. Remove it, and reconnect felix-mcp.")
    return folder


def _listed(pattern: str) -> list[Line]:
    found = []
    for path in _folder().glob(pattern):
        with suppress(ValueError):
            _, host, server = path.name.split("-")
            found.append(Line(path, int(host), int(server)))
    return found


def _digest(token_file: str) -> str:
    return hashlib.sha256(os.fsencode(Path(token_file).expanduser().resolve())).hexdigest()[:16]


def _ancestors() -> Iterator[psutil.Process]:
    """Nearest first, as far as they can be seen."""
    with suppress(psutil.Error, OSError):
        pid = os.getppid()
        while pid > 0:
            process = psutil.Process(pid)
            yield process
            pid = process.ppid()


def _is_launcher(process: psutil.Process) -> bool:
    try:
        return any(Path(word).name in _LAUNCHERS for word in process.cmdline()[:1])
    except psutil.Error:
        return False
