"""What a manifest may say of a backlog."""

from typing import Annotated, Any, Literal, Protocol, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, model_validator

from agents_run.manifest.schema import Manifest
from agents_run.patterns.registry import AgentName, Options, Swarm, pattern

BACKLOG = "backlog"
"""The pattern's name, and that of the built-in agent which checks and merges, and of its queue."""


def _listed(value: Any) -> Any:
    if isinstance(value, bool):  # as YAML reads the program `true`
        return [str(value).lower()]
    return [value] if isinstance(value, str) else value


def _filled(text: str) -> str:
    if not text.strip() or "\0" in text:
        raise ValueError("it must not be empty, or hold a NUL")
    return text


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


Text = Annotated[str, AfterValidator(_filled)]
Texts = Annotated[list[Text], BeforeValidator(_listed)]
Gate = Annotated[Literal["plan", "merge"], BeforeValidator(_lower)]


class BacklogOptions(Options):
    tasks: Text | None = None
    repository: Text | None = None
    branch: Text | None = None
    setup: Texts = Field(default_factory=list)
    check: Texts = Field(default_factory=list)
    copied: Texts = Field(default_factory=list, alias="copy")
    mount: Texts = Field(default_factory=lambda: [".venv", "node_modules"])
    protect: Texts = Field(default_factory=list)
    coder: AgentName | None = None
    reviewer: AgentName | None = None
    planner: AgentName | None = None
    rounds: Annotated[int, Field(ge=1, le=100)] = 3
    approvals: Annotated[list[Gate], BeforeValidator(_listed)] = Field(default_factory=list)
    push: Text | None = None

    @model_validator(mode="after")
    def _fits_the_agents(self, info: ValidationInfo) -> Self:
        manifest = info.context
        assert isinstance(manifest, Manifest)
        if any(BACKLOG in (name, *manifest.members(name)) for name in manifest.agents):
            raise ValueError(f"the agent that checks and merges is called {BACKLOG}. Give yours another name")
        if manifest.agents[coder := self.coder_in(manifest)].function:
            raise ValueError(f"{coder} is a function, which has no clone. Give it a `command`, `host` or `model`")
        if manifest.agents[coder].model and not manifest.agents[coder].tools:
            raise ValueError(f"{coder} has no way to change a file. Give it `tools: [workspace, shell]`")
        parts = {coder, self.reviewer_in(manifest), self.planner_in(manifest)}
        delegates = any("delegate" in spec.tools for spec in manifest.agents.values())
        if not delegates and (idle := next((name for name in manifest.agents if name not in parts), None)):
            raise ValueError(f"{idle} would have nothing to do. Name it as the `coder`, `reviewer` or `planner`")
        if "plan" in self.approvals and self.tasks:
            raise ValueError("with `tasks` there is no plan to approve. Remove one of them")
        return self

    def coder_in(self, manifest: Manifest) -> str:
        parts = {self.reviewer or "reviewer", self.planner or "planner"}
        others = (name for name in manifest.agents if name not in parts)
        return self.coder or _named("coder", manifest) or next(others, None) or next(iter(manifest.agents))

    def reviewer_in(self, manifest: Manifest) -> str | None:
        return self.reviewer or _named("reviewer", manifest)

    def planner_in(self, manifest: Manifest) -> str:
        return self.planner or _named("planner", manifest) or self.coder_in(manifest)


def _named(part: str, manifest: Manifest) -> str | None:
    return part if part in manifest.agents else None


class Playable(Protocol):
    async def play(self) -> str: ...


@pattern(BACKLOG, BacklogOptions)
async def play(_: Swarm, backlog: Playable) -> str:
    """The runner opens the backlog before any agent starts, and gives it here in the place of its options."""
    return await backlog.play()
