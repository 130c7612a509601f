"""The run that `agents-run backlog` resumes when it is given none: the last one for the same list and branch."""

from agents_run.backlog.changes import digest_of
from agents_run.backlog.repository import Repository
from felix_broker.core.errors import Refused


def remembered_run(repository: Repository, new_name: str, about: list[str | None], *, afresh: bool = False) -> str:
    """`about` is what tells this backlog from the repository's others."""
    file = repository.ours / f"{digest_of([str(repository.root), *about])}.run"
    try:
        if afresh or not (file.is_file() and file.read_text()):
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(new_name)
        return file.read_text()
    except OSError as error:
        raise Refused("invalid", f"{repository.ours} cannot be written: {error.strerror}.") from None
