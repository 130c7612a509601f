"""The patterns that a manifest can name, and how to add one."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, ConfigDict, ValidationInfo

from agents_run.manifest.parts import Part
from agents_run.manifest.registry import Registry
from agents_run.manifest.schema import Manifest
from agents_run.patterns.swarm import PostOptions, Swarm
from felix_broker.core.names import suggest

__all__ = ["AgentName", "Options", "Pattern", "PostOptions", "Swarm", "find_pattern", "pattern"]

_BUILT_IN = {
    **dict.fromkeys(("react", "deep"), "agents_run.patterns.solo"),
    **dict.fromkeys(("plan_execute", "parallel", "router", "reflect", "groupchat"), "agents_run.patterns.teams"),
    "backlog": "agents_run.backlog.options",
}


def _check_agent(name: str, info: ValidationInfo) -> str:
    assert isinstance(info.context, Manifest)
    agents = info.context.agents
    if name.lower() not in agents:
        hint = suggest(name, agents) or f" Name one of {', '.join(agents)}."
        raise ValueError(f"there is no agent {name!r}.{hint}")
    return name.lower()


AgentName = Annotated[str, AfterValidator(_check_agent)]
"""The type of an option that names one of the manifest's agents."""


class Options(Part):
    """The base of a pattern's settings."""

    model_config = ConfigDict(validate_default=True)


Play = Callable[[Swarm, Any], Awaitable[str]]
P = TypeVar("P", bound=Play)


@dataclass(frozen=True)
class Pattern:
    play: Play
    options: type[Options]


_patterns = Registry[Pattern]("pattern", "patterns", "felix_agents.patterns", _BUILT_IN)


def pattern(name: str, options: type[Options] = Options) -> Callable[[P], P]:
    """Registers `async def play(swarm, options) -> str`. A resume calls it again, so it must choose the same ids."""

    def register(play: P) -> P:
        _patterns.add(name, Pattern(play, options), play.__module__)
        return play

    return register


find_pattern = _patterns.find
