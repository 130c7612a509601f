"""Files that only their owner can read, and locks that the kernel drops when their holder dies."""

import fcntl
import os
import tempfile
from pathlib import Path


def open_private(path: Path, flags: int = os.O_RDWR) -> int:
    return os.open(path, flags | os.O_CREAT, 0o600)


def write_private(path: Path, text: str) -> None:
    """Replaces `path` in one step, so that neither a reader nor a crash finds half of it."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(descriptor)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)


def try_lock(descriptor: int, *, shared: bool = False) -> bool:
    """Plain `flock`, not filelock: these locks are probed, and one is handed to a child process."""
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def read_if_locked(path: Path) -> str | None:
    """The text of `path` if some process holds its lock now. A file that a dead process left gives None."""
    while True:
        try:
            with path.open(encoding="utf-8") as file:
                if not try_lock(file.fileno(), shared=True):
                    return file.read()
                # The holder may have moved its lock to a new version of the file since we opened this one.
                if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                    return None
        except (FileNotFoundError, NotADirectoryError):
            return None
