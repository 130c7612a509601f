"""One agent's sandboxes, as its manifest and its grants describe them."""

import asyncio
import os
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

from agents_run.manifest.clone import Clone
from agents_run.manifest.own_code import OwnCode
from agents_run.manifest.schema import AgentSpec, Manifest, SandboxSpec
from agents_run.sandbox.clones import in_clone
from agents_run.sandbox.control import SandboxEnded
from agents_run.sandbox.dialing import NotAllowed
from agents_run.sandbox.doors import Door, forward_to
from agents_run.sandbox.grants import granted_folders, keys_of
from agents_run.sandbox.policy import Policy, cannot_confine, plain
from agents_run.sandbox.sandbox import Report, Sandbox, open_sandbox
from agents_run.worker.attempts import AttemptError, CannotWork, Crowded, is_lack_of_room
from felix_broker.client.agent import Agent
from felix_broker.client.paths import expand_user
from felix_broker.core import limits
from felix_broker.core.errors import Refused, Unavailable

_HOSTS_LOGGED = 100
_LOGGING_S = 2
_NATS_PORT = 4222


class Site:
    def __init__(
        self,
        manifest: Manifest,
        spec: AgentSpec,
        folder: Path,
        file: Path | None,
        scratch: str = "",
        clone: Clone | None = None,
    ) -> None:
        """`folder` and `file` are the manifest's. `scratch` is a reaper's folder, for the private ones."""
        self.manifest, self.spec, self.folder, self._file = manifest, spec, folder, file
        self.clone = clone
        self.workspace = clone.seen_at if clone else (folder / manifest.workspace).resolve()
        """As its programs see it."""
        self.is_confined = manifest.sandbox_of(spec) is not None
        self.settings = manifest.sandbox_of(spec) or SandboxSpec()
        self.scratch = scratch
        self.hidden: list[Path] = []

    def paths(self, names: Iterable[str]) -> list[Path]:
        start = self.folder.resolve()
        return [plain(start / expand_user(name)) for name in names]

    @property
    def changeable(self) -> list[Path]:
        return [self.workspace, *self.paths(self.settings.write)]

    async def granted(self, agent: Agent) -> list[Path]:
        """As the broker has them now, so that an operator's `grant` and `revoke` count from the next attempt."""
        if self.clone:
            return []  # nobody else writes there, and its grants are held against its diff
        return granted_folders((await agent.status())["grants"].get("lease.take", ()), self.workspace)

    def lease_keys(self, granted: Sequence[Path]) -> list[str]:
        return keys_of(granted, self.workspace)

    def policy(self, granted: Sequence[Path]) -> Policy:
        policy = Policy(
            cwd=self.folder.resolve() if self.spec.command else self.workspace,
            workspace=self.workspace,
            writable=[*granted, *self.paths(self.settings.write)],
            readable=self.paths(self.settings.read),
            own_files=self._own_files,
            pinned=self._pinned,
            hidden=self.hidden,
            network=self.settings.network,
            memory_bytes=self.settings.memory,
            processes=self.settings.processes,
            unix_sockets=self.settings.unix_sockets,
            confined=self.is_confined,
        )
        return in_clone(policy, self.clone) if self.clone else policy

    @asynccontextmanager
    async def open(self, agent: Agent, granted: Sequence[Path], ways: Sequence[Door] = ()) -> AsyncIterator[Sandbox]:
        """If it cannot be opened, this raises what a handler should."""
        opened = False
        try:
            for folder in granted if self.is_confined else ():
                _make(folder)
            opening = open_sandbox(
                self.policy(granted), self.scratch, name=agent.name, ways=ways, report=reporter(agent)
            )
            async with opening as sandbox:
                opened = True
                yield sandbox
        except (Refused, SandboxEnded, OSError) as error:
            if opened:
                raise
            if isinstance(error, Refused):
                raise CannotWork(error) from None
            kind = Crowded if is_lack_of_room(error) else AttemptError
            raise kind(f"The sandbox did not start: {error}") from None

    @cached_property
    def _own_files(self) -> list[Path]:
        start, files = self.folder.resolve(), OwnCode(self.manifest, self.folder, self._file).files
        resolved = (
            start / file.relative_to(self.folder) if file.is_relative_to(self.folder) else file for file in files
        )
        return list(dict.fromkeys(map(plain, resolved)))

    @cached_property
    def _pinned(self) -> list[Path]:
        specs = self.manifest.agents.values()
        patterns = [pattern for spec in specs for pattern in spec.grants.get("lease.take", ())]
        boxes = [box for box in map(self.manifest.sandbox_of, specs) if box]
        folders = [folder for pattern in patterns for folder in granted_folders([pattern], self.workspace)]
        return [self.workspace, *folders, *self.paths(name for box in boxes for name in box.read + box.write)]


class BrokerDoors:
    """The way from a sandbox to the servers that an agent's client uses."""

    def __init__(self, agent: Agent) -> None:
        self._urls = [urlsplit(each if "//" in each else f"nats://{each}") for each in _broker_urls(agent)]
        self.doors = [Door(forward_to(url.hostname or "", url.port or _NATS_PORT)) for url in self._urls]

    def environment(self, sandbox: Sandbox) -> dict[str, str]:
        """Once the sandbox is open."""
        urls = [
            f"{url.scheme}://127.0.0.1:{door.port}" + f"#{url.fragment or url.hostname}" * (url.scheme == "tls")
            for url, door in zip(self._urls, self.doors, strict=True)
        ]
        env = {"FELIX_URL": ",".join(urls)}
        if authority := os.environ.get("FELIX_CA_FILE", "").strip():
            env["FELIX_CA_FILE"] = sandbox.give("ca.pem", expand_user(authority).read_text())
        return env


def reporter(agent: Agent) -> Report:
    """Puts each host that is refused on the log, once for each sandbox."""
    seen = set[str]()

    async def report(refusal: NotAllowed) -> None:
        if refusal.target not in seen and len(seen) < _HOSTS_LOGGED:
            seen.add(refusal.target)
            with suppress(Refused, Unavailable, TimeoutError):
                async with asyncio.timeout(_LOGGING_S):
                    await agent.call("sandbox_connect", host=refusal.target, reason=str(refusal)[: limits.LINE_BYTES])

    return report


def _broker_urls(agent: Agent) -> list[str]:
    return [each.strip() for each in (os.environ.get("FELIX_URL") or agent.identity.url).split(",")]


def _make(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise cannot_confine(f"{folder}, which is granted, cannot be made: {error.strerror}") from None
