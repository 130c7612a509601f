"""The environment variables that a program gets when it does not inherit them all."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from agents_run.sandbox.toolchains import ROOT_VARIABLES, TRUST_VARIABLES

_HARMLESS = (
    *("PATH", "LANG", "LANGUAGE", "LC_ALL", "LC_CTYPE", "TZ", "USER", "LOGNAME", "SHELL", "LD_LIBRARY_PATH"),
    *("VIRTUAL_ENV", "PYENV_VERSION", "RUSTUP_TOOLCHAIN", "HOME", "TMPDIR"),
)
"""They say where programs are and how to talk, and hold no secret. A sandbox replaces the last two."""
_OF_THE_DESKTOP = ("DISPLAY", "WAYLAND_DISPLAY", "DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR")
PROXY_VARIABLES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")


def baseline(names: Iterable[str] = ()) -> dict[str, str]:
    """What every program needs, and those of `names` that are set."""
    env = {"PATH": os.defpath, "LANG": "C.UTF-8"}
    # rustup looks in the home, which in a sandbox is another.
    if (rustup := Path.home() / ".rustup").is_dir():
        env["RUSTUP_HOME"] = str(rustup)
    wanted = (*_HARMLESS, *TRUST_VARIABLES, *ROOT_VARIABLES, *names)
    return env | {name: os.environ[name] for name in wanted if name in os.environ}


def for_the_owner(names: Iterable[str]) -> dict[str, str]:
    """For a command that tells a person something, perhaps on their screen."""
    return baseline([*_OF_THE_DESKTOP, *names])


def shell() -> str:
    return "bash" if shutil.which("bash") else "sh"


def for_a_shell(names: Iterable[str], workspace: Path) -> dict[str, str]:
    """As if the workspace's `.venv` were active, even one that the agent has yet to make."""
    env = baseline(names)
    if (workspace / ".venv").is_dir():
        env["VIRTUAL_ENV"] = str(workspace / ".venv")
    return env | {"PATH": f"{workspace}/.venv/bin{os.pathsep}{env['PATH']}"}
