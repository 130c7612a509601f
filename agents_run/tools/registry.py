"""The sets of tools that a manifest can name, and how to add one. Built-in sets and plugins are added alike."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, TypeVar

from agents_run.manifest.registry import Registry
from agents_run.manifest.schema import AgentSpec, Manifest
from agents_run.sandbox.attempt import AttemptSandbox
from agents_run.tools.tool import Call, Tool
from agents_run.tools.trail import Trail
from agents_run.worker.claim_loop import Help
from agents_run.worker.task_clock import TaskClock
from felix_broker.client.agent import Agent
from felix_broker.client.answers import Approval, Claim
from felix_broker.client.dicts import ToolStep

_BUILT_IN = (
    "felix", "workspace", "ask_user", "shell", "python", "terminal", "web", "browser", "delegate", "attach", "memory"
)  # fmt: skip
BUILT_IN = {name: f"agents_run.tools.{name}" for name in _BUILT_IN}


@dataclass(frozen=True)
class ToolContext:
    """The agent that a set of tools works for."""

    agent: Agent
    """Its own client, so its grants apply. Lease keys start from the workspace, and long texts stay refs."""
    spec: AgentSpec
    manifest: Manifest
    folder: Path
    """The manifest's."""
    file: Path | None
    """The manifest itself."""
    workspace: Path
    mask: Callable[[str], str]
    """Hides secrets. Every result is masked anyway, so this is for text that a tool cuts up or sends elsewhere."""
    hops: int = 0
    """How many agents have passed this work on, each calling the next as a peer."""


@dataclass(frozen=True)
class TaskContext:
    """One attempt at a task."""

    claim: Claim
    calls: Sequence[ToolStep]
    """The task's tool calls that earlier attempts have logged."""
    ask: Callable[[Call, str, Sequence[str]], Awaitable[Approval]]
    """Puts a question and its options to a person. A call asks once, however often the task is resumed."""
    cleanup: AsyncExitStack = field(default_factory=AsyncExitStack)
    """Closed at the end of the attempt."""


@dataclass(frozen=True, kw_only=True)
class Attempt(TaskContext):
    """What every set is really given. These further fields are not public."""

    sandbox: AttemptSandbox
    clock: TaskClock
    help_with: Help | None
    trail: Trail


def attempt_of(task: TaskContext) -> Attempt:
    assert isinstance(task, Attempt)
    return task


class ToolSet(Protocol):
    """One is made for each agent that names it, and for `agents-run check`, which opens none. Subclass it to inherit
    an `open` and a `close` that do nothing."""

    @property
    def names(self) -> Collection[str] | None:
        """Of every tool that it may give. None until it is open, if only a server can tell."""

    async def open(self, context: ToolContext) -> None:
        """Before anything is spent. An exception stops the swarm."""
        return

    def tools(self, task: TaskContext) -> Iterable[Tool]: ...

    async def close(self) -> None:
        """Also after an `open` that failed."""
        return


def any_has(sets: Iterable[ToolSet | None], trait: str) -> bool:
    """Built-in sets have traits, such as `is_a_shell`, that are no part of the protocol."""
    return any(getattr(each, trait, False) for each in sets)


F = TypeVar("F", bound=Callable[[], ToolSet])

tool_sets = Registry[Callable[[], ToolSet]]("set of tools", "sets", "felix_agents.tools", BUILT_IN)


def tool_set(name: str) -> Callable[[F], F]:
    """Registers a class, or any function of no arguments that makes a `ToolSet`, for an agent's `tools` to name."""

    def register(make: F) -> F:
        tool_sets.add(name, make, make.__module__)
        return make

    return register
