"""Makes lease keys relative to the repository, so that one file has one key from any folder and in any worktree."""

import os
import re
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

from felix_broker.core.errors import Refused
from felix_broker.core.globs import is_wild
from felix_broker.wire.user_paths import expand_user as expand_user

_ABSOLUTE = re.compile(r"(~|[A-Za-z]:)?[/\\]")


def lease_keys(keys: str | os.PathLike[str] | Sequence[Any], folder: Path | None = None) -> Any:
    """What is not a path is passed on as it is, for the broker to refuse."""
    listed = [keys] if isinstance(keys, str | os.PathLike) else keys
    if not isinstance(listed, list | tuple):
        return keys
    return [lease_key(os.fspath(key), folder) if isinstance(key, str | os.PathLike) else key for key in listed]


def repository_keys(keys: Sequence[str]) -> Sequence[str]:
    """For a caller whose files are elsewhere. Its absolute path would be a key that nobody else's lease meets."""
    for key in keys:
        if _ABSOLUTE.match(key.strip()):
            raise Refused("invalid", f"Give {key[:200]!r} relative to the repository's root, as in src/app.py.")
    return keys


def lease_key(key: str, folder: Path | None = None) -> str:
    """`key` is taken from `folder`, by default the current one. One like `db:users` is a name, and stays as it is."""
    key = key.strip().replace("\\", "/")
    if ":" in key.partition("/")[0] or not key or not key.isprintable():
        return key
    folder = (folder or Path.cwd()).resolve()
    parts = Path(key).parts
    plain = list(takewhile(lambda part: not is_wild(part), parts))
    path = Path(os.path.realpath(folder.joinpath(*plain)))
    root = repository_root(path)
    if root is None and repository_root(folder) is None and path.is_relative_to(folder):
        root = folder
    return (path.relative_to(root) if root else path).joinpath(*parts[len(plain) :]).as_posix()


def repository_root(path: Path) -> Path | None:
    """The worktree that holds `path`. A submodule counts as part of its superproject."""
    for folder in (path, *path.parents):
        try:
            marker = folder / ".git"
            if marker.is_dir() or (marker.is_file() and not _is_submodule(marker)):
                return folder
        except OSError:
            continue
    return None


def _is_submodule(marker: Path) -> bool:
    target = marker.read_bytes().strip()
    return b"/modules/" in target and target.split(b"/")[-2] != b"worktrees"
