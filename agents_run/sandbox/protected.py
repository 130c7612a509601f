"""What stays read-only in a folder that an agent may write, because a program outside the sandbox obeys it."""

import fcntl
import os
import re
import stat
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from agents_run.sandbox.policy import plain, real
from agents_run.worker.reaper import KEEPER, KEEPER_TEXT, PLACEHOLDERS, remove_placeholder
from felix_broker.client.paths import expand_user

HOSTS_SETTINGS = (".claude", ".codex", ".cursor", ".gemini", ".vscode", ".mcp.json")

_OBEYED = re.compile(r'^\s*(hookspath|path)\s*=\s*"?([^"#;\n]*[^"#;\s])', re.IGNORECASE | re.MULTILINE)
_NOTE_BYTES = 1024 * 1024
_FILES = {"commondir": "./\n", "config.worktree": ""}
"""Git would stumble over a folder in the place of these. This `commondir` means what having none does."""


class Repository(NamedTuple):
    own: Path
    """Git's folder for this worktree."""
    common: Path


def repository_at(folder: Path) -> Repository | None:
    """An agent may have written a `.git` file. It counts only if the folder that it names points back at it."""
    marker = folder / ".git"
    if marker.is_dir() and not marker.is_symlink():
        return Repository(marker, marker)
    own = real(folder / _text(marker).removeprefix("gitdir:").strip())
    if own.parent.name == "worktrees" and real(own / _text(own / "gitdir").strip()) == marker:
        return Repository(own, own.parent.parent)
    return None


def protected_in(folder: Path) -> Iterator[Path]:
    """Whether they exist or not."""
    yield from (folder / name for name in HOSTS_SETTINGS)
    if (folder / ".git").is_file() or (folder / ".git").is_symlink():
        yield folder / ".git"
    if (repository := repository_at(folder)) is None:
        return
    own, common = repository
    yield from (common / name for name in ("config", "hooks", "felix", "commondir"))
    yield from filter(Path.exists, (common / "modules", common / "worktrees"))
    if own != common:
        yield from (own / name for name in ("commondir", "gitdir", "felix"))
    config = _text(common / "config")
    if "worktreeconfig" in config.lower():
        yield own / "config.worktree"
    for setting, value in _OBEYED.findall(config):
        start = folder if setting.lower() == "hookspath" else common
        yield plain(start / expand_user(value))


def hold_place(path: Path, sandbox_folder: Path, stack: ExitStack) -> None:
    """Only what exists can be mounted read-only, so what is missing gets a placeholder, which git does not list.

    Removing one would undo the mounts of every other sandbox on it, so each holds a lock, and the last removes it.
    """
    while True:
        with suppress(FileExistsError):
            _make(path)
        with suppress(FileNotFoundError), ExitStack() as trial:
            if not path.lstat().st_mode & stat.S_ISVTX:
                return
            trial.callback(remove_placeholder, path)
            trial.callback(os.close, held := os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK))
            fcntl.flock(held, fcntl.LOCK_SH)
            if os.path.samestat(os.fstat(held), path.lstat()):
                (notes := sandbox_folder / PLACEHOLDERS).mkdir(exist_ok=True)
                (notes / str(held)).symlink_to(path)
                if path.parent.name != ".git":
                    with suppress(OSError), (path / KEEPER).open("xb", buffering=0) as keeper:
                        keeper.write(KEEPER_TEXT)
                stack.push(trial.pop_all())
                return


def _make(path: Path) -> None:
    if path.name not in _FILES:
        path.mkdir(0o1777)
        return
    # Whole at once, since git may be reading.
    draft = path.with_name(f"{path.name}.{os.urandom(8).hex()}")
    try:
        draft.touch(0o1644)
        draft.write_text(_FILES[path.name])
        path.hardlink_to(draft)
    finally:
        draft.unlink(missing_ok=True)


def _text(file: Path) -> str:
    with suppress(OSError):
        if file.is_file():
            with file.open(errors="replace") as opened:
                return opened.read(_NOTE_BYTES).replace("\0", "")
    return ""
