"""Works out, from a policy, what a sandbox sees at each path. Whatever is not listed is not there."""

import os
import sys
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from agents_run.manifest.own_code import installed_trees
from agents_run.sandbox.policy import Policy, cannot_confine, plain, real, within
from agents_run.sandbox.protected import protected_in, repository_at
from agents_run.sandbox.toolchains import SYSTEM, roots_own_files, toolchains
from felix_broker.client.slots import home_folder

Access = Literal["read", "write", "none"]


@dataclass
class Layout:
    access: dict[Path, Access]
    """The longest path that leads to a file decides."""
    protected: list[Path]
    """Those that are read-only inside a writable folder. Some may not exist."""

    def at(self, path: Path) -> Access:
        return next((self.access[each] for each in (path, *path.parents) if each in self.access), "none")

    def in_order(self) -> list[tuple[Path, Access]]:
        return sorted(self.access.items(), key=lambda each: each[0].parts)


def plan(policy: Policy) -> Layout:
    """Raises `Refused` if the policy cannot be kept."""
    workspace = [policy.workspace] if policy.workspace else []
    changeable = [*workspace, *map(real, policy.writable)]
    secrets = [*map(real, [home_folder(), *policy.hidden, *filter(None, [_token_file()])])]
    for path in [*workspace, *policy.readable, *policy.writable]:
        _check(path, changeable, secrets)
    for folder in changeable:
        if within(real(Path.home()), [folder]) or folder in map(real, (Path("/tmp"), Path(tempfile.gettempdir()))):
            raise cannot_confine(f"{folder} holds other programs' files. Give the agents a folder of their own")

    layout = Layout({path: "read" for path in SYSTEM if path.exists()}, [])
    _show(layout, [*workspace, *toolchains(changeable, policy.workspace)])
    for private in [real(Path.home()), *secrets, *roots_own_files()]:
        _hide(layout, private)
    outside = [file for file in map(plain, policy.own_files) if not within(file, changeable) and file.exists()]
    _show(layout, [*workspace, *toolchains(changeable, policy.workspace), *policy.readable, *outside])
    for folder in policy.writable:
        layout.access |= dict.fromkeys((real(folder), *[plain(folder)] * (layout.at(plain(folder)) == "none")), "write")
    _share_repository(layout, policy.workspace)
    for private in secrets:
        _hide(layout, private)

    guarded = [Path(sys.prefix), Path(sys.base_prefix), *installed_trees(), *policy.own_files]
    # Python would run a cached copy in the place of the file.
    guarded += [file.parent / "__pycache__" for file in policy.own_files if file.suffix == ".py"]
    roots = [folder for folder in dict.fromkeys([*changeable, *_repositories(changeable)]) if folder.is_dir()]
    for path in [*guarded, *(path for root in roots for path in _protected(root, policy))]:
        _protect(layout, plain(path), changeable)
    return layout


def _check(path: Path, changeable: list[Path], secrets: list[Path]) -> None:
    if within(real(path), secrets):
        raise cannot_confine(f"{path} is in the Felix home, or holds a token. No agent may see it")
    if within(plain(path), changeable) and real(path) != plain(path):
        raise cannot_confine(f"{path} is a link that an agent could turn elsewhere. Name what it leads to")
    if not path.exists():
        raise cannot_confine(f"{path} does not exist")


def _token_file() -> Path | None:
    return Path(name).expanduser() if (name := os.environ.get("FELIX_TOKEN_FILE", "").strip()) else None


def _show(layout: Layout, paths: Iterable[Path]) -> None:
    for path in sorted({place for each in paths for place in (plain(each), real(each))}, key=lambda each: each.parts):
        if layout.at(path) == "none":
            layout.access[path] = "read"


def _hide(layout: Layout, private: Path) -> None:
    """Wherever it shows, which through a link may be at more than one path."""
    for shown in [path for path, access in layout.access.items() if access != "none" and path not in SYSTEM[1:7]]:
        if within(private, [source := real(shown)]) and os.path.lexists(private):
            layout.access[shown / private.relative_to(source)] = "none"


def _share_repository(layout: Layout, workspace: Path | None) -> None:
    """A linked worktree keeps its history in another folder, of which a commit changes these parts."""
    if workspace and (repository := repository_at(workspace)) and repository.own != repository.common:
        _show(layout, [repository.common])
        parts = [repository.own, *(repository.common / name for name in ("objects", "refs", "logs", "reftable"))]
        layout.access |= {part: layout.at(workspace) for part in parts if part.is_dir()}


def _repositories(folders: list[Path]) -> Iterator[Path]:
    for folder in folders:
        yield from (each for each in folder.parents if (each / ".git").exists())


def _protected(root: Path, policy: Policy) -> Iterator[Path]:
    """Placeholders go only where a host is likely to be started."""
    likely = root == policy.workspace or (root / ".git").exists()
    return (path for path in protected_in(root) if likely or os.path.lexists(path))


def _protect(layout: Layout, path: Path, changeable: list[Path]) -> None:
    for step in [*reversed(path.parents), path]:
        if step.is_symlink() and layout.at(place := real(step.parent) / step.name) == "write":
            # Nothing can be mounted on a link, so the folder that holds it is guarded in its place.
            if place.parent in changeable or place.parent.name == ".git":
                problem = "is a link, which an agent could turn to files of its own that would then run outside"
                raise cannot_confine(f"{step} {problem}. Replace it with what it leads to")
            _protect(layout, place.parent, changeable)
    path = real(path)
    while not path.parent.exists():
        path = path.parent
    if layout.at(path) == "write" and (path.exists() or os.access(path.parent, os.W_OK)):
        layout.access[path] = "read"
        layout.protected.append(path)
        # A folder above it could be moved aside, and another made under its name. A mount point cannot be moved.
        layout.access |= {each: "write" for each in path.parents if layout.at(each) == "write"}
