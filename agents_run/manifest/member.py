"""One agent of a manifest's swarm, as the code that works for it sees it."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from agents_run.manifest.clone import Clone
from agents_run.manifest.globs import matches
from agents_run.manifest.namespace import Namespace
from agents_run.manifest.policy import PolicyFeed, guardrails_under, spec_under
from agents_run.manifest.schema import AgentSpec, Manifest
from agents_run.manifest.skills import Skill, read_skills
from agents_run.worker.claim_loop import Help
from agents_run.worker.reaper import Reaper
from felix_broker.client.agent import Agent
from felix_broker.client.answers import Approval, Claim
from felix_broker.core.policy import Guardrail, Stage
from felix_broker.core.requests import Request

Listen = Callable[[str, Claim], Callable[[str], None]]
"""Called with a member's name as each of its replies begins. Returns what takes the reply's text, a piece at a time."""


class InTurn(Protocol):
    """A turn of a service or a case of an eval, as the agents that work on it see it."""

    request: Request
    since: int
    """The offset at which it was accepted."""
    client: Agent
    """The runner's own."""
    models: Mapping[str, Any]
    """By entry. They outlast the turn, so that their connections do."""

    def connect(self, token: str) -> AbstractAsyncContextManager[Agent]: ...

    def brief(self, claim: Claim) -> Claim:
        """Adds to a task of the pattern's what the caller has said. It is on the log already, with the turn."""

    def listen(self, claim: Claim, remarks: Sequence[str]) -> Callable[[str], None] | None:
        """As `Listen`, for the task that streams. `remarks` is what its model has said beside its tool calls."""

    def asked(self, claim: Claim, approval: Approval) -> None:
        """The question will end the turn."""

    def equip(self, queue: str, tools: list[Any], in_run: Collection[str]) -> list[Any]:
        """The tools that an entry's model gets in place of its own. Those `in_run` reach nothing outside the run."""


def briefed(claim: Claim, request: Request) -> Claim:
    """With what the caller has said."""
    meta = dict(claim.meta or {})
    if request.instructions:
        meta["instructions"] = "\n\n".join(filter(None, [meta.get("instructions"), request.instructions]))
    if request.output_schema is not None and "gives" in meta:
        meta["output_schema"] = request.output_schema
    if request.images:
        meta["images"] = [each.model_dump(exclude_none=True) for each in request.images]
    claim.meta, claim.history = meta, [{"role": each.role, "text": each.text} for each in request.earlier]
    return claim


def as_answer(question: Approval) -> str:
    return question.question + "\n" * bool(question.options) + "".join(f"\n- {each}" for each in question.options)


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
    turn: InTurn | None = None
    queue: str = ""
    """Its entry in the manifest."""
    skills_off: Sequence[str] = ()
    """Globs on the names of those that the tenant has switched off."""
    policy: PolicyFeed = field(default_factory=lambda: PolicyFeed(is_live=False))
    judge: Callable[..., Awaitable[Any]] | None = None
    """Asks a guardrail's judge."""

    @property
    def ruled(self) -> AgentSpec:
        """Its `spec` under the policy that is in force now."""
        return spec_under(self.spec, self.policy.bundle)

    def guardrails(self, *stages: Stage | None, tool: str | None = None) -> list[Guardrail]:
        """Those that apply to it now, on any of these."""
        return [
            each
            for each in guardrails_under(self.manifest, self.policy.bundle)
            if matches(self.queue or self.agent.name, each.agents)
            if any(on in stages and (on in ("input", "output") or matches(tool or "", each.tools)) for on in each.on)
        ]

    @property
    def folder(self) -> Path:
        """The manifest's own, from which its paths start. A thread or a case has a copy."""
        return self.file.parent if self.file and self.turn else self.namespace.folder

    @property
    def workspace(self) -> Path:
        return self.clone.folder if self.clone else (self.folder / self.manifest.workspace).resolve()

    def read_skills(self) -> list[Skill]:
        workspace = self.folder / self.manifest.workspace
        return read_skills(self.folder, workspace, self.spec.skills, self.skills_off)
