"""The admin commands about services, and how a part lists those that it carries out."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, TypeVar, get_type_hints

from pydantic import Field

from felix_broker.core.commands import Command, Name, Ref
from felix_broker.core.rules import Answer

Carry = Callable[[Any, str, Any], Awaitable[Answer]]
"""A method that takes the command's id and the command."""
C = TypeVar("C", bound=Carry)


class AsCaller(Command):
    api_key: Ref | None = None
    """The SHA-256 of the key for which the gateway asks. Without it the caller is the sender."""
    scopes: list[str] = Field(default_factory=list)
    """Of the JWT for which the gateway asks. They count only if the sender has no token of the broker's."""


class AboutService(Command):
    service: Name


class Operation(NamedTuple):
    model: type[Command]
    carry: Carry
    part: str
    """The attribute of the tenant's host whose method it is."""
    founds: bool
    """It sets up hosting for a tenant that has none."""
    if_empty: Answer | None
    """What such a tenant answers, if not that there is no such thing."""


OPERATIONS: dict[str, Operation] = {}


def carries(part: str, *, founds: bool = False, if_empty: Answer | None = None) -> Callable[[C], C]:
    """Registers a method under its name, for the type of its `command` argument."""

    def register(carry: C) -> C:
        OPERATIONS[carry.__name__] = Operation(get_type_hints(carry)["command"], carry, part, founds, if_empty)
        return carry

    return register
