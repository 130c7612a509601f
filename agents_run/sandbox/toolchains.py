"""What a program needs to read in order to run: the system, and the toolchains that PATH leads to.

A folder on PATH may be an agent's to write, and a link that it planted there must not open anything up. So a link is
followed only into a toolchain, which is known by files that no agent can have put there.
"""

import functools
import os
import stat
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from agents_run.manifest.own_code import installed_trees
from agents_run.sandbox.policy import plain, real, within

_LINUX = "/usr /bin /sbin /lib /lib32 /lib64 /libx32 /etc /opt /nix/store /var/cache/fontconfig /sys/devices/system/cpu"
_MACOS = "/usr /bin /sbin /opt /System /Library /Applications /private/etc /private/var/db /private/var/select"
SYSTEM = [Path(each) for each in (_MACOS if sys.platform == "darwin" else _LINUX).split()]

TRUST_VARIABLES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT", "NODE_EXTRA_CA_CERTS"),
    "GIT_SSL_CAINFO",
)
ROOT_VARIABLES = ("RUSTUP_HOME", "PYENV_ROOT", "RBENV_ROOT", "ASDF_DATA_DIR", "JAVA_HOME", "GOROOT", "CONDA_PREFIX")

_MARKS = ("pyvenv.cfg", "conda-meta", "shims", "include/node", "pkg/tool", "lib/ruby", "lib/jvm.cfg", "Cellar")
_LINK_HOPS = 8
_DEEPEST_PROGRAM = 4


def toolchains(changeable: Sequence[Path], workspace: Path | None) -> list[Path]:
    """`changeable` is the folders that some agent may write."""
    search = [each for each in os.environ.get("PATH", "").split(os.pathsep) if each.startswith("/")]
    search += [f"{workspace}/.venv/bin"] if workspace else []
    named = [f"{Path.home()}/.rustup", *filter(None, map(os.environ.get, TRUST_VARIABLES + ROOT_VARIABLES))]
    return _toolchains(tuple(changeable), tuple(named), tuple((each, _changed_ns(each)) for each in search))


def toolchain_of_program(file: Path) -> list[Path]:
    """For a program that is named by its path, such as another environment's Python."""
    if file.parent.name not in ("bin", ".bin", "shims"):
        return []
    found = [*filter(None, [_toolchain_of(file.parent)]), *_leads_to(file)]
    return [*found, *map(real, found)]


def _changed_ns(folder: str) -> int | None:
    try:
        return os.stat(folder).st_mtime_ns  # noqa: PTH116
    except OSError:
        return None


@functools.lru_cache(maxsize=64)
def _toolchains(
    changeable: tuple[Path, ...], named: tuple[str, ...], search: tuple[tuple[str, int | None], ...]
) -> list[Path]:
    found = [Path(sys.prefix), Path(sys.base_prefix), *installed_trees(), *_leads_to(Path(sys.executable))]
    found += [each for each in map(Path, named) if not within(plain(each), changeable)]
    for folder in [plain(Path(each)) for each, _ in search]:
        with suppress(OSError):
            found += _of_folder(folder, not within(folder, changeable) and not within(real(folder), changeable))
    home, outermost = real(Path.home()), list[Path]()
    for place in sorted(
        {place for each in set(found) for place in (plain(each), real(each))}, key=lambda each: each.parts
    ):
        # The home is on some people's PATH, and is the prefix of some people's Python.
        if os.path.exists(place) and not within(home, [real(place)]) and not within(place, outermost):  # noqa: PTH110
            outermost.append(place)
    return outermost


def _of_folder(folder: Path, trusted: bool) -> list[Path]:
    found = [_toolchain_of(folder) or folder] if trusted else []
    if not within(real(folder), SYSTEM) or folder.parts[:3] == ("/", "usr", "local"):
        for link in [Path(entry.path) for entry in os.scandir(folder) if entry.is_symlink()]:
            found += _leads_to(link)
            if trusted and os.access(link, os.X_OK) and link.is_file():
                found.append(real(link))
    return found


def _leads_to(link: Path) -> Iterator[Path]:
    for _ in range(_LINK_HOPS):
        if not link.is_symlink():
            return
        link = plain(link.parent / link.readlink())
        # By where it really is, since on the way there may be a folder that only looks like a toolchain.
        if (toolchain := _toolchain_of(link.parent)) and _is_toolchain(real(toolchain)):
            yield toolchain


def _toolchain_of(folder: Path) -> Path | None:
    if "node_modules" in folder.parts:
        return Path(*folder.parts[: folder.parts.index("node_modules") + 1])
    return next(filter(_is_toolchain, [folder, *folder.parents][:_DEEPEST_PROGRAM]), None)


def _is_toolchain(folder: Path) -> bool:
    if folder.name == ".local" or within(Path.home(), [folder]):
        return False
    marked = folder.name == "node_modules" or any(os.path.exists(folder / mark) for mark in _MARKS)  # noqa: PTH110
    return marked or any(folder.glob("lib/python3*/os.py"))


@functools.cache
def roots_own_files() -> list[Path]:
    """What only root may read under /etc. Root in a sandbox has no powers, but still owns these."""
    found = []
    for folder, folders, files in os.walk("/etc") if os.geteuid() == 0 and sys.platform == "linux" else ():
        for name in [*folders, *files]:
            with suppress(OSError):
                if (facts := Path(folder, name).lstat()).st_size and not facts.st_mode & stat.S_IROTH:
                    found.append(Path(folder, name))
                    folders[:] = [each for each in folders if each != name]
    return found
