"""A place for one clone at a time: it is filled, worked in, and its work is taken out as a bundle."""

import os
import shutil
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from agents_run.backlog.checkouts import Checkouts
from agents_run.backlog.folders import Mirror, remove
from agents_run.backlog.git import NO_CONFIG, GitFailed, in_thread
from agents_run.backlog.job import Job, confined_like
from agents_run.manifest.clone import Clone
from agents_run.manifest.schema import AgentSpec
from agents_run.sandbox.commands import run_in
from agents_run.sandbox.control import SandboxEnded
from agents_run.sandbox.environment import baseline, for_a_shell, shell
from agents_run.sandbox.policy import real, within
from agents_run.sandbox.printing import QUIET, as_shown
from agents_run.sandbox.sandbox import Sandbox
from agents_run.sandbox.site import Site
from agents_run.worker.attempts import AttemptError, CannotWork, Crowded
from agents_run.worker.process import Exit
from felix_broker.client.agent import Agent
from felix_broker.core import limits
from felix_broker.core.errors import Refused

OUTPUT_CHARS = 12_000

_OBJECTS = Path("/felix/objects")
_BUNDLING_S = 600
# The first line is for ignored files that the coder added by force.
_BUNDLE = """
GIT_INDEX_FILE=.git/agents-index git ls-files -z --cached --ignored --exclude-standard |
    git update-index -z --add --remove --stdin
set -e
git add --all
tree=$(git write-tree)
git update-ref HEAD "$(git -c user.name=felix -c user.email=felix@felix.invalid commit-tree -p HEAD -m Work "$tree")"
git bundle create --quiet - HEAD^..HEAD
"""


class Failure(NamedTuple):
    line: str
    how: str
    output: str
    timed_out: bool

    def __str__(self) -> str:
        return f"`{self.line}` {self.how}" + (f":\n{self.output}" if self.output else ".")


@dataclass(frozen=True)
class Shared:
    """What all the slots of a backlog have in common."""

    job: Job
    checkouts: Checkouts
    folder: Path
    cache: Path
    """The package cache of which each has a copy."""
    scratch: str


