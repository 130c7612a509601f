"""What a space holds, and which of it somebody reaches."""

from typing import Annotated, Literal, NamedTuple

from pydantic import AfterValidator, Field, model_validator

from felix_broker.core import limits
from felix_broker.core.commands import AnyCase, Command, Count, Key, Name
from felix_broker.core.names import check_size, said_in
from felix_broker.core.records import ItemKind

_LAST_MS = 253_402_300_799_999
"""The end of the year 9999."""


def _check_text(text: str) -> str:
    if not text.strip():
        raise ValueError("it must not be empty")
    return check_size(text, limits.ITEM_BYTES)


ItemText = Annotated[str, AfterValidator(_check_text)]
SpaceScope = Annotated[Literal["shared", "caller"], AnyCase]


class Item(Command):
    """The broker gives an `id` and a `time_ms` to one that has none."""

    id: Key | None = None
    text: ItemText
    kind: ItemKind = "note"
    author: Key = "admin"
    run: Name | None = None
    run_id: Name | None = None
    time_ms: Annotated[Count, Field(le=_LAST_MS)] | None = None
    untrusted: bool = False
    thread: Key | None = None
    """Items with the same one are each other's neighbours, in the order in which they were stored."""
    caller: Name | None = None
    """Whose alone it is."""

    @model_validator(mode="after")
    def _check_origin(self) -> "Item":
        if self.kind == "conversation" and not (self.caller and said_in(self.kind, self.run)):
            raise ValueError("a conversation needs its `caller`, and its thread as `run`")
        return self


class Reach(NamedTuple):
    callers: tuple[str | None, ...]
    """Whose items. None stands for those that are shared."""
    procedures: bool = False
    """Then only those, and otherwise none of them."""
    without: str | None = None
    """The run whose own conversation is left out."""
