"""Paths as people type them."""

from pathlib import Path

from felix_broker.core.errors import Refused


def expand_user(path: str | Path, source: str = "The path") -> Path:
    """`source` says where the path came from, for the refusal of a `~name` that is nobody's."""
    try:
        return Path(path).expanduser()
    except (RuntimeError, ValueError):
        problem = f"{source} {str(path)!r} starts with {Path(path).parts[0]!r}, which is no user's home folder here."
        raise Refused("invalid", f"{problem} Write ~/ for your own, or ./~ for a name that starts with ~.") from None
