"""Work on folders that an agent has had: no link in them is followed, and no permission is in the way."""

import os
import shutil
import stat
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

Stamp = tuple[int, int] | None
"""Of a file, its inode and the time of its last change, which no program can set. A folder has none."""


def remove(path: Path | str) -> None:
    try:
        if stat.S_ISDIR(os.lstat(path).st_mode):
            shutil.rmtree(path)
        else:
            os.unlink(path)  # noqa: PTH108
    except FileNotFoundError:
        pass
    except (OSError, RecursionError):
        # Unlike Python, these cope with any depth.
        subprocess.run(["chmod", "-R", "u+rwx", path], capture_output=True)
        subprocess.run(["rm", "-rf", path], capture_output=True)


def sweep(folder: Path, keeps: Callable[[os.DirEntry[str]], bool]) -> Iterator[os.DirEntry[str]]:
    """Removes each entry that is not kept, or is a pipe, socket or device, and gives the rest, parents first."""
    waiting = [str(folder)]
    while waiting:
        if os.lstat(place := waiting.pop()).st_mode & stat.S_IRWXU != stat.S_IRWXU:
            os.chmod(place, 0o755)  # noqa: PTH101
        with os.scandir(place) as entries:
            found = list(entries)
        for entry in found:
            is_folder = entry.is_dir(follow_symlinks=False)
            if (is_folder or entry.is_file(follow_symlinks=False) or entry.is_symlink()) and keeps(entry):
                waiting += [entry.path] * is_folder
                yield entry
            else:
                remove(entry.path)


class Mirror:
    """A private copy of a folder. Renewing it copies only what was touched."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._stamps: dict[str, Stamp] = {}

    def renew(self, source: Path) -> None:
        try:
            intact = {entry.path for entry in sweep(self._folder, self._is_untouched)}
        except OSError:
            remove(self._folder)
            self._folder.mkdir()
            intact = set()
        for entry in sweep(source, lambda _: True):
            if (copy := str(self._folder) + entry.path.removeprefix(str(source))) in intact:
                continue
            if entry.is_dir(follow_symlinks=False):
                Path(copy).mkdir()
            else:
                shutil.copy2(entry.path, copy, follow_symlinks=False)
            self._stamps[copy] = _stamp(copy)

    def _is_untouched(self, entry: os.DirEntry[str]) -> bool:
        return entry.path in self._stamps and self._stamps[entry.path] == _stamp(entry.path)


def _stamp(path: str) -> Stamp:
    facts = os.lstat(path)
    return None if stat.S_ISDIR(facts.st_mode) else (facts.st_ino, facts.st_ctime_ns)
