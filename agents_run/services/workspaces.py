"""Each thread's private copy of its version's files. It lasts while the thread's turns stay with this runner."""

import asyncio
import itertools
import shutil
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from agents_run.runner.loading import Loaded

_KEPT = 200
_KEPT_S = 3_600


@dataclass
class _Copy:
    folder: Path
    born_ms: int
    """The thread's. One that was deleted and begun again has the same name."""
    turn: int
    left_at: float = 0


class Workspaces:
    def __init__(self, loaded: Loaded, root: Path) -> None:
        self._loaded, self._root = loaded, root
        self._idle: dict[str, _Copy] = {}
        self._numbers = itertools.count(1)
        self._are_needed = loaded.touches_files

    @asynccontextmanager
    async def of(self, run: str, born_ms: int, turn: int) -> AsyncIterator[Loaded]:
        """The manifest as it stands in the thread's copy. Where no agent can touch a file, none is made."""
        if not self._are_needed:
            yield self._loaded
            return
        copy = self._idle.pop(run, None)
        if copy is not None and (copy.born_ms != born_ms or turn - copy.turn > 1):
            await _remove(copy)
            copy = None
        if copy is None:
            copy = _Copy(self._root.with_name(f"thread-{next(self._numbers)}"), born_ms, turn)
            ignored = shutil.ignore_patterns("__pycache__")
            await asyncio.to_thread(shutil.copytree, self._root, copy.folder, ignore=ignored)
        try:
            yield replace(self._loaded, file=copy.folder / self._loaded.file.relative_to(self._root))
        finally:
            copy.turn, copy.left_at, self._idle[run] = turn, time.monotonic(), copy
            await self.remove(list(self._idle)[:-_KEPT])

    async def remove(self, runs: Iterable[str]) -> None:
        for copy in [self._idle.pop(run) for run in runs if run in self._idle]:
            await _remove(copy)

    async def keep_tidy(self, every_s: float) -> None:
        while True:
            await asyncio.sleep(every_s)
            await self.remove([run for run, copy in self._idle.items() if copy.left_at + _KEPT_S < time.monotonic()])


async def _remove(copy: _Copy) -> None:
    await asyncio.to_thread(shutil.rmtree, copy.folder, ignore_errors=True)
