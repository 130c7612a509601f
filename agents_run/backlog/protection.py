"""Which edits of a diff a backlog turns away."""

from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from agents_run.backlog.repository import GITLINK, Edit, Repository
from felix_broker.core.errors import Refused
from felix_broker.core.globs import ANY_DEPTH, covers, folded


class Forbidden(NamedTuple):
    edit: Edit
    reason: str


class Protection:
    def __init__(
        self, repository: Repository, globs: Sequence[str], own_files: Sequence[str], untracked: Sequence[str]
    ) -> None:
        self._repository = repository
        self._pathspecs = {glob: _pathspecs(glob, str(repository.root)) for glob in globs}
        self._named = dict.fromkeys(map(folded, untracked), "It is one of the user's untracked files")
        self._named |= dict.fromkeys(map(folded, own_files), "It is the manifest, or a file that it names")

    def forbidden(self, old: str, new: str, grants: Sequence[str] = (ANY_DEPTH,)) -> list[Forbidden]:
        """`grants` are the coder's for `lease.take`."""
        protected, granted = self._protected(old, new), [folded(each) for each in grants]

        def reason(edit: Edit) -> str | None:
            path = PurePosixPath(folded(edit.path))
            if edit.path in protected:
                return "It is protected"
            if GITLINK in (edit.old_mode, edit.new_mode):
                return "It is a submodule, or a repository of its own"
            if ANY_DEPTH not in granted and not any(covers(each, str(path)) for each in granted):
                return "It is outside the coder's `lease.take` grants"
            return next(filter(None, (self._named.get(str(each)) for each in (path, *path.parents))), None)

        return [Forbidden(edit, why) for edit in self._repository.edits(old, new) if (why := reason(edit))]

    def idle_globs(self, commit: str) -> list[str]:
        """Those that match no file, which may be a slip."""
        nothing = self._repository.empty_tree()
        return [glob for glob, specs in self._pathspecs.items() if not self._repository.edits(nothing, commit, specs)]

    def protected_in(self, commit: str) -> set[str]:
        return self._protected(self._repository.empty_tree(), commit)

    def _protected(self, old: str, new: str) -> set[str]:
        pathspecs = [each for specs in self._pathspecs.values() for each in specs]
        return {edit.path for edit in self._repository.edits(old, new, pathspecs)} if pathspecs else set()


def _pathspecs(glob: str, root: str) -> list[str]:
    """As in `.gitignore`, a bare name matches at any depth, and a folder covers all that is in it."""
    text = glob.strip().replace("\\", "/").replace(f"{root}/", "/", 1)
    path = PurePosixPath(text.lstrip("/"))
    if ".." in path.parts or text.startswith("!"):
        raise Refused("invalid", f"protect: give {glob!r} from the repository's root and with no `!`, as in tests/**.")
    pattern = ANY_DEPTH if not path.parts else str(path) if "/" in text.rstrip("/") else f"{ANY_DEPTH}/{path}"
    return [f":(glob,icase){pattern}", f":(glob,icase){pattern}/{ANY_DEPTH}"]
