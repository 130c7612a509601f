"""What every set of tools has in common: the shape of a tool, and the codes with which one fails."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, TypeVar

from felix_broker.core.commands import parse
from felix_mcp.arguments import Arguments, lean_schema

A = TypeVar("A", bound=Arguments)

Code = Literal[
    "invalid_arguments",
    "permission_denied",
    "rate_limited",
    "timeout",
    "transport_unavailable",
    "provider_error",
    "user_aborted",
    "unknown_outcome",
    "internal",
]

_CODES: dict[str, Code] = {
    **dict.fromkeys(("invalid", "not_found", "too_large", "conflict"), "invalid_arguments"),
    **dict.fromkeys(("denied", "held", "claim_lost", "budget_exhausted"), "permission_denied"),
    **dict.fromkeys(("unavailable", "session_lost"), "transport_unavailable"),
    "rate_limited": "rate_limited",
    "run_ended": "user_aborted",
}


class ToolError(Exception):
    """The model reads the code and the message, and goes on. Any other exception reaches it as `internal`."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(f"{code}: {message}")
        self.code = code

    @classmethod
    def from_broker(cls, refusal: str) -> "ToolError":
        """`refusal` starts with the broker's own code, which stays because it says more."""
        return cls(_CODES.get(refusal.partition(":")[0], "internal"), refusal)


@dataclass(frozen=True, slots=True)
class Call:
    id: str
    """The same in every attempt at the task, and different for every call in the run."""
    key: str
    """As `id`, and different in every other run too, so it can be an idempotency key."""
    task: str
    arguments: dict[str, Any]
    meta: dict[str, Any] = field(default_factory=dict)
    """What the tool wants on the call's record, for a later attempt to find."""


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    description: str
    schema: dict[str, Any]
    """The JSON Schema of its arguments."""
    run: Callable[[Call], Awaitable[str]]
    action: str | None = None
    """The grant without which it is not listed."""
    waits_for_a_person: bool = False
    """Then `limits.tool_seconds` does not apply."""
    check: Callable[[dict[str, Any]], object] = id
    """Refuses bad arguments, so that nobody is asked to approve a call that cannot run."""
    repeatable: bool = False
    """It only reads, or doing it twice is as doing it once. So a call that was cut off is made again."""
    times_itself: bool = False
    """It keeps to `limits.tool_seconds` itself, so as to say how far it got, or it waits on other agents."""
    end_matters: bool = False
    """A result that is too long is shown without its middle, and not without its end."""


def typed_tool(name: str, model: type[A], run: Callable[[A, Call], Awaitable[str]], **traits: Any) -> Tool:
    """The model reads the docstring of `model` as the tool's description."""
    schema = lean_schema(model)
    description = " ".join(schema.pop("description").split())
    check = partial(parse, model)
    return Tool(name, description, schema, lambda call: run(check(call.arguments), call), check=check, **traits)
