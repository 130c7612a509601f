"""Kills a worker's commands if the worker dies, even by SIGKILL, so that no task's old attempt runs beside its new one.

This file is also the helper process, which runs without site-packages: import only the standard library.
"""

import fcntl
import os
import shutil
import signal
import stat
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Self

PLACEHOLDERS = "placeholders"
"""In a sandbox's folder: a link to each placeholder that it uses."""
KEEPER, KEEPER_TEXT = ".gitignore", b"# Felix removes this when its sandboxes have ended.\n/.gitignore\n"
"""In a placeholder folder. `git clean` and `git stash -u` leave a folder that holds an ignored file, and would fail on
an empty one that is mounted."""


class Reaper:
    def __enter__(self) -> Self:
        self.folder = tempfile.mkdtemp(prefix="felix-tasks-")
        """A private one for the commands' files, which goes when they do."""
        self._helper = subprocess.Popen(
            [sys.executable, "-I", "-S", __file__, self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            bufsize=0,
            env={name: value for name, value in os.environ.items() if not name.startswith("FELIX_")},
            start_new_session=True,
        )
        return self

    def __exit__(self, *_: object) -> None:
        self._helper.communicate()

    def watch_me(self) -> None:
        """For a new group's leader, between fork and exec. If its parent told, the parent could die in between."""
        # Python has already given the child the default for SIGPIPE, which a helper that is gone would raise.
        signal.signal(signal.SIGPIPE, signal.SIG_IGN)
        self._tell(os.getpid())
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)

    def forget_the_dead(self) -> None:
        """After a failed exec, whose process had asked to be watched and whose number may now go to another."""
        self._tell(0)

    def forget(self, group: int) -> None:
        self._tell(-group)

    def _tell(self, number: int) -> None:
        assert self._helper.stdin is not None
        # The helper may have been killed or dismissed. Work goes on without it.
        with suppress(BrokenPipeError, ValueError):
            os.write(self._helper.stdin.fileno(), b"%d\n" % number)


def signal_group(group: int, number: signal.Signals) -> None:
    # macOS answers EPERM for a group that holds only zombies.
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)


def remove_placeholder(path: Path) -> None:
    """Unless some sandbox still holds it. A placeholder has the sticky bit, and one that was filled stays."""
    with suppress(OSError):
        held = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
            facts = os.fstat(held)
            if facts.st_mode & stat.S_ISVTX and os.path.samestat(facts, path.lstat()):
                with suppress(OSError):
                    if (path / KEEPER).read_bytes() == KEEPER_TEXT:
                        (path / KEEPER).unlink()
                (path.rmdir if stat.S_ISDIR(facts.st_mode) else path.unlink)()
        finally:
            os.close(held)


def _exists(group: int) -> bool:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, 0)
        return True
    return False


def _reap() -> None:
    groups: set[int] = set()
    # The input ends when the worker's end of the pipe closes, which the kernel does however the worker dies.
    for number in map(int, sys.stdin):
        if number > 0:
            groups.add(number)
        elif number < 0:
            groups.discard(-number)
        else:
            groups = set(filter(_exists, groups))
    for group in groups:
        signal_group(group, signal.SIGKILL)
    for link in Path(sys.argv[1]).glob(f"*/{PLACEHOLDERS}/*"):
        remove_placeholder(link.readlink())
    shutil.rmtree(sys.argv[1], ignore_errors=True)


if __name__ == "__main__":
    _reap()
