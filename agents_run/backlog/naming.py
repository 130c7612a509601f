"""The run that `agents-run backlog` resumes when it is given none: the last one for the same list and branch."""

from agents_run.backlog.changes import digest_of
from agents_run.backlog.repository import Repository
from felix_broker.core.errors import Refused


class LastRun:
    def __init__(self, repository: Repository, about: list[str | None]) -> None:
        """`about` is what tells this backlog from the repository's others."""
        self._file = repository.ours / f"{digest_of([str(repository.root), *about])}.run"

    def get(self) -> str | None:
        return (self._file.read_text() or None) if self._file.is_file() else None

    def set(self, run: str) -> None:
        try:
            self._file.parent.mkdir(parents=True, exist_ok=True)
            self._file.write_text(run)
        except OSError as error:
            raise Refused("invalid", f"{self._file.parent} cannot be written: {error.strerror}.") from None
