"""One agent of a manifest's swarm, as the code that works for it sees it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from agents_run.manifest.clone import Clone
from agents_run.manifest.namespace import Namespace
from agents_run.manifest.schema import AgentSpec, Manifest
from agents_run.worker.claim_loop import Help
from agents_run.worker.reaper import Reaper
from felix_broker.client.agent import Agent
from felix_broker.client.answers import Claim

Listen = Callable[[str, Claim], Callable[[str], None]]
"""Called with a member's name as each of its replies begins. Returns what takes the reply's text, a piece at a time."""


@dataclass(frozen=True)
class Member:
    spec: AgentSpec
    manifest: Manifest
    namespace: Namespace
    agent: Agent
    """Joined with the agent token. It holds the claims, and every tool acts through it."""
    runtime: Agent
    """Connected with the runtime token, which no tool and no child process may reach."""
    file: Path | None = None
    """The manifest's."""
    reaper: Reaper | None = None
    """The runner's, which all its agents share."""
    help_with: Help | None = None
    """Its worker's, for an attempt that waits on another task."""
    clone: Clone | None = None
    """In a backlog, its workspace."""

    @property
    def folder(self) -> Path:
        """The manifest's own, from which its paths start."""
        return self.namespace.folder

    @property
    def workspace(self) -> Path:
        return self.clone.folder if self.clone else (self.folder / self.manifest.workspace).resolve()
