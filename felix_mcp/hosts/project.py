"""Adds a host to the project in the current folder, or removes it."""

import fcntl
import hashlib
import os
import re
import shutil
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from felix_broker.core.errors import Refused
from felix_mcp.hosts import guard, worktrees
from felix_mcp.hosts.edits import Block
from felix_mcp.hosts.file_changes import FileChanges, Joined
from felix_mcp.hosts.repository import Repository, find_repository
from felix_mcp.hosts.table import HOSTS, Launch


def mcp_command() -> list[str]:
    """This installation's felix-mcp, by its full path, since a host may not have our PATH."""
    program = shutil.which("felix-mcp", path=sysconfig.get_path("scripts"))
    return [program] if program else [sys.executable, "-P", "-m", "felix_mcp"]


class Project:
    """A git worktree, or outside git the folder itself. `add` and `remove` only plan, until `changes.commit`."""

    def __init__(self, folder: Path, home: Path) -> None:
        self.repository = find_repository(folder)
        self.root = self.repository.root if self.repository else folder
        self._base = self.repository.common if self.repository else folder
        self._changes_file = (
            self._base / "felix" / "joins.json"
            if self.repository
            else home / "joins" / f"{hashlib.sha256(os.fsencode(folder)).hexdigest()[:16]}.json"
        )
        # core.hooksPath=/dev/null is how hooks are turned off.
        hooks = self.repository.hooks if self.repository else None
        self.hook = hooks / "pre-commit" if hooks and (hooks.is_dir() or not hooks.exists()) else None

    @contextmanager
    def changes(self) -> Iterator[FileChanges]:
        # The folder itself is locked, so that no lock file is left behind.
        descriptor = os.open(self._base, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            changes = FileChanges(self._changes_file, self._base)
            changes.joins[:] = [joined for joined in changes.joins if changes.path(joined.root).is_dir()]
            yield changes
        finally:
            os.close(descriptor)

    def add(self, changes: FileChanges, host: str, launch: Launch) -> list[Path]:
        """Returns the host's files and the hook."""
        files = {self._real(name): edit for name, edit in HOSTS[host].files(launch).items()}
        for path, edit in files.items():
            changes.merge(path, edit)
        hook = changes.key(self.hook) if self.hook else None
        joined = Joined(
            host=host,
            root=changes.key(self.root),
            hook=hook,
            command=launch.command,
            token_file=launch.token_file,
            proxy_url=launch.proxy_url,
        )
        if earlier := self._joined(changes, host):
            changes.joins[changes.joins.index(earlier)] = joined
            self._release_hook(changes, earlier.hook)
        else:
            changes.joins.append(joined)
        if self.repository and self.hook:
            guard.install(changes, self.repository, self.hook)
            guard.write_script(changes, self.repository, self.hook)
        if self.repository and self.repository.is_linked and host == worktrees.HOST:
            worktrees.link(changes, self.repository, launch)
            self._renew_main_checkout(changes, self.repository)
        self._exclude(changes)
        return [*files, *filter(None, [self.hook])]

    def worktree_notes(self, changes: FileChanges, host: str, launch: Launch) -> list[str]:
        return worktrees.notes(changes, self.repository, launch) if self.repository and host == worktrees.HOST else []

    def uses_proxy(self, changes: FileChanges, host: str) -> bool:
        return bool((joined := self._joined(changes, host)) and joined.proxy_url)

    def remove(self, changes: FileChanges, host: str, run: str) -> None:
        joined = self._joined(changes, host)
        if joined and (other := Path(joined.token_file).parent.name) != run:
            raise Refused("conflict", f"{HOSTS[host].title} is in the run {other} here. Name that run to undo it.")
        for name, edit in HOSTS[host].files(Launch(mcp_command(), "")).items():
            changes.revert(self._real(name), edit)
        if joined:
            changes.joins.remove(joined)
            self._release_hook(changes, joined.hook)
        if self.hook:
            self._release_hook(changes, changes.key(self.hook))
        if self.repository and host == worktrees.HOST:
            worktrees.unlink(changes, self.repository)
        self._exclude(changes)

    def _renew_main_checkout(self, changes: FileChanges, repository: Repository) -> None:
        """The key helper that 0.1.0 wrote there follows no link."""
        if main := worktrees.proxied_main(changes, repository):
            launch = Launch(main.command, main.token_file, main.proxy_url)
            for name, edit in HOSTS[main.host].other_files(launch).items():
                changes.merge(Path(os.path.realpath(changes.path(main.root) / name)), edit)

    def _real(self, name: str) -> Path:
        """A file that is a link stays one."""
        return Path(os.path.realpath(self.root / name))

    def _joined(self, changes: FileChanges, host: str) -> Joined | None:
        return next((each for each in changes.joins if (each.host, each.root) == (host, changes.key(self.root))), None)

    def _release_hook(self, changes: FileChanges, key: str | None) -> None:
        """Other hosts and worktrees may still need it."""
        if self.repository and key:
            if all(joined.hook != key for joined in changes.joins) and not changes.is_planned(changes.path(key)):
                guard.uninstall(changes, self.repository, changes.path(key))
            guard.write_script(changes, self.repository, changes.path(key))

    def _exclude(self, changes: FileChanges) -> None:
        """Hides the files that were created from git. All worktrees share the list."""
        if self.repository is None:
            return
        roots = sorted((changes.path(joined.root) for joined in changes.joins), reverse=True)
        names = set()
        for path in changes.created():
            root = next(filter(path.is_relative_to, roots), None)
            if root and not path.is_relative_to(self.repository.common):
                names.add("/" + re.sub(r"[\\*?\[]", r"\\\g<0>", path.relative_to(root).as_posix()))
        exclude, block = (self.repository.common / "info" / "exclude").resolve(), Block("felix", sorted(names))
        if names:
            changes.merge(exclude, block)
        else:
            changes.revert(exclude, block)
