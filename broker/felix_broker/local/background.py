"""Starts and stops a home's stack in the background. No other module does."""

import asyncio
import http.client
import os
import re
import signal
import ssl
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import closing, suppress
from urllib.parse import urlsplit

from filelock import FileLock

from felix_broker.core.errors import Refused, Unavailable
from felix_broker.local.addresses import Addresses
from felix_broker.local.files import open_private
from felix_broker.local.home import Home, Running
from felix_broker.local.settings import Settings
from felix_broker.local.supervisor import server_pid
from felix_broker.wire.user_paths import expand_user

NOTE = "note: "
"""Starts the lines of a new stack's stderr that are meant for whoever started it."""

_PLAIN_VARIABLES = ("PATH", "HOME", "LANG", "TMPDIR", "FELIX_NATS_SERVER")
_START_S = 900  # the first start may download a server
_ANSWER_S = 20
_HEALTH_S = 3
_STOP_S = 20
_KILL_S = 10
_POLL_S = 0.02


def ensure_up(
    home: Home,
    tell: Callable[[str], None],
    *,
    port: int | None = None,
    nats_port: int | None = None,
    addresses: Addresses | None = None,
    env: Mapping[str, str] = os.environ,
) -> Running:
    """The home's stack once it answers, started if need be. `tell` gets what start-up has to say."""
    asked_addresses = addresses.settled(home) if addresses and addresses.arguments() else None
    home.prepare()
    with home.explaining_errors(), FileLock(home.runtime / "up.lock"):
        running = _await_holder(home)
        if running is None:
            options = asked_addresses.arguments() if asked_addresses else ()
            _await_start(home, _spawn(home, port, nats_port, options, env), tell)
            running = _await_holder(home)
    if running is None:
        raise Unavailable(f"The stack stopped right after it started. See {home.serve_log}.")
    listen_url = running.listen_url or running.http_url
    if asked_addresses and not _serves(running, asked_addresses, urlsplit(listen_url).port or 0):
        where = f"{running.http_url} and {running.nats_url}"
        raise Refused("conflict", f"This home is already served at {where}. Run `agents-tool down` first.")
    for option, asked, url in (("--port", port, listen_url), ("--nats-port", nats_port, running.nats_url)):
        if asked and asked != urlsplit(url).port:
            raise Refused(
                "conflict", f"This home is already served at {url}. For {option} {asked}, run `agents-tool down` first."
            )
    return running


async def bring_up(home: Home) -> Running:
    """`ensure_up` for a program that has other work. The stack outlives it, and so gets none of its secrets."""
    env = {name: value for name, value in os.environ.items() if name in _PLAIN_VARIABLES or name.startswith("XDG_")}
    outcome = Future[Running]()
    outcome.set_running_or_notify_cancel()

    def start() -> None:
        try:
            outcome.set_result(ensure_up(home, lambda note: None, env=env))
        except (Refused, Unavailable, OSError) as error:
            cause = error.message if isinstance(error, Refused) else error
            outcome.set_exception(Unavailable(f"The broker is down, and could not be started. {cause}"))
        except Exception as error:
            outcome.set_exception(error)

    # Not the loop's own threads, which an exit waits for: a first start may spend minutes on a download.
    threading.Thread(target=start, daemon=True).start()
    return await asyncio.wrap_future(outcome)


def ensure_down(home: Home) -> int | None:
    """Returns the pid of the serve that was stopped, or None if there was none."""
    pid = _stop(home.serve_pid)
    # A killed serve's watchdog ends the server, unless it was killed too.
    _stop(lambda: server_pid(home))
    return pid


def health(running: Running) -> int | None:
    """The status of `/healthz`, or None if it does not answer."""
    # Not urllib, which would send a loopback request through the user's HTTP proxy.
    url = urlsplit(running.listen_url or running.http_url)
    connection = http.client.HTTPConnection(url.netloc, timeout=_HEALTH_S)
    if url.scheme == "https":
        # This is our own listener, by an address that its certificate need not have, and nothing secret is sent.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        connection = http.client.HTTPSConnection(url.netloc, timeout=_HEALTH_S, context=context)
    with closing(connection):
        try:
            connection.request("GET", "/healthz")
            return connection.getresponse().status
        except (OSError, http.client.HTTPException):
            return None


