"""Finds a nats-server, and installs one when there is none."""

import logging
import shutil
import subprocess
import sys
from pathlib import Path

from filelock import FileLock

from felix_broker.core.errors import Refused, Unavailable
from felix_broker.local import apt
from felix_broker.local.binary import OLDEST, Binary, dotted, probe
from felix_broker.local.settings import Settings, cache_folder
from felix_broker.wire.user_paths import expand_user

log = logging.getLogger(__name__)

_NAME = "nats-server"
BY_HAND = (
    "Install nats-server with your package manager, or run `go install github.com/nats-io/nats-server/v2@latest`, "
    "then put it on PATH or set FELIX_NATS_SERVER to it."
)


def find_server() -> Binary | None:
    """`FELIX_NATS_SERVER`, else the newest usable one on this machine. Installs nothing."""
    if chosen := Settings().nats_server:
        return _chosen(chosen)
    places = (shutil.which(_NAME), Path("/usr/sbin", _NAME), cache_folder() / _NAME)
    found = (probe(Path(place)) for place in places if place)
    return max((binary for binary in found if binary and binary.version >= OLDEST), default=None)


def ensure_server() -> Binary:
    return find_server() or install_server()


def can_install() -> bool:
    return _has_homebrew() or apt.available()


def install_server(suite: str | None = None) -> Binary:
    """Installs the newest server on offer, unless that was done before.

    With an apt `suite` it gets that suite's build, and keeps it where `find_server` does not look. That is for
    testing against old versions.
    """
    if not (apt.available() if suite else can_install()):
        raise Unavailable(f"No nats-server {dotted(OLDEST)} or later was found. {BY_HAND}")
    folder = cache_folder() / "suites" / suite if suite else cache_folder()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "install.lock"):
            if suite is None and _has_homebrew():
                return find_server() or _brew()
            return probe(folder / _NAME) or _apt(folder / _NAME, suite)
    except (OSError, apt.AptError) as error:
        raise Unavailable(f"nats-server could not be installed ({error}). {BY_HAND}") from None


def _chosen(name: str) -> Binary:
    binary = probe(expand_user(shutil.which(name) or name, "FELIX_NATS_SERVER").absolute())
    if binary is None:
        problem = "is not a nats-server that runs here"
    elif binary.version < OLDEST:
        problem = f"is {binary}, and the oldest that works is {dotted(OLDEST)}"
    else:
        return binary
    raise Refused("invalid", f"FELIX_NATS_SERVER names {name}, which {problem}. Correct it, or unset it.")


def _apt(target: Path, suite: str | None) -> Binary:
    log.warning("No nats-server was found, so one is being fetched from this machine's apt mirror.")
    binary = apt.unpack(target, suite)
    log.warning("Installed %s at %s.", binary, binary.path)
    return binary


def _has_homebrew() -> bool:
    return sys.platform == "darwin" and shutil.which("brew") is not None


def _brew() -> Binary:
    log.warning("No nats-server was found, so one is being installed with Homebrew.")
    done = subprocess.run(["brew", "install", _NAME], stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
    if binary := find_server():
        log.warning("Installed %s at %s.", binary, binary.path)
        return binary
    reason = done.stderr.strip().rpartition("\n")[2] or "it is still not on PATH"
    raise Unavailable(f"`brew install nats-server` did not give a server ({reason}). {BY_HAND}")
