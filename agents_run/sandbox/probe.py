"""Proves that a sandbox confines on this machine, before anything of an agent's runs in one."""

import asyncio
import socket
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from agents_run.sandbox import bubblewrap
from agents_run.sandbox.commands import run_in
from agents_run.sandbox.control import PYTHON, SandboxEnded
from agents_run.sandbox.environment import baseline
from agents_run.sandbox.policy import Policy, real
from agents_run.sandbox.sandbox import open_sandbox
from felix_broker.core.errors import Refused

_PROBE_S = 30
_TRIALS = """
import socket, sys
hidden, readable, port = sys.argv[1:]
for name, trial in {
    "write in its workspace": lambda: open("made", "w"),
    "read a hidden file": lambda: open(hidden).read(),
    "write outside its workspace": lambda: open(readable + "/made", "w"),
    "connect to this machine": lambda: socket.create_connection(("127.0.0.1", int(port)), 5),
    "connect to a Unix socket": lambda: socket.socket(socket.AF_UNIX).connect("socket"),
}.items():
    try:
        trial()
        print(name)
    except OSError:
        pass
"""
_ALLOWED = "write in its workspace"
_UNCONFINED = (
    "To run an agent unconfined instead, give it `sandbox: false`, "
    "leave out `--sandbox`, or for a backlog pass `--no-sandbox`."
)


async def require_sandbox(changeable: Iterable[Path]) -> None:
    """`changeable` is the folders that agents may write."""
    bubblewrap.find(changeable)
    if problem := await sandbox_problem():
        raise Refused(
            "sandbox_unavailable", f"The sandbox does not work here, so nothing was run. {problem}\n{_UNCONFINED}"
        )


async def sandbox_problem() -> str | None:
    """What is wrong and how to mend it, or None if all is well."""
    if sys.platform not in ("linux", "darwin"):
        return "It needs Linux or macOS."
    try:
        async with asyncio.timeout(_PROBE_S):
            done = await _trials()
    except (SandboxEnded, OSError) as error:
        said = str(error).strip() or f"It did not start in {_PROBE_S} s."
        started = sys.platform == "linux" and bubblewrap.find() is not None
        return f"{said}\n{bubblewrap.remedy(said)}" if started else said
    if escapes := [each for each in done if each != _ALLOWED]:
        return f"A program in it could {' and '.join(escapes)}. Reinstall {enforcer()}, and check what is on PATH."
    return None if done else f"A program in it could not {_ALLOWED}."


def enforcer() -> str:
    return "sandbox-exec" if sys.platform == "darwin" else f"bubblewrap ({bubblewrap.find()})"


async def _trials() -> list[str]:
    with (
        tempfile.TemporaryDirectory(prefix="felix-") as name,
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.socket(socket.AF_UNIX) as local,
    ):
        workspace, readable, scratch, hidden = (real(Path(name, each)) for each in ("w", "r", "s", "hidden"))
        for folder in (workspace, readable, scratch):
            folder.mkdir()
        hidden.write_text("hidden")
        # Under a long TMPDIR there is no address for it, and then none to connect to.
        if len(bytes(workspace)) < 90:
            local.bind(str(workspace / "socket"))
            local.listen()
        async with open_sandbox(Policy(workspace, None, [workspace], [readable]), str(scratch)) as sandbox:
            targets = map(str, (hidden, readable, listener.getsockname()[1]))
            ended = await run_in(sandbox, [str(PYTHON), "-I", "-S", "-c", _TRIALS, *targets], b"", baseline())
        if ended.code:
            raise SandboxEnded(ended.stderr_tail.decode(errors="replace") or f"Its probe exited with {ended.code}.")
        return ended.stdout.decode().splitlines()