def _serves(running: Running, addresses: Addresses, port: int) -> bool:
    nats_url = addresses.agents_url or addresses.nats_url or running.nats_url
    return (running.nats_url, running.http_url) == (nats_url, addresses.public_url or addresses.listen_url(port))


def _await_holder(home: Home) -> Running | None:
    """Waits until the serve that holds the home answers or is gone."""
    began = last_starting = time.monotonic()
    while pid := home.serve_pid():
        running = home.running()
        if running is None:
            last_starting = time.monotonic()
        elif health(running) == 200 and home.running() == running:
            return running
        if time.monotonic() > min(began + _START_S, last_starting + _ANSWER_S):
            raise Unavailable(
                f"The broker (pid {pid}) runs but does not answer. See {home.serve_log}, "
                "or restart it with `agents-tool down` and `agents-tool up`."
            )
        time.sleep(_POLL_S)
    return None


def _await_start(home: Home, serve: subprocess.Popen[bytes], tell: Callable[[str], None]) -> None:
    with home.startup_log.open(encoding="utf-8", errors="replace") as said:
        reason = "it gave no reason"

        def settled() -> bool:
            nonlocal reason
            # Look first and read second, or the last lines could be missed.
            done = serve.poll() is not None or home.running() is not None
            for line in said.read().splitlines():
                if line.startswith(NOTE):
                    tell(line)
                elif line.strip():
                    reason = re.sub(r"^[Ee]rror( \(\w+\))?: ", "", line)
            return done

        if not _within(_START_S, settled):
            serve.terminate()
            raise Unavailable(f"The stack did not start within {_START_S} s. See {home.serve_log}.")
    # If ours lost the home to a `serve` in some terminal, that one will do.
    if serve.returncode is not None and home.serve_pid() is None:
        raise Unavailable(f"The stack did not start: {reason.rstrip('.')}. Its logs are in {home.logs}.")
    # This process may outlive the stack, which would then linger as a zombie.
    threading.Thread(target=serve.wait, daemon=True).start()


def _spawn(
    home: Home, port: int | None, nats_port: int | None, options: Sequence[str], inherited: Mapping[str, str]
) -> subprocess.Popen[bytes]:
    # It runs in the home so that it pins no working folder, and with -P so that nothing there is imported.
    command = [sys.executable, "-P", "-m", "agents_tool", "serve", "--detached", *options]
    for option, value in (("--port", port), ("--nats-port", nats_port)):
        if value is not None:
            command += [option, str(value)]
    env = {name: value for name, value in inherited.items() if name != "FELIX_TOKEN"}
    env["FELIX_HOME"] = str(home.path)
    if ca_file := env.get("FELIX_CA_FILE", "").strip():
        env["FELIX_CA_FILE"] = str(expand_user(ca_file, "FELIX_CA_FILE").absolute())
    if (server := Settings().nats_server) and (path := expand_user(server, "FELIX_NATS_SERVER")).exists():
        env["FELIX_NATS_SERVER"] = str(path.absolute())
    with os.fdopen(open_private(home.startup_log, os.O_WRONLY | os.O_TRUNC), "wb") as stderr:
        return subprocess.Popen(
            command,
            cwd=home.path,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=stderr,
            start_new_session=True,
        )


def _stop(holder: Callable[[], int | None]) -> int | None:
    """The pid comes from a held lock, so it cannot be one that a stranger has reused."""
    pid = holder()
    if pid is None:
        return None
    for number, patience_s in ((signal.SIGTERM, _STOP_S), (signal.SIGKILL, _KILL_S)):
        try:
            with suppress(ProcessLookupError):
                os.kill(pid, number)
                os.kill(pid, signal.SIGCONT)  # a suspended process would never see SIGTERM
        except PermissionError:
            raise Refused("denied", f"Process {pid} is another user's. Run `agents-tool down` as that user.") from None
        if _within(patience_s, lambda: holder() != pid):
            return pid
    raise Unavailable(f"Process {pid} outlived SIGKILL, so it probably waits for a disk. Check the home's disk.")


def _within(seconds: float, condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(_POLL_S)
    return True
