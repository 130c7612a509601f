"""Works out, from a policy, what a sandbox sees at each path. Whatever is not listed is not there."""

import functools
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator
from itertools import takewhile
from pathlib import Path
from typing import Literal

from agents_run.manifest.own_code import installed_trees
from agents_run.sandbox.policy import Mount, Policy, cannot_confine, plain, real, within
from agents_run.sandbox.protected import protected_in, repository_at
from agents_run.sandbox.toolchains import SYSTEM, roots_own_files, toolchain_of_program, toolchains
from felix_broker.client.slots import home_folder

Access = Literal["read", "write", "none"]


class Layout:
    def __init__(self) -> None:
        self.protected: list[Path] = []
        """What is read-only inside a writable folder. Some of it may not exist."""
        self._rules: dict[tuple[str, ...], tuple[Path, Access]] = {}
        self._mounts: dict[Path, Path] = {}

    def mount(self, mount: Mount) -> None:
        self._mounts[mount.target] = mount.source
        self.set(mount.target, "write" if mount.writable else "read")

    def source(self, path: Path) -> Path:
        """Where what it sees at `path` really is."""
        above = (each for each in (path, *path.parents) if each in self._mounts) if self._mounts else iter(())
        target = next(above, None)
        return real(path) if target is None else self._mounts[target] / path.relative_to(target)

    def set(self, path: Path, access: Access) -> None:
        self._rules[path.parts] = path, access

    def at(self, path: Path) -> Access:
        """The longest path that leads there decides."""
        parts = path.parts
        while parts and parts not in self._rules:
            parts = parts[:-1]
        return self._rules[parts][1] if parts else "none"

    def in_order(self) -> list[tuple[Path, Access]]:
        return [self._rules[parts] for parts in sorted(self._rules)]

    def shown(self) -> list[Path]:
        return [path for path, access in self._rules.values() if access != "none"]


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

    layout, tools = Layout(), toolchains(changeable, policy.workspace)
    for mount in policy.mounts:
        if within(mount.source, [real(home_folder())]) or within(real(Path.home()), [mount.source]):
            raise cannot_confine(f"{mount.target} leads to your home, or into the Felix home. No agent may see it")
        layout.mount(mount)
    _show(layout, [*filter(Path.exists, SYSTEM), *workspace, *tools])
    for path in roots_own_files():
        layout.set(path, "none")
    _hide(layout, [real(Path.home()), *secrets])
    outside = [file for file in map(plain, policy.own_files) if not within(file, changeable) and file.exists()]
    _show(layout, [*workspace, *tools, *(each for file in outside for each in toolchain_of_program(file))])
    _show(layout, [place for each in [*policy.readable, *outside] for place in (plain(each), real(each))])
    for folder in policy.writable:
        if layout.at(plain(folder)) == "none":
            layout.set(plain(folder), "write")
        layout.set(real(folder), "write")
    if not policy.is_clone:
        _share_repository(layout, policy.workspace)
    _hide(layout, secrets)
    _guard(layout, policy, changeable)
    return layout


def _guard(layout: Layout, policy: Policy, changeable: list[Path]) -> None:
    clone = [policy.workspace] if policy.is_clone and policy.workspace else []
    changeable = [folder for folder in changeable if not within(folder, clone)]
    guarded = [*(path for path in _runners_python() if within(path, changeable)), *policy.own_files]
    # Python would run a cached copy in the place of the file.
    guarded += [file.parent / "__pycache__" for file in policy.own_files if file.suffix == ".py"]
    roots = [folder for folder in dict.fromkeys([*changeable, *_repositories(changeable)]) if folder.is_dir()]
    for path in [*guarded, *(path for root in roots for path in _protected(root, policy))]:
        if not (within(plain(path), clone) or within(real(path), clone)):
            _protect(layout, plain(path), changeable)
    for path in policy.pinned:
        if layout.at(path) == "write" and path.exists() and real(path) == path:
            _pin(layout, path)


@functools.cache
def _runners_python() -> list[Path]:
    trees = [Path(sys.prefix), Path(sys.base_prefix), *installed_trees()]
    return [*trees, *map(real, trees)]


def _check(path: Path, changeable: list[Path], secrets: list[Path]) -> None:
    if within(real(path), secrets):
        raise cannot_confine(f"{path} is in the Felix home, or holds a token. No agent may see it")
    if within(plain(path), changeable) and real(path) != plain(path):
        raise cannot_confine(f"{path} is a link that an agent could turn elsewhere. Name what it leads to")
    if not path.exists():
        raise cannot_confine(f"{path} does not exist. Make it, or leave it out")


def _token_file() -> Path | None:
    return Path(name).expanduser() if (name := os.environ.get("FELIX_TOKEN_FILE", "").strip()) else None


def _show(layout: Layout, paths: Iterable[Path]) -> None:
    for path in sorted(paths, key=lambda each: each.parts):
        if layout.at(path) == "none":
            layout.set(path, "read")


def _hide(layout: Layout, privates: list[Path]) -> None:
    """Wherever they show, which through a link may be at more than one path."""
    for shown in layout.shown():
        source = layout.source(shown)
        for private in privates:
            if within(private, [source]) and os.path.lexists(private):
                place = shown / private.relative_to(source)
                if layout.source(place) == private:  # or something else is mounted over it
                    layout.set(place, "none")


def _share_repository(layout: Layout, workspace: Path | None) -> None:
    """A linked worktree keeps its history in another folder, of which a commit changes these parts."""
    if workspace and (repository := repository_at(workspace)) and repository.own != repository.common:
        _show(layout, [repository.common])
        parts = [repository.own, *(repository.common / name for name in ("objects", "refs", "logs", "reftable"))]
        for part in filter(Path.is_dir, parts):
            layout.set(part, layout.at(workspace))


def _repositories(folders: list[Path]) -> Iterator[Path]:
    for folder in folders:
        yield from (each for each in folder.parents if (each / ".git").exists())


def _protected(root: Path, policy: Policy) -> Iterator[Path]:
    """Placeholders go only where a host is likely to be started."""
    likely = root == policy.workspace or (root / ".git").exists()
    return (path for path in protected_in(root) if likely or os.path.lexists(path))


def _protect(layout: Layout, path: Path, changeable: list[Path]) -> None:
    target = real(path)
    for step in [*reversed(path.parents), path] if target != path else ():
        if step.is_symlink() and layout.at(place := real(step.parent) / step.name) == "write":
            # Nothing can be mounted on a link, so the folder that holds it is guarded in its place.
            if place.parent in changeable or place.parent.name == ".git":
                problem = "is a link, which an agent could turn to files of its own that would then run outside"
                raise cannot_confine(f"{step} {problem}. Replace it with what it leads to")
            _protect(layout, place.parent, changeable)
    path = target
    while not path.parent.exists():
        path = path.parent
    if layout.at(path) == "write" and (path.exists() or os.access(path.parent, os.W_OK)):
        layout.set(path, "read")
        layout.protected.append(path)
        # A folder above it could be moved aside, and another made under its name. A mount point cannot be moved.
        _pin(layout, path.parent)


def _pin(layout: Layout, folder: Path) -> None:
    for each in takewhile(lambda each: layout.at(each) == "write", (folder, *folder.parents)):
        layout.set(each, "write")
