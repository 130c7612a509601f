"""What a tool is, on any transport: a function of a caller and typed arguments, whose docstring the model reads."""

import inspect
from collections.abc import Awaitable, Callable, Container
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import create_model

from felix_broker.core.commands import parse
from felix_broker.core.roles import MEMORY_ACTIONS
from felix_mcp.answers import Answer
from felix_mcp.arguments import Arguments, lean_schema

Run = Callable[..., Awaitable[Answer]]
Effect = Literal["reads", "adds", "destroys"]

_HINTS: dict[Effect, dict[str, bool]] = {
    "reads": {"readOnlyHint": True, "openWorldHint": False},
    "adds": {"destructiveHint": False, "openWorldHint": False},
    "destroys": {"destructiveHint": True, "openWorldHint": False},
}


@dataclass(frozen=True, slots=True)
class Definition:
    name: str
    description: str
    action: str | None
    """The grant without which the tool is of no use."""
    hints: dict[str, bool]
    model: type[Arguments]
    run: Run
    unlisted: Container[str]
    """Arguments that are not offered to the model, but are passed on unchecked if it gives them."""

    @property
    def schema(self) -> dict[str, Any]:
        return lean_schema(self.model)

    def parse(self, given: dict[str, Any]) -> dict[str, Any]:
        unlisted = {name: value for name, value in given.items() if name in self.unlisted}
        return vars(parse(self.model, {name: given[name] for name in given if name not in unlisted})) | unlisted

    def is_listed_for(self, grants: Container[str] | None) -> bool:
        # With the grants unknown, all that some role starts with is listed, because a host may never ask again.
        return self.action not in MEMORY_ACTIONS if grants is None else self.action is None or self.action in grants


def tool(action: str | None, effect: Effect, unlisted: Container[str] = ()) -> Callable[[Run], Definition]:
    def define(run: Run) -> Definition:
        _, *parameters = inspect.signature(run).parameters.values()
        fields: dict[str, Any] = {
            each.name: (each.annotation, ... if each.default is each.empty else each.default)
            for each in parameters
            if each.kind != each.VAR_KEYWORD
        }
        model = create_model(run.__name__, __base__=Arguments, **fields)
        description = " ".join((run.__doc__ or "").split())
        return Definition(run.__name__, description, action, _HINTS[effect], model, run, unlisted)

    return define
