"""Decides which files to review."""

import os
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path

from agents_tool.demo.findings import MAX_FILES, visible

# In a checkout, two of the packages lie one folder deeper.
_OWN_FOLDERS = ["agents_run", "agents_tool", "felix_agents", "felix_gateway", "felix_mcp"]
_OWN_FOLDERS += ["felix_broker", "felix_viewer", "broker/felix_broker", "viewer/felix_viewer"]
_NOT_SOURCE = {".git", ".hg", ".svn", ".tox", ".nox", ".venv", "__pycache__", "node_modules", "site-packages"}
_NOT_SOURCE |= {".hypothesis", ".mypy_cache", ".pytest_cache", ".ruff_cache"}
# What marks a virtualenv, a conda environment and a cache, whatever the folder is called.
_MARKERS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")


@dataclass
class Survey:
    root: Path
    label: str
    starts: list[Path]
    files: list[str] = field(default_factory=list)
    """Relative to `root`. Links, special files and folders that cannot be listed are here too, to be reported."""
    skipped: list[str] = field(default_factory=list)
    cut_short: bool = False


def survey(path: Path | None, home: Path) -> Survey:
    """Lists `path`, or this package's own source. Shallow files come first, which matters if there are too many."""
    if path is None:
        root = Path(__file__).resolve().parents[2]
        found = Survey(root, "felix-agents", [root / name for name in _OWN_FOLDERS if (root / name).is_dir()])
    else:
        path = path.resolve()
        found = Survey(path if path.is_dir() else path.parent, visible(str(path)), [path])
    folders = deque(start for start in found.starts if start.is_dir())
    found.files += [start.name for start in found.starts if not start.is_dir()]
    while folders and len(found.files) <= MAX_FILES:
        folder = folders.popleft()
        try:
            with os.scandir(folder) as entries:
                children = sorted((Path(entry), entry.is_dir(follow_symlinks=False)) for entry in entries)
        except OSError:
            found.files.append(str(folder.relative_to(found.root)))
            continue
        for child, is_folder in children:
            if not is_folder:
                found.files.append(str(child.relative_to(found.root)))
            elif child == home or _is_not_source(child):
                found.skipped.append(str(child.relative_to(found.root)))
            else:
                folders.append(child)
    found.cut_short = len(found.files) > MAX_FILES
    found.files = sorted(found.files[:MAX_FILES])
    return found


def _is_not_source(folder: Path) -> bool:
    return folder.name in _NOT_SOURCE or any(os.path.lexists(folder / marker) for marker in _MARKERS)
