"""A layout as bubblewrap's arguments, and how to get bubblewrap going on this machine."""

import functools
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

import platformdirs

from agents_run.sandbox import seccomp
from agents_run.sandbox.layout import Layout
from agents_run.sandbox.policy import Policy, cannot_confine, real, within
from agents_run.sandbox.toolchains import SYSTEM

HOME, GIVEN, TEMPORARY = Path("/felix/home"), Path("/felix/given"), Path("/tmp")
OWN = "own"
"""TMPDIR is this folder in /tmp. In /tmp itself, the name that a program wants may be taken by the workspace's path."""
_INSTALL = "Install it: `sudo apt install bubblewrap`, `sudo dnf install bubblewrap` or `sudo pacman -S bubblewrap`."

_APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_APPARMOR_SIGNS = ("setting up uid map", "RTM_NEWADDR")
_APPARMOR = """On Ubuntu 24.04 and later, AppArmor keeps bubblewrap from making a user namespace. Allow it:
  sudo apt install bubblewrap apparmor-profiles
  sudo install -m 644 /usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/
  sudo apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict"""
_NAMESPACES = (
    "bubblewrap needs user namespaces. Check that `sysctl user.max_user_namespaces` is above 0, and that "
    "`kernel.unprivileged_userns_clone`, if there is one, is 1. Docker forbids them unless the container is started "
    "with `--security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined`."
)
_HELP_S = 10


def cached() -> Path:
    return platformdirs.user_cache_path("felix-agents") / "bwrap"


def find(changeable: Iterable[Path] = ()) -> Path | None:
    """`FELIX_BWRAP`, else the one on PATH, else the one that the tests have fetched. One in a folder that agents may
    write is refused."""
    chosen = os.environ.get("FELIX_BWRAP", "").strip()
    found = shutil.which(chosen) if chosen else shutil.which("bwrap") or shutil.which(cached())
    if not found:
        return None
    program, folders = Path(found).absolute(), list(map(real, changeable))
    if within(real(program.parent), folders) or within(real(program), folders):
        raise cannot_confine(f"{program} is where an agent may write. Remove it, or set FELIX_BWRAP to the system's")
    return program


def missing() -> str:
    chosen = os.environ.get("FELIX_BWRAP", "").strip()
    return f"bubblewrap (`bwrap`) was not found{f' at FELIX_BWRAP, which is {chosen!r}' * bool(chosen)}. {_INSTALL}"


def remedy(said: str) -> str:
    restricted = _APPARMOR_SWITCH.exists() and _APPARMOR_SWITCH.read_text().strip() == "1"
    return _APPARMOR if restricted or any(sign in said for sign in _APPARMOR_SIGNS) else _NAMESPACES


def command(program: Path, policy: Policy, layout: Layout, folder: Path, stack: ExitStack) -> tuple[list[str], int]:
    """`folder` holds the sandbox's private ones. Also returns a descriptor that bubblewrap must inherit."""
    rules = stack.enter_context(tempfile.TemporaryFile(dir=folder))  # noqa: SIM115
    rules.write(seccomp.program(unix_sockets=policy.unix_sockets))
    rules.seek(0)
    words: list[object] = [program, "--unshare-all", "--unshare-user", "--cap-drop", "ALL", "--die-with-parent"]
    words += ["--as-pid-1", "--seccomp", rules.fileno(), *["--disable-userns"] * _can_disable_userns(program)]
    # Root could otherwise change the kernel's settings, which check only the user id.
    words += ["--proc", "/proc", "--remount-ro", "/proc", "--dev", "/dev", "--bind", folder / "shm", "/dev/shm"]
    words += ["--bind", folder / "tmp", TEMPORARY, "--bind", folder / "home", HOME]
    words += ["--ro-bind", folder / "given", GIVEN]
    shown = layout.shown()
    # Beside a workspace under /tmp, a write would seem to succeed, and be lost with the private folder.
    below = [path.parts[2:] for path in [*shown, policy.cwd] if within(path, [TEMPORARY])]
    sealed = [*{TEMPORARY / parts[0] for parts in below if len(parts) > 1}]
    words += [word for path in sealed for word in ("--tmpfs", path)]
    for path, access in layout.in_order():
        if path in SYSTEM and path.is_symlink() and within(real(path), SYSTEM):
            words += ["--symlink", path.readlink(), path]
        elif access != "none":
            words += ["--bind" if access == "write" else "--ro-bind", layout.source(path), path]
        elif path.is_dir():
            words += ["--tmpfs", path]
            sealed.append(path)
        else:
            words += ["--ro-bind", os.devnull, path]
    if layout.at(policy.cwd) == "none":
        words += ["--dir", policy.cwd]
    words += [word for path in [*sealed, "/dev", "/"] if path not in shown for word in ("--remount-ro", path)]
    return [*map(str, words), "--"], rules.fileno()


@functools.cache
def _can_disable_userns(program: Path) -> bool:
    """From 0.8 on. A namespace made inside gives no way out, only more of the kernel to attack."""
    return b"--disable-userns" in subprocess.run([program, "--help"], capture_output=True, timeout=_HELP_S).stdout
