"""The folder of a run's clones. An attempt that is cut off leaves its clone there, and the next one goes on in it."""

import secrets
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from agents_run.backlog.changes import digest_of
from agents_run.backlog.checkouts import Checkouts
from agents_run.backlog.folders import remove
from agents_run.backlog.job import Job
from agents_run.backlog.slots import Shared, Slot
from agents_run.manifest.schema import AgentSpec
from felix_broker.core.errors import Refused

_NOTE, _PARKED = "attempt.json", "parked"
_PARTS = ("work", "indexes", _NOTE)
_REMOVED_AT_ONCE = 16


class Start(BaseModel):
    """How an attempt found its clone."""

    task: str
    base: str
    conflicts: list[str] = []
    ignored: list[str] = []
    news: str = ""
    """What the coder is told of it."""


def run_lock(job: Job, run: str) -> FileLock:
    """Held. A second process would take over the agents, and remove the clones under the first."""
    lock = FileLock(job.repository.ours / f"{run}.lock", thread_local=False)
    try:
        lock.acquire(timeout=1)
    except Timeout:
        raise Refused("conflict", f"Another process is working on the backlog {run}.", {"run": run}) from None
    except OSError as error:
        raise Refused("invalid", f"{job.repository.ours} cannot be written: {error.strerror}.") from None
    return lock


class Clones:
    _shared: Shared

    def __init__(self, job: Job, folder: Path) -> None:
        self.folder, self._job = folder, job

    def open(self, branch: str, base: str | None, scratch: str) -> None:
        # A folder of its own, since a git that a killed run had started may still be writing to the last one.
        folder = self.folder / secrets.token_hex(3)
        (cache := folder / "cache").mkdir(parents=True)
        self._shared = Shared(self._job, Checkouts(self._job.repository, folder, branch, base), folder, cache, scratch)

    def slot(self, name: str, spec: AgentSpec) -> Slot:
        return Slot(self._shared, name, spec)

    def begin(self, slot: Slot, start: Start) -> None:
        """From now on the clone holds work that is worth keeping."""
        (slot.folder / _NOTE).write_text(start.model_dump_json())

    def end(self, slot: Slot) -> None:
        remove(slot.folder / _NOTE)

    def park(self, folder: Path) -> None:
        """`folder` is a slot's, and stays fit for use."""
        if start := _start_in(folder):
            remove(place := self._parked(start.task))
            place.mkdir(parents=True)
            with suppress(FileNotFoundError):  # it was being parked or taken when the run was killed
                _move(folder, place)
                for part in _PARTS[:2]:
                    (folder / part).mkdir()

    def unpark(self, slot: Slot, task: str) -> Start | None:
        if start := _start_in(place := self._parked(task)):
            _move(place, slot.folder)
            remove(place)
            slot.ignored = start.ignored
        return start

    def forget(self, task: str) -> None:
        remove(self._parked(task))

    def tidy(self, open_tasks: Collection[str]) -> bool:
        """Removes all but the clones of these tasks. Says whether any is left."""
        for note in list(self.folder.glob(f"*/*/{_NOTE}")):
            if note.parent.parent.name != _PARKED:
                self.park(note.parent)
        kept = {place for task in open_tasks if _start_in(place := self._parked(task))}
        # Removing files is mostly waiting for the disk.
        with ThreadPoolExecutor(_REMOVED_AT_ONCE) as threads:
            list(threads.map(remove, set(self.folder.glob("*/*")) - kept))
        for folder in set(self.folder.glob("*")) - {self.folder / _PARKED} if kept else [self.folder]:
            remove(folder)
        return bool(kept)

    def _parked(self, task: str) -> Path:
        return self.folder / _PARKED / digest_of(task)


def _start_in(folder: Path) -> Start | None:
    try:
        is_whole = all((folder / part).exists() for part in _PARTS)
        return Start.model_validate_json((folder / _NOTE).read_bytes()) if is_whole else None
    except (OSError, ValidationError):
        return None


def _move(source: Path, target: Path) -> None:
    (source / "work").chmod(0o755)
    for part in _PARTS:
        remove(target / part)
        (source / part).rename(target / part)
