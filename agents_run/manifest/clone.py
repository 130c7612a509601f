"""A throwaway copy of a repository, in which one agent of a backlog works in place of the manifest's workspace."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Clone:
    folder: Path
    seen_at: Path
    """Where its programs find it: at the repository's own path if it can be mounted there, and else at `folder`."""
    cache: Path
    """Its own copy of the package cache."""
    objects: Mapping[Path, Path]
    """The folders from which it reads git's objects, by where its programs find them."""
    lent: Sequence[str]
    """Untracked folders of the repository, such as `.venv`, that are mounted in it read-only."""
    hidden: Path
    """The folder that holds every clone."""
    programs: Sequence[Path] = ()
    """Those outside the repository that `setup` and `check` name."""
    env: dict[str, str] = field(default_factory=dict)
    """For the programs of the task in hand."""

    @property
    def is_mounted(self) -> bool:
        return self.seen_at != self.folder
