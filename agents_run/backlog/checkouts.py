"""Puts a tree into a clone's folder, whatever an agent left there, and writes only the files that differ.

The index and the `.git` with which this is done are kept outside the clone. The one inside is written afresh each time,
for the agent's own use, and nothing outside the sandbox reads it.
"""

import os
import re
import shutil
import stat
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from agents_run.backlog.changes import digest_of
from agents_run.backlog.folders import remove, sweep
from agents_run.backlog.git import NO_CONFIG, Git, GitFailed
from agents_run.backlog.repository import GITLINK, Repository
from agents_run.manifest.clone import Clone
from agents_run.sandbox.policy import real

_ALWAYS_IGNORED = b"__pycache__/\n"
_NESTED_SUBMODULES = 8


class Checkouts:
    def __init__(self, repository: Repository, folder: Path, branch: str, base: str | None) -> None:
        """`folder` is for its own files. A clone has the tags, `base`, and `branch` as its own."""
        git, self._git_dir, self._branch = repository.git, folder / ".git", f"refs/heads/{branch}"
        self.objects = list(dict.fromkeys(_object_folders(repository)))
        """The repository's, those that it borrows from, and its submodules'."""
        hashes = git("rev-parse", "--show-object-format")
        Git(folder, NO_CONFIG)("init", "--quiet", "--template=", f"--object-format={hashes}")
        _write(self._git_dir / "objects/info/alternates", _lines(self.objects))
        names = ["refs/tags/", *([f"refs/heads/{base}"] if base and base != branch else [])]
        self._refs = git.run("for-each-ref", "--format=%(objectname) %(refname)", *names).stdout
        self._shallow = b"".join(_read(each.parent / "shallow") for each in self.objects)
        usual = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git/ignore")
        own = repository.root / (git.maybe("config", "--path", "core.excludesFile") or usual)
        self._ignored = b"\n".join([_read(own), _read(repository.common / "info/exclude"), _ALWAYS_IGNORED])

    def reset(self, clone: Clone, indexes: Path, head: str, tree: str) -> None:
        """Afterwards `tree` is staged, on top of `head`."""
        try:
            deque(sweep(clone.folder, _is_left_to_git), maxlen=0)
            self._check_out(clone, clone.folder, indexes, head, tree)
        except (OSError, GitFailed):
            for folder in (clone.folder, indexes):
                remove(folder)
                folder.mkdir()
            self._check_out(clone, clone.folder, indexes, head, tree)

    def after_setup(self, clone: Clone, indexes: Path, tree: str) -> list[str]:
        """Undoes what was done to tracked files, and gives the files that were added. Neither is the coder's work."""
        git = self._git(clone.folder, indexes / "index")
        git("read-tree", "-u", "--reset", tree)
        return git.items("ls-files", "-z", "--others", "--directory", "--no-empty-directory", "--exclude-standard")

    def write_git_dir(self, folder: Path, clone: Clone, index: Path, head: str, ignored: Sequence[str] = ()) -> None:
        """In place of whatever is there."""
        self._write_bare_bones(folder, clone, index, f"ref: {self._branch}")
        _write(folder / self._branch, _lines([head]))
        _write(folder / "packed-refs", self._refs)
        literally = (re.sub(r"[\\*?\[ ]", r"\\\g<0>", path).replace("\n", "?") for path in ignored)
        _write(folder / "info/exclude", self._ignored + _lines(f"/{path}" for path in literally))

    def _write_bare_bones(self, folder: Path, clone: Clone, index: Path, head: str) -> None:
        remove(folder)
        (folder / "refs/heads").mkdir(parents=True)
        _write(folder / "objects/info/alternates", _lines(clone.objects))
        _write(folder / "HEAD", _lines([head]))
        if self._shallow:
            _write(folder / "shallow", self._shallow)
        shutil.copy(self._git_dir / "config", folder)
        # With its time, by which git knows the files that may have changed just after it was written.
        shutil.copy2(index, folder / "index")

    def _check_out(self, clone: Clone, folder: Path, indexes: Path, head: str, tree: str, depth: int = 0) -> None:
        index = indexes / (digest_of(str(folder.relative_to(clone.folder))) if depth else "index")
        git = self._git(folder, index)
        had_submodules = (folder / ".gitmodules").exists()
        git("clean", "-ffdxq")
        git("read-tree", "-u", "--reset", tree)
        if had_submodules:
            git("clean", "-ffdxq")  # one may be a submodule no longer
        if depth:
            self._write_bare_bones(folder / ".git", clone, index, head)
        for path, commit in _submodules(git) if (folder / ".gitmodules").exists() else ():
            if real(inner := folder / path) != inner:
                raise OSError(f"{inner} is a link")
            if depth < _NESTED_SUBMODULES and git.maybe("cat-file", "-e", commit) is not None:
                self._check_out(clone, inner, indexes, commit, commit, depth + 1)
            else:
                remove(inner)
                inner.mkdir()

    def _git(self, folder: Path, index: Path) -> Git:
        places = {"GIT_DIR": self._git_dir, "GIT_WORK_TREE": folder, "GIT_INDEX_FILE": index}
        return Git(folder, NO_CONFIG | {name: str(path) for name, path in places.items()})


def _is_left_to_git(entry: os.DirEntry[str]) -> bool:
    """Git would not notice a file that was locked in the second in which it was written."""
    is_locked = entry.is_file(follow_symlinks=False) and ~entry.stat().st_mode & (stat.S_IRUSR | stat.S_IWUSR)
    return entry.name.lower() != ".git" and not is_locked


def _submodules(git: Git) -> Iterator[tuple[str, str]]:
    for entry in git.items("ls-files", "-z", "--stage"):
        if entry.startswith(GITLINK):
            facts, _, path = entry.partition("\t")
            yield path, facts.split()[1]


def _object_folders(repository: Repository) -> Iterator[Path]:
    yield from _objects_of_checkout(repository.git)
    # A linked worktree has no submodules until they are asked for, and the main one's will do.
    for folder, folders, files in os.walk(repository.common / "modules"):
        if "HEAD" in files and "objects" in folders:
            yield real(Path(folder, "objects"))
            folders[:] = {"modules"}.intersection(folders)


def _objects_of_checkout(git: Git) -> Iterator[Path]:
    yield (own := real(git.folder / git("rev-parse", "--git-path", "objects")))
    borrowed = (os.fsdecode(line) for line in _read(own / "info/alternates").splitlines())
    yield from (real(own / line) for line in borrowed if line and (own / line).is_dir())
    for path, _ in _submodules(git) if (git.folder / ".gitmodules").exists() else ():
        if (git.folder / path / ".git").exists():
            with suppress(GitFailed):
                yield from _objects_of_checkout(Git(git.folder / path))


def _lines(items: Iterable[object]) -> bytes:
    return os.fsencode("".join(f"{each}\n" for each in items))


def _read(file: Path) -> bytes:
    return file.read_bytes() if file.is_file() else b""


def _write(file: Path, data: bytes) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(data)
