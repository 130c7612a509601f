"""Unpacks a program from this machine's own apt mirror, without root and without touching apt's state."""

import platform
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from felix_broker.local.binary import OLDEST, Binary, dotted, probe

T = TypeVar("T")

_STEP_S = 300


class AptError(Exception):
    """Why no program came of it."""


@dataclass(frozen=True)
class _Archive:
    keyring: Path
    component: str
    suites: tuple[str, ...]
    """Newest first. The machine's own release is tried after these."""


DEBIAN = _Archive(Path("/usr/share/keyrings/debian-archive-keyring.gpg"), "main", ("testing", "stable"))
UBUNTU = _Archive(Path("/usr/share/keyrings/ubuntu-archive-keyring.gpg"), "universe", ("devel",))


def available() -> bool:
    return all(shutil.which(tool) for tool in ("apt-get", "dpkg-deb"))


def unpack(target: Path, suite: str | None = None) -> Binary:
    """Puts the build of `suite` at `target`, or with None that of the newest suite whose build runs here."""
    archive, release = _this_machine()
    suites = [suite] if suite else [*archive.suites, release]
    return _from_any(suites, archive.component, lambda source: _unpack_from(source, target))


def unpack_program(package: str, target: Path) -> None:
    """Puts at `target` the program of that name, from a package in the main part of this machine's own release."""

    def take(source: str) -> None:
        with _unpacked(source, package, target.parent) as root:
            if (program := next(root.glob(f"usr/*bin/{target.name}"), None)) is None:
                raise AptError(f"{package} has no program {target.name}")
            program.replace(target)

    _from_any([_this_machine()[1]], "main", take)


def _this_machine() -> tuple[_Archive, str]:
    try:
        system = platform.freedesktop_os_release()
    except OSError:
        raise AptError("this machine has no os-release file to name its release") from None
    release = system.get("UBUNTU_CODENAME") or system.get("DEBIAN_CODENAME") or system.get("VERSION_CODENAME", "sid")
    return UBUNTU if "UBUNTU_CODENAME" in system else DEBIAN, release


def _from_any(suites: list[str], component: str, take: Callable[[str], T]) -> T:
    archive, release = _this_machine()
    mirrors, failures = _mirrors(release), []
    for suite in suites:
        for mirror in mirrors:
            try:
                # The distribution's own keyring, so that a third party's repository cannot supply the program.
                return take(f"deb [signed-by={archive.keyring}] {mirror} {suite} {component}")
            except AptError as error:
                failures.append(f"{suite}: {error}")
    raise AptError("; ".join(failures))


def _mirrors(release: str) -> list[str]:
    """The addresses from which this machine gets its own release."""
    listing = _run("apt-get", "indextargets", "--no-release-info", "--format", "$(RELEASE) $(COMPONENT) $(REPO_URI)")
    rows = (line.split() for line in listing.splitlines())
    suites = (release, "stable", "testing", "unstable", "sid")
    mirrors = [row[2] for row in rows if len(row) == 3 and row[0] in suites and row[1] == "main"]
    if not mirrors:
        raise AptError(f"apt's sources name no mirror for {release}")
    return list(dict.fromkeys(mirrors))


@contextmanager
def _unpacked(source: str, package: str, beside: Path) -> Iterator[Path]:
    # Beside the target, since /tmp may forbid running programs and the last step must be a rename.
    with tempfile.TemporaryDirectory(dir=beside, prefix=".apt-") as folder:
        scratch = Path(folder)
        settings = _private_settings(scratch, source)
        _run("apt-get", "-c", settings, "update")
        _run("apt-get", "-c", settings, "download", package, cwd=scratch)
        for archive in scratch.glob("*.deb"):
            _run("dpkg-deb", "-x", archive, scratch / "root")
        yield scratch / "root"


def _unpack_from(source: str, target: Path) -> Binary:
    with _unpacked(source, "nats-server", target.parent) as root:
        binary = next(filter(None, map(probe, root.glob("usr/*bin/nats-server"))), None)
        if binary is None:
            raise AptError("its build does not run on this machine")
        if binary.version < OLDEST:
            raise AptError(f"{binary} is older than {dotted(OLDEST)}")
        return Binary(binary.version, binary.path.replace(target))


def _private_settings(scratch: Path, source: str) -> Path:
    """Keeps the machine's proxies and credentials, and replaces its sources, state, pins and hooks."""
    for folder in ("lists/partial", "cache/archives/partial", "none"):
        (scratch / folder).mkdir(parents=True)
    (scratch / "sources.list").write_text(source + "\n")
    (scratch / "empty").touch()
    values = {
        "Dir::Etc::sourcelist": scratch / "sources.list",
        "Dir::Etc::sourceparts": scratch / "none",
        "Dir::Etc::preferences": scratch / "empty",
        "Dir::Etc::preferencesparts": scratch / "none",
        "Dir::State::lists": scratch / "lists",
        "Dir::State::status": scratch / "empty",
        "Dir::Cache": scratch / "cache",
        "Acquire::Languages": "none",
        "Acquire::IndexTargets::deb::DEP-11::DefaultEnabled": "false",
        "Acquire::AllowInsecureRepositories": "false",
        "APT::Get::AllowUnauthenticated": "false",
        "APT::Update::Error-Mode": "any",
    }
    cleared = ("APT::Update", "APT::Default-Release", "APT::Architectures", "Acquire::Languages")
    lines = [f"#clear {name};" for name in cleared] + [f'{name} "{value}";' for name, value in values.items()]
    settings = scratch / "apt.conf"
    settings.write_text("\n".join(lines) + "\n")
    return settings


def _run(*command: str | Path, cwd: Path | None = None) -> str:
    try:
        done = subprocess.run(
            command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=_STEP_S
        )
    except subprocess.TimeoutExpired:
        raise AptError(f"{command[0]} did not finish in {_STEP_S} s") from None
    if done.returncode:
        lines = done.stderr.strip().splitlines() or [f"{command[0]} exited with {done.returncode}"]
        raise AptError(next((line[3:] for line in lines if line.startswith("E: ")), lines[-1]).rstrip("."))
    return done.stdout