class Slot:
    def __init__(self, shared: Shared, name: str, spec: AgentSpec) -> None:
        job, objects = shared.job, shared.checkouts.objects
        self.folder, self._shared = shared.folder / name, shared
        work, self._indexes, cache = (self.folder / part for part in ("work", "indexes", "cache"))
        for part in (work, self._indexes, cache):
            part.mkdir(parents=True)
        if sys.platform == "linux" and job.manifest.sandbox_of(spec):
            mounted = {_OBJECTS / str(number): each for number, each in enumerate(objects)}
            self.clone = Clone(work, job.repository.root, cache, mounted, job.lent, job.repository.ours)
        else:
            self.clone = Clone(work, work, cache, {each: each for each in objects}, (), job.repository.ours)
        self.clone.programs = job.outside_programs
        self._usual_env = {} if self.clone.is_mounted else _without_the_checkout(work, job.repository.root)
        # Its own programs never get the variables of the task in hand.
        untold = replace(self.clone, env=self._usual_env)
        self._site = Site(job.manifest, confined_like(spec), job.file.parent, job.file, shared.scratch, untold)
        self._cache = Mirror(cache)
        self.ignored: list[str] = []
        """What is in the clone, and is no part of anybody's work."""

    async def fill(self, head: str, tree: str) -> None:
        await in_thread(self._fill, head, tree)

    async def set_up(self, agent: Agent, head: str, tree: str) -> Failure | None:
        """For an agent to work in."""
        if not (lines := self._shared.job.options.setup):
            return None
        failure = await self.run(agent, lines)
        self.ignored += await in_thread(self._shared.checkouts.after_setup, self.clone, self._indexes, tree)
        await in_thread(self._write_git_dir, head)
        return failure

    def tell(self, env: dict[str, str]) -> None:
        """Gives these variables to the programs that start in it from now on."""
        self.clone.env = self._usual_env | env

    async def run(self, agent: Agent, lines: Sequence[str]) -> Failure | None:
        """Each in a shell, until one fails. A host that is refused goes on the log under `agent`."""
        seconds = self._site.spec.limits.seconds
        env = QUIET | for_a_shell(self._site.spec.env, self.clone.seen_at)
        async with self._sandbox(agent) as sandbox:
            for line in lines:
                # Of stderr only the end is kept, so there is no limit to what a check may print.
                command = [shell(), "-ec" if "\n" in line.strip() else "-c", f"exec >&2; {line}"]
                if (ended := await _run(sandbox, command, env, seconds)).code or ended.timed_out:
                    said = agent.masker.mask("\n".join([as_shown(ended.stderr_tail).strip(), *sandbox.notices()]))
                    return Failure(line.strip(), ended.how(seconds), said.strip()[-OUTPUT_CHARS:], ended.timed_out)
        return None

    async def harvest(self, agent: Agent, head: str) -> str:
        """The tree of what is in the clone now, committed or not. Raises `AttemptError`."""
        await in_thread(self._renew_git_dir, head)
        async with self._sandbox(agent) as sandbox:
            ended = await _run(sandbox, ["sh", "-c", _BUNDLE], baseline() | NO_CONFIG, _BUNDLING_S)
        if ended.overflowed:
            size = limits.ARTIFACT_BYTES // limits.MIB
            raise AttemptError(f"The work is over {size} MiB. Remove what was built or downloaded, or ignore it.")
        if ended.code:
            raise AttemptError(f"The work could not be committed: {as_shown(ended.stderr_tail).strip()[-2_000:]}")
        return await in_thread(self._unbundle, bytes(ended.stdout))

    def share_cache(self) -> None:
        """Makes its cache the one that every slot copies."""
        Mirror(self._shared.cache).renew(self.clone.cache)

    def _fill(self, head: str, tree: str) -> None:
        job, clone = self._shared.job, self.clone
        self.tell({})
        self._shared.checkouts.reset(clone, self._indexes, head, tree)
        self._cache.renew(self._shared.cache)
        for name in job.copied:
            # A link in the tree must not lead the copy out of the clone.
            if real(copy := clone.folder / name) == copy and not os.path.lexists(copy):
                try:
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy2(job.repository.root / name, copy)
                except (FileExistsError, NotADirectoryError, FileNotFoundError):
                    continue  # a file stands in its way, or the user has removed it
        self.ignored = [*job.lent, *job.copied]
        self._write_git_dir(head)

    def _write_git_dir(self, head: str) -> None:
        index = self._indexes / "index"
        self._shared.checkouts.write_git_dir(self.clone.folder / ".git", self.clone, index, head, self.ignored)

    def _renew_git_dir(self, head: str) -> None:
        """The coder's hooks and config go here. Only its index is kept, unread."""
        self.clone.folder.chmod(0o755)
        index, aside = self.clone.folder / ".git/index", self.folder / "agents-index"
        remove(aside)
        if real(index) == index and os.path.isfile(index) and os.access(index.parent, os.W_OK):  # noqa: PTH113
            index.rename(aside)
        self._write_git_dir(head)
        if aside.exists():
            aside.rename(index.with_name(aside.name))

    def _unbundle(self, bundle: bytes) -> str:
        repository, (header, _, pack) = self._shared.job.repository, bundle.partition(b"\n\n")
        commit = header.rpartition(b"\n")[2].partition(b" ")[0].decode(errors="replace")
        try:
            repository.git("unpack-objects", "-q", "--strict", stdin=pack)
            return repository.tree(commit if commit.isalnum() else "-")
        except GitFailed as failure:
            raise AttemptError(f"Git does not accept the work: {failure.said}") from None

    @asynccontextmanager
    async def _sandbox(self, agent: Agent) -> AsyncIterator[Sandbox]:
        """One that cannot start is no fault of the change's, so it stops the run."""
        try:
            async with self._site.open(agent, []) as sandbox:
                yield sandbox
        except CannotWork as error:
            raise error.refusal from None
        except (AttemptError, Crowded) as error:
            raise Refused("sandbox_unavailable", str(error)) from None


async def _run(sandbox: Sandbox, command: Sequence[str], env: dict[str, str], seconds: float) -> Exit:
    try:
        return await run_in(sandbox, command, b"", env, seconds)
    except (SandboxEnded, OSError) as error:
        return Exit(code=1, stderr_tail=str(error).encode(errors="replace"))


def _without_the_checkout(clone: Path, root: Path) -> dict[str, str]:
    """The user's own environment would test the user's own files, through an editable install."""
    search = [each for each in os.environ.get("PATH", os.defpath).split(os.pathsep) if not within(Path(each), [root])]
    return {"PATH": os.pathsep.join([f"{clone}/.venv/bin", *search]), "VIRTUAL_ENV": f"{clone}/.venv"}
