"""The checks behind `agents-tool doctor`. They change nothing."""

import asyncio
import os
import shlex
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from agents_run.sandbox.probe import enforcer, sandbox_problem
from agents_tool.plugins import loaded_plugins
from felix_broker.core.errors import Refused
from felix_broker.core.inert import inert
from felix_broker.core.limits import MIB
from felix_broker.local import install
from felix_broker.local.background import health
from felix_broker.local.home import Home
from felix_broker.wire.tokens import find_token, read_token

Status = Literal["ok", "warning", "problem"]
_Verdict = tuple[Status, str]

_TOO_LITTLE_BYTES = 100 * MIB
_LITTLE_BYTES = 1024 * MIB


@dataclass(frozen=True)
class Finding:
    check: str
    status: Status
    message: str
    """What was found and, unless all is well, how to mend it."""


def examine(home: Home) -> list[Finding]:
    checks: dict[str, Callable[[], _Verdict]] = {
        "home": lambda: _home(home),
        "server": lambda: _server(home),
        "stack": lambda: _stack(home),
        "disk": lambda: _disk(home),
        "sandbox": _sandbox,
    }
    if os.environ.get("FELIX_TOKEN", "").strip() or os.environ.get("FELIX_TOKEN_FILE"):
        checks["token"] = lambda: _token(home)
    findings = []
    for name, check in checks.items():
        try:
            with home.explaining_errors():
                findings.append(Finding(name, *check()))
        except Refused as refusal:
            findings.append(Finding(name, "problem", refusal.message))
    return findings + _plugins()


def _plugins() -> list[Finding]:
    """Nothing, unless one is installed."""
    try:
        plugins = asyncio.run(loaded_plugins())
    except Refused as refusal:
        return [Finding("plugins", "problem", refusal.message)]
    failed = [f"{each.name}, of {each.package}, does not load: {each.problem}" for each in plugins if each.problem]
    if plugins and not failed:
        return [Finding("plugins", "ok", "All that are installed load. `agents-tool plugin list` shows what they add.")]
    return [Finding("plugins", "problem", inert(each)) for each in failed]


def _home(home: Home) -> _Verdict:
    if not home.path.exists():
        return "ok", f"{home.path} will be created by `agents-tool up`."
    if not home.path.is_dir() or not os.access(home.path, os.R_OK | os.W_OK | os.X_OK):
        return "problem", f"{home.path} is not a folder that you can write. Set FELIX_HOME to one."
    for path, mode in ((home.path, "700"), (home.keys_file, "600")):
        if path.exists() and path.stat().st_mode & 0o077:
            return "problem", f"{path} is open to other users. Run `chmod {mode} {shlex.quote(str(path))}`."
    # In either case this makes no keys, and raises if they are damaged or missing.
    if home.keys_file.exists() or any(home.store.glob("*")):
        home.keys()
    return "ok", f"{home.path} is private."


def _server(home: Home) -> _Verdict:
    if nats_url := home.shared().get("nats_url"):
        return "ok", f"This home uses the servers at {nats_url}."
    binary = install.find_server()
    if binary is None and install.can_install():
        return "warning", "No nats-server was found. `agents-tool up` will install one."
    if binary is None:
        return "problem", f"No nats-server was found. {install.BY_HAND}"
    if binary.caveat:
        return "warning", binary.caveat
    return "ok", f"{binary} is at {binary.path}."


def _stack(home: Home) -> _Verdict:
    pid, running = home.serve_pid(), home.running()
    if pid is None:
        return "problem", "No broker runs for this home. Start it with `agents-tool up`."
    if running is None:
        return "warning", f"The broker (pid {pid}) is starting or stopping. If that lasts, see {home.serve_log}."
    status = health(running)
    if status == 200:
        return "ok", f"The broker (pid {pid}) answers at {running.http_url} and {running.nats_url}."
    if status is None:
        return "problem", f"The broker (pid {pid}) does not answer. Run `agents-tool down`, then `agents-tool up`."
    if running.nats_pid is None:
        return "problem", f"The broker cannot reach most of the servers at {running.nats_url}. See {home.serve_log}."
    return "problem", f"The broker cannot reach nats-server. See {home.nats_log}, then `agents-tool down` and `up`."


def _disk(home: Home) -> _Verdict:
    free = shutil.disk_usage(next(path for path in (home.path, *home.path.parents) if path.exists())).free
    found = f"{free // MIB:,} MiB are free on the home's disk."
    if free >= _LITTLE_BYTES:
        return "ok", found
    mend = "Make room, or delete old runs with `agents-tool run delete RUN`."
    return "problem" if free < _TOO_LITTLE_BYTES else "warning", f"{found} {mend}"


def _sandbox() -> _Verdict:
    """Only a warning, since a broker needs none."""
    if problem := asyncio.run(sandbox_problem()):
        return "warning", f"No sandboxed agent can run on this machine. {problem}"
    return "ok", f"In {enforcer()}, a hidden file, a write outside and a connection were all refused."


def _token(home: Home) -> _Verdict:
    token = find_token()
    identity = read_token(token)
    running = home.running()
    url = os.environ.get("FELIX_URL") or identity.url
    if running and url != running.nats_url and _issued_by(home, token):
        return "warning", f"The token leads to {url}, not to this home's server. Set FELIX_URL={running.nats_url}."
    holder = f"{identity.name} in run {identity.run}" if identity.run else f"an admin of tenant {identity.tenant}"
    return "ok", f"The token is for {holder}, and has not expired."


def _issued_by(home: Home, token: str) -> bool:
    try:
        home.keys().verify(token)
    except Refused:
        return False
    return True
