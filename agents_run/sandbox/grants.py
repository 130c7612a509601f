"""An agent's `lease.take` grants as folders of its workspace, since a sandbox can open or shut only whole folders."""

from collections.abc import Iterable
from pathlib import Path

from agents_run.sandbox.policy import real, within
from felix_broker.client.paths import repository_root
from felix_broker.core.globs import ANY_DEPTH, is_wild


def is_whole_folder(pattern: str, workspace: Path) -> bool:
    """A name such as `db:users` is no path, and so is no part of a folder either."""
    return _is_name(pattern) or _folder(pattern, _root(workspace)) is not None


def granted_folders(patterns: Iterable[str], workspace: Path) -> list[Path]:
    """Some may not exist yet. A link is left out: a grant is on a path, and not on what an agent points it at."""
    root = _root(workspace)
    named = [folder for each in patterns if not _is_name(each) and (folder := _folder(each, root))]
    if within(workspace, named):
        return [workspace]
    inside = sorted({folder for folder in named if within(folder, [workspace]) and real(folder) == folder})
    return [folder for index, folder in enumerate(inside) if not within(folder, inside[:index])]


def keys_of(folders: Iterable[Path], workspace: Path) -> list[str]:
    root = _root(workspace)
    return [(folder.relative_to(root) / ANY_DEPTH).as_posix() for folder in folders]


def _root(workspace: Path) -> Path:
    return repository_root(workspace) or workspace


def _is_name(pattern: str) -> bool:
    return ":" in pattern.partition("/")[0]


def _folder(pattern: str, root: Path) -> Path | None:
    path = "" if pattern == ANY_DEPTH else pattern.removesuffix(f"/{ANY_DEPTH}")
    return None if is_wild(path) or (root / path).is_file() else root / path
