"""What one sandbox allows, whichever program enforces it."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from felix_broker.core import limits
from felix_broker.core.errors import Refused

MEMORY_BYTES = 4_096 * limits.MIB


class Mount(NamedTuple):
    source: Path
    target: Path
    writable: bool = False


@dataclass(frozen=True)
class Policy:
    cwd: Path
    workspace: Path | None = None
    """Readable as a whole."""
    writable: Sequence[Path] = ()
    readable: Sequence[Path] = ()
    own_files: Sequence[Path] = ()
    """The manifest and what it names: readable, and never writable."""
    pinned: Sequence[Path] = ()
    """What other sandboxes mount. It cannot be moved, and so cannot be swapped for a link as they do."""
    hidden: Sequence[Path] = ()
    """Besides the user's home and the Felix home."""
    network: Sequence[str] = ()
    memory_bytes: int | None = None
    processes: int = 512
    unix_sockets: bool = False
    """With it, any socket in a folder that it sees can be reached."""
    confined: bool = True
    """Without it, programs run as the user, and only end with the attempt."""
    mounts: Sequence[Mount] = ()
    """Folders that it sees at another path than their own, which only bubblewrap can do."""
    is_clone: bool = False
    """No program outside obeys a file of this workspace, so none needs protecting."""
    env: Mapping[str, str] = field(default_factory=dict)
    """For every program in it."""


def cannot_confine(problem: str) -> Refused:
    return Refused("invalid", f"The sandbox cannot be set up: {problem}.")


def real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def plain(path: Path) -> Path:
    """Absolute and without `..`, but with its links."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def within(path: Path, folders: Iterable[Path]) -> bool:
    # pathlib's own test takes ten times as long, and a sandbox's start makes thousands.
    text = f"{path}/"
    return any(text.startswith(f"{folder}/".replace("//", "/")) for folder in folders)
