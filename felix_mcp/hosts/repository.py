"""Where git keeps things, as git itself says."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from felix_broker.client.paths import repository_root
from felix_broker.core.errors import Refused


@dataclass(frozen=True)
class Repository:
    root: Path
    """The top of the current worktree."""
    common: Path
    """The `.git` folder that all worktrees share."""
    private: Path
    """The git folder of this worktree alone."""
    hooks: Path

    @property
    def is_linked(self) -> bool:
        """Whether this is a worktree other than the main checkout."""
        return self.private != self.common

    def ignores(self, path: Path) -> bool:
        return _git(self.root, "check-ignore", "--quiet", "--", str(path)).returncode == 0


def find_repository(folder: Path) -> Repository | None:
    if repository_root(folder) is None:
        return None
    root = _path(folder, "--show-toplevel")
    common, private = _path(root, "--git-common-dir"), _path(root, "--git-dir")
    return Repository(root, common, private, _path(root, "--git-path", "hooks"))


def _path(folder: Path, *question: str) -> Path:
    done = _git(folder, "rev-parse", *question)
    if done.returncode:
        raise Refused("invalid", f"git finds no worktree at {folder}: {os.fsdecode(done.stderr).strip()}")
    return (folder / os.fsdecode(done.stdout).removesuffix("\n")).resolve()


def _git(folder: Path, *arguments: str) -> subprocess.CompletedProcess[bytes]:
    try:
        return subprocess.run(["git", *arguments], cwd=folder, capture_output=True, check=False)
    except FileNotFoundError:
        raise Refused("invalid", "This is a git repository, but git is not on the PATH. Install it.") from None
