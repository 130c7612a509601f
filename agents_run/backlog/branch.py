"""The branch on which changes land, and the refs that keep their work until then."""

import hashlib
import re
from dataclasses import replace
from itertools import count
from pathlib import Path

from agents_run.backlog.git import GitFailed
from agents_run.backlog.repository import Repository
from felix_broker.core.errors import Refused
from felix_broker.core.wording import excerpt

TRAILER = "Felix-Change"
BRANCH_GONE = "branch_gone"

_BODY_CHARS = 4_000
_SLUG_CHARS = 48
_REMOTE_S = 300
# Git reads no trailer below a line of dashes.
_MISLEADING = re.compile(rf"^(?=[^\S\n]*{TRAILER}\s*:|---)", re.IGNORECASE | re.MULTILINE)


class Branch:
    def __init__(self, repository: Repository, run: str, name: str) -> None:
        self.name, self.ref = name, f"refs/heads/{name}"
        self._repository, self._git, self._run = repository, repository.git, run
        self._remote_git = replace(repository.git, hooks=True, timeout_s=_REMOTE_S)

    def tip(self) -> str:
        if (tip := self._repository.resolve(self.ref)) is None:
            raise Refused(BRANCH_GONE, f"The branch {self.name} has been deleted. Bring it back to go on.")
        return tip

    def move(self, new: str, old: str | None) -> bool:
        """Only if it is still at `old`, or with none if it does not exist."""
        try:
            self._git("update-ref", "--no-deref", "-m", f"felix: {self._run}", self.ref, new, old or "")
        except GitFailed:
            if self._repository.resolve(self.ref) == old:
                raise
            return False
        return True

    def user(self) -> str | None:
        """The worktree that has it checked out, or is rebasing or bisecting it."""
        folder = None
        for line in self._git.items("worktree", "list", "--porcelain", "-z"):
            folder = line.removeprefix("worktree ") if line.startswith("worktree ") else folder
            if line == f"branch {self.ref}" and folder and Path(folder).exists():
                return folder
        common = self._repository.common
        for place in (common, *common.glob("worktrees/*")):
            for file in (place / name for name in ("rebase-merge/head-name", "rebase-apply/head-name", "BISECT_START")):
                if file.is_file() and file.read_bytes().strip().decode(errors="replace") in (self.ref, self.name):
                    return str(place)
        return None

    def landed(self, tip: str, since: str | None = None) -> dict[str, str]:
        return landed_in(self._repository, self._run, tip, since)

    def message(self, change: str, title: str, body: str) -> str:
        return f"{plain_message(title, body)}\n{TRAILER}: {self._run}/{change}\n"

    def work_ref(self, change: str) -> str:
        slug = re.sub(r"[^\w-]+", "-", change, flags=re.ASCII)[:_SLUG_CHARS]
        suffix = "" if slug == change else f"-{hashlib.sha256(change.encode()).hexdigest()[:6]}"
        return f"refs/felix/{self._run}/{slug}{suffix}"

    def keep(self, change: str, commit: str | None) -> None:
        """With no commit, the ref goes."""
        ref = self.work_ref(change)
        self._git("update-ref", *((ref, commit) if commit else ("-d", ref)))

    def kept(self) -> dict[str, str]:
        lines = self._git("for-each-ref", "--format=%(refname) %(objectname)", f"refs/felix/{self._run}/")
        return dict(line.split(" ") for line in lines.split("\n") if line)

    def push(self, remote: str, commit: str) -> None:
        self._remote_git("push", "--no-follow-tags", "--recurse-submodules=no", "--", remote, f"{commit}:{self.ref}")

    def fetch(self, remote: str) -> str | None:
        """Where the remote has it. No ref is changed."""
        if not (listed := self._remote_git("ls-remote", "--", remote, self.ref)):
            return None
        options = ("--no-write-fetch-head", "--no-tags", "--refmap=", "--recurse-submodules=no")
        self._remote_git("fetch", *options, "--", remote, self.ref)
        return self._repository.resolve(listed.split()[0])


def plain_message(title: str, body: str) -> str:
    """Nothing in it can pass for the trailer."""
    body = body.replace("\0", "").strip()
    body = body if len(body) <= _BODY_CHARS else f"{body[:_BODY_CHARS]}…"
    return _MISLEADING.sub("> ", "\n\n".join(filter(None, [excerpt(title.replace("\0", ""), 1_024), body]))) + "\n"


def landed_in(repository: Repository, run: str, tip: str, since: str | None = None) -> dict[str, str]:
    """The commit of each of the run's changes that `tip` holds."""
    start, landed = f"{TRAILER}: {run}/", dict[str, str]()
    options = ("-z", "--no-show-signature", "--encoding=UTF-8", "--format=%H%n%B", "-F", f"--grep={start}")
    log = repository.git.run("log", *options, tip, *([f"^{since}"] if since else []), "--").stdout
    for entry in log.decode(errors="replace").split("\0"):
        commit, *lines = map(str.strip, entry.split("\n"))  # a squash indents the messages that it quotes
        landed |= {line.removeprefix(start).strip(): commit for line in lines if line.startswith(start)}
    return landed


def free_name(repository: Repository, run: str) -> str:
    """`felix/RUN`, unless the user has a branch that is in its way."""
    refs = repository.git("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads/").split("\n")
    taken = {name.casefold() for name in refs}
    stem = f"felix-{run}" if "felix" in taken else f"felix/{run}"
    names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))

    def will_do(name: str) -> bool:
        if name in refs:
            return bool(landed_in(repository, run, f"refs/heads/{name}"))
        return not any(f"{each}/".startswith(f"{name.casefold()}/") for each in taken)

    return next(filter(will_do, names))


def check_name(repository: Repository, name: str) -> None:
    if name.startswith("-") or name == "HEAD" or repository.git.maybe("check-ref-format", f"refs/heads/{name}") is None:
        raise Refused("invalid", f"branch: git allows no branch called {name!r}. Choose a name such as felix/tonight.")
    if repository.git.maybe("symbolic-ref", "--quiet", f"refs/heads/{name}"):
        raise Refused("invalid", f"branch: {name} only stands for another branch. Name that one.")
    for other in repository.git("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads/").split("\n"):
        if other.startswith(f"{name}/") or name.startswith(f"{other}/"):
            raise Refused("invalid", f"branch: git cannot have {name} beside your branch {other}. Choose another name.")
