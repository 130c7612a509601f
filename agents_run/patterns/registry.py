"""The patterns that a manifest can name, and how to add one."""

import importlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from importlib.metadata import entry_points
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, ConfigDict, ValidationInfo

from agents_run.manifest.schema import Manifest, Part
from agents_run.patterns.swarm import Swarm
from broker.core.names import check_name, suggest

__all__ = ["AgentName", "Options", "Pattern", "Swarm", "find_pattern", "pattern"]

_ENTRY_POINTS = "felix_agents.patterns"
_BUILT_IN = ("agents_run.patterns.solo", "agents_run.patterns.teams")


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


_patterns: dict[str, Pattern] = {}


def pattern(name: str, options: type[Options] = Options) -> Callable[[P], P]:
    """Registers `async def play(swarm, options) -> str`. A resume calls it again, so it must choose the same ids."""

    def register(play: P) -> P:
        # Whichever was loaded first, a user's pattern wins over a built-in one of the same name.
        if play.__module__ not in _BUILT_IN or name not in _patterns:
            _patterns[check_name(name)] = Pattern(play, options)
        return play

    return register


def find_pattern(name: str) -> Pattern:
    for module in _BUILT_IN:
        importlib.import_module(module)
    if name not in _patterns:
        installed = entry_points(group=_ENTRY_POINTS)
        for entry in installed.select(name=name):
            try:
                entry.load()
            except Exception as error:
                raise ValueError(f"{entry.value} cannot be loaded: {error!r}") from None
        if name not in _patterns:
            known = sorted({*_patterns, *installed.names})
            hint = suggest(name, known) or f" The patterns are {', '.join(known)}."
            raise ValueError(f"there is no pattern {name!r}.{hint}")
    return _patterns[name]
