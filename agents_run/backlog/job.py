"""What a backlog's manifest asks for, set against its repository. Reading it changes nothing."""

import os
import sys
import zlib
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath

from agents_run.backlog import branch
from agents_run.backlog.changes import digest_of, with_ids
from agents_run.backlog.options import BacklogOptions
from agents_run.backlog.protection import Protection
from agents_run.backlog.repository import Repository
from agents_run.manifest.own_code import OwnCode
from agents_run.manifest.programs import Programs
from agents_run.manifest.schema import AgentSpec, Manifest
from agents_run.sandbox.policy import plain, real, within
from agents_run.sandbox.site import Site
from agents_run.task_files.reading import read_tasks
from felix_broker.client.paths import expand_user
from felix_broker.core.errors import Refused


class Job:
    def __init__(self, manifest: Manifest, file: Path, options: BacklogOptions) -> None:
        self.manifest, self.file, self.options = manifest, file, options
        folder = file.parent
        self.repository = Repository(folder / expand_user(options.repository or manifest.workspace))
        self.coder = options.coder_in(manifest)
        self.reviewer, self.planner = options.reviewer_in(manifest), options.planner_in(manifest)
        tasks = folder / expand_user(options.tasks) if options.tasks else None
        self.batch = with_ids(read_tasks(_as_typed(tasks), None, {})) if tasks else None
        self._read_here = [real(path) for path in (file, tasks) if path]
        code = self._inside(OwnCode(manifest, folder, file).files)
        self.own_files = [*code, *self._inside([tasks] if tasks else [])]
        """Those that decide what the backlog does. These paths and the next start from the repository's root."""
        self.lent = self._lent()
        needed = self.repository.untracked(*(f":(literal){path}" for path in code)) if code else []
        self.copied = [path for path in dict.fromkeys([*self._copied(), *needed]) if not self._is_lent(path)]
        lines = [["sh", "-c", line] for line in (*options.setup, *options.check)]
        named = [*map(plain, Programs(self.repository.root, lines).files)]
        self.scripts = [path for path in self._inside(named) if not self._is_lent(path)]
        """Those that `setup` and `check` name. They may be the very code that is to change, so they are not refused."""
        self.outside_programs = [path for path in named if not within(path, [self.repository.root])]
        self._check_names()
        self.protection = Protection(self.repository, options.protect, self.own_files, [*self.lent, *self.copied])

    @property
    def checker(self) -> AgentSpec:
        """What `setup` and `check` run as: the coder's sandbox, variables and time, with no keys."""
        return confined_like(self.manifest.agents[self.coder])

    @cached_property
    def terms(self) -> str:
        """When this changes, a change that has failed deserves another go."""
        parts = [self.manifest.agents[name] for name in (self.coder, self.reviewer) if name]
        agents = [spec.model_dump(mode="json", exclude={"count", "budget"}, exclude_defaults=True) for spec in parts]
        files = Programs(self.file.parent, filter(None, (spec.command for spec in parts))).files
        code = [zlib.crc32(file.read_bytes()) for file in files if os.access(file, os.R_OK)]
        return digest_of(
            [agents, code, self.options.model_dump(include={"setup", "check", "protect", "copied", "mount"})]
        )

    def unseen_edits(self) -> list[str]:
        """The user's uncommitted ones, apart from those of the manifest and the list, which are read where they are."""
        return [path for path in self.repository.uncommitted() if self.repository.root / path not in self._read_here]

    def unprotected_scripts(self) -> list[str]:
        if not self.scripts:
            return []
        protected = {*self.protection.protected_in("HEAD"), *self.own_files, *self.copied}
        return [path for path in self.scripts if path not in protected]

    def command_of(self, spec: AgentSpec) -> list[str]:
        return from_the_root(spec.command or [], self.file.parent, self.repository.root)

    def _inside(self, paths: Iterable[Path]) -> list[str]:
        """A link and what it leads to both count."""
        root = self.repository.root
        places = (place for path in paths for place in (real(path.parent) / path.name, real(path)))
        return list(dict.fromkeys(str(place.relative_to(root)) for place in places if root in place.parents))

    def _lent(self) -> list[str]:
        root, names = self.repository.root, [name.strip("/") for name in self.options.mount]
        found = [path.rstrip("/") for path in self.repository.untracked(whole_folders=True)]
        # The sandbox itself runs on this Python.
        needed = [real(Path(prefix)) for prefix in (sys.prefix, sys.base_prefix)]
        return [
            path
            for path in found
            if (root / path).is_dir()
            and (path in names or Path(path).name in names or any(within(each, [root / path]) for each in needed))
        ]

    def _is_lent(self, path: str) -> bool:
        return any(PurePosixPath(path).is_relative_to(folder) for folder in self.lent)

    def _copied(self) -> Iterable[str]:
        for name in self.options.copied:
            if not within(plain(self.repository.root / name), [self.repository.root]):
                raise Refused("invalid", f"copy: {name} is outside the repository. `sandbox.read` can show it.")
            found = self.repository.untracked(f":(glob){name}", f":(glob){name.rstrip('/')}/**")
            if not found and not (self.repository.root / name).exists():
                raise Refused("invalid", f"copy: {self.repository.root} has no untracked file {name}.")
            yield from (path for path in found if (self.repository.root / path).is_file())

    def _check_names(self) -> None:
        repository, options = self.repository, self.options
        if options.branch:
            branch.check_name(repository, options.branch)
        if options.push and options.push not in (remotes := repository.git("remote").split()):
            have = f"It has {', '.join(remotes)}." if remotes else "Add one with `git remote add`."
            raise Refused("invalid", f"push: the repository has no remote {options.push!r}. {have}")
        for name, spec in self.manifest.agents.items():
            site = Site(self.manifest, spec, self.file.parent, self.file)
            for path in site.paths(site.settings.read + site.settings.write):
                if within(real(path), [repository.root, repository.common]):
                    problem = f"{path} is in the repository, where {name} sees its clone"
                    raise Refused("invalid", f"agents.{name}.sandbox: {problem}. Use `copy` or `mount` for it.")
            for path in site.paths(site.settings.write):
                if within(repository.root, [real(path)]) or within(repository.common, [real(path)]):
                    raise Refused("invalid", f"agents.{name}.sandbox: {path} holds the repository. Name another.")


def confined_like(spec: AgentSpec) -> AgentSpec:
    sandbox = True if spec.sandbox is None else spec.sandbox
    return AgentSpec(sandbox=sandbox, env=spec.env, limits=spec.limits)


def from_the_root(command: Sequence[str], folder: Path, root: Path) -> list[str]:
    """A command that was written for `folder`, with its programs named as a clone finds them."""
    files = Programs(folder, [command]).files

    def moved(word: str) -> str:
        place = real((folder / word).parent) / Path(word).name
        return f"./{place.relative_to(root)}" if root in place.parents else str(plain(folder / word))

    return [moved(word) if folder / word in files and not word.startswith("/") else word for word in command]


def _as_typed(path: Path) -> str:
    """For messages."""
    here = Path.cwd()
    return str(path.relative_to(here) if path.is_relative_to(here) and path.name != "-" else path)
