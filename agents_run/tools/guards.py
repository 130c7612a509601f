"""A guard of your own: a function that a manifest's `guardrails` names. Plugins register theirs here."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from agents_run.manifest.namespace import Namespace
from agents_run.manifest.registry import Registry
from agents_run.worker.attempts import AttemptError

BLOCKED = "Blocked by the guardrail"
"""How the reason begins of a task that one has ended."""


@dataclass(frozen=True, slots=True)
class GuardContext:
    """Where a text was met. A guard that has a second parameter is given this."""

    on: Literal["input", "tool_call", "tool_result", "output"]
    agent: str
    task: str
    tool: str | None = None
    arguments: Mapping[str, Any] | None = None
    """A tool call's. The text is then their JSON."""


@dataclass(frozen=True, slots=True)
class Objection:
    """What a guard has against a text."""

    reason: str
    """It goes on the log, and for a tool call to the model."""
    masked: str | None = None
    """The text as it may pass under `action: mask`. Without it, that action blocks."""


class Blocked(AttemptError):
    """Another attempt would meet the same, so there is none."""

    def __init__(self, guardrail: str, on: str, why: str) -> None:
        super().__init__(f"{BLOCKED} {guardrail}, on {on.replace('_', ' ')}. {why}".strip(), retry=False)


Guard = Callable[..., Awaitable[Objection | str | None] | Objection | str | None]
G = TypeVar("G", bound=Guard)

guards = Registry[Guard]("guard", "guards", "felix_agents.guards", {})


def guard(name: str) -> Callable[[G], G]:
    """Registers a function, plain or `async`, for `guardrails: [{function: NAME}]` in a manifest or a policy bundle.

    It takes the text, and a `GuardContext` if it has a second parameter. It returns None to let the text pass, and a
    reason or an `Objection` to have the guardrail's `action` taken. If it raises, returns anything else or runs out of
    time, the text is blocked. An installed package names its module in the entry points `felix_agents.guards`.
    """

    def register(check: G) -> G:
        guards.add(name, check, check.__module__)
        return check

    return register


def find_guard(reference: str, namespace: Namespace | None) -> Guard:
    """Raises `ValueError`. A bundle's is looked for with no namespace, so that no manifest can supply it."""
    if namespace and (":" in reference or reference.endswith(".py")):
        return namespace.function(reference)
    return guards.find(reference.lower(), namespace)
