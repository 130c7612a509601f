"""The user's repository. Only its objects and our own refs are written: never its checkout or its index."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from agents_run.backlog.git import Git, GitFailed
from agents_run.sandbox.policy import real
from felix_broker.core.errors import Refused

GITLINK = "160000"

_LEAST_GIT = (2, 38)
"""It has `merge-tree --write-tree`, which merges with no checkout."""
_MARKER = re.compile(rb"^\+(<{7}|>{7}) ", re.MULTILINE)
_DIVIDER = re.compile(rb"^\+={7}\r?$", re.MULTILINE)
_UNDERLINED = (".md", ".rst", ".adoc")


class Edit(NamedTuple):
    path: str
    old_mode: str
    new_mode: str
    old_object: str


class Merge(NamedTuple):
    tree: str
    """With each conflict marked."""
    conflicts: list[str]


class Repository:
    def __init__(self, folder: Path) -> None:
        """The one that `folder` is in. Raises `Refused`, with what to do."""
        _require_git()
        if not folder.is_dir():
            raise Refused("invalid", f"The repository {folder} is not a folder.")
        try:
            places = Git(folder)("rev-parse", "--path-format=absolute", "--show-toplevel", "--git-common-dir")
        except GitFailed as failure:
            if "not a git repository" in failure.said:
                advice = "Go to one, or make one here with `git init`, and commit your files."
                raise Refused("invalid", f"{folder} is not in a git repository. {advice}") from None
            raise Refused("invalid", f"{folder} is not in a checkout that git can use: {failure.said}") from None
        self.root, self.common = (real(Path(each)) for each in places.split("\n"))
        self.git = Git(self.root)
        self.ours = self.common / "felix" / "backlog"
        """Where clones are kept."""

    def require_ready(self) -> None:
        if self.resolve("HEAD") is None:
            advice = 'Make the first with `git add --all && git commit --allow-empty -m "Begin"`.'
            raise Refused("invalid", f"{self.root} has no commit yet, so there is nothing to branch from. {advice}")
        if not all(self.git.maybe("var", f"GIT_{role}_IDENT") for role in ("AUTHOR", "COMMITTER")):
            raise Refused(
                "invalid",
                "Changes are committed under your name, and git has no identity for you. Set one:\n"
                '  git config --global user.name "Your Name"\n  git config --global user.email you@example.org',
            )

    def resolve(self, name: str) -> str | None:
        return self.git.maybe("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")

    def current_branch(self) -> str | None:
        ref = self.git.maybe("symbolic-ref", "--quiet", "HEAD")
        return ref and ref.removeprefix("refs/heads/")

    def tree(self, commit: str) -> str:
        return self.git("rev-parse", "--verify", f"{commit}^{{tree}}")

    def empty_tree(self) -> str:
        return self.git("hash-object", "-t", "tree", "--stdin")

    def contains(self, commit: str, ancestor: str) -> bool:
        return commit == ancestor or self.git.maybe("merge-base", "--is-ancestor", ancestor, commit) is not None

    def commit(self, tree: str, parents: Sequence[str], message: str) -> str:
        links = (word for parent in parents for word in ("-p", parent))
        text = message.replace("\0", "").encode(errors="replace")
        return self.git("-c", "i18n.commitEncoding=UTF-8", "commit-tree", *links, tree, stdin=text)

    def merge(self, ours: str, theirs: str) -> Merge:
        options = ("--write-tree", "-z", "--name-only", "--no-messages")
        done = self.git.run("-c", "merge.directoryRenames=false", "merge-tree", *options, ours, theirs, codes=(0, 1))
        tree, *paths = os.fsdecode(done.stdout).split("\0")
        if not tree:
            raise GitFailed("merge-tree", done.stderr.decode(errors="replace").strip())
        return Merge(tree, [*filter(None, paths)] or ["."] * done.returncode)

    def rebase(self, work: str, base: str, tip: str) -> Merge:
        """The tree of `tip` with what `work` changed in `base`, its parent."""
        if base == tip:
            return Merge(self.tree(work), [])
        # A stand-in makes `base` the common ancestor, even if the branch has been rewritten since.
        return self.merge(self.commit(f"{tip}^{{tree}}", [base], "The branch\n"), work)

    def has_edits_of(self, tip: str, commit: str) -> bool:
        """Whether picking `commit` would add nothing to `tip`, but for lines that have been edited again since."""
        tree, conflicts = self.rebase(commit, f"{commit}^", tip)
        return all(edit.path in conflicts for edit in self.edits(tip, tree))

    def edits(self, old: str, new: str, pathspecs: Sequence[str] = ()) -> list[Edit]:
        """A rename is a removal and an addition."""
        items = self.git.items("diff-tree", "-r", "-z", "--ignore-submodules=none", old, new, "--", *pathspecs)
        facts = (each.removeprefix(":").split() for each in items[::2])
        return [Edit(path, *each[:3]) for each, path in zip(facts, items[1::2], strict=True)]

    def undo(self, commit: str, edits: Iterable[Edit]) -> str:
        """Its tree without these edits."""
        entries = "".join(f"{e.old_mode} {e.old_object}\t{e.path}\0" for e in sorted(edits, key=lambda e: e.old_mode))
        with tempfile.TemporaryDirectory(prefix="felix-") as folder:
            git = replace(self.git, env={"GIT_INDEX_FILE": f"{folder}/index"})
            whole = ("-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false")
            git(*whole, "read-tree", commit)
            git(*whole, "update-index", "-z", "--index-info", stdin=os.fsencode(entries))
            return git(*whole, "write-tree")

    def diff(self, old: str, new: str, *options: str) -> str:
        done = self.git.run("-c", "core.quotePath=false", "diff-tree", "-r", "--find-renames", *options, old, new)
        return done.stdout.decode(errors="replace")

    def marked(self, old: str, new: str, conflicted: Sequence[str]) -> list[str]:
        """The files to which `new` adds a conflict marker. In prose, or with no conflict, `=======` is an underline."""

        def has_marker(path: str) -> bool:
            patch = self.git.run("diff-tree", "-r", "-U0", old, new, "--", f":(literal){path}").stdout
            divided = path in conflicted and not path.endswith(_UNDERLINED) and _DIVIDER.search(patch)
            return bool(_MARKER.search(patch) or divided)

        suspects = self.git.items("diff-tree", "-r", "-z", "--name-only", "-G^(<{7} |>{7} |={7}.?$)", old, new)
        return list(filter(has_marker, suspects))

    def uncommitted(self) -> list[str]:
        """Of the tracked files."""
        return [each[3:] for each in self.git.items("status", "--porcelain", "-z", "--no-renames", "-uno")]

    def untracked(self, *pathspecs: str, whole_folders: bool = False) -> list[str]:
        """Ignored files too."""
        return self.git.items("ls-files", "-z", "--others", *["--directory"] * whole_folders, "--", *pathspecs)


def _require_git() -> None:
    if shutil.which("git") is None:
        raise Refused("invalid", "A backlog needs git, which is not on PATH. Install it.")
    said = Git(Path("/"))("version")
    if tuple(map(int, re.findall(r"\d+", said)[:2])) < _LEAST_GIT:
        raise Refused("invalid", f"A backlog needs git {_LEAST_GIT[0]}.{_LEAST_GIT[1]} or later, and this is {said}.")
