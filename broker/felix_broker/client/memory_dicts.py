"""The plain dicts that the methods on spaces take and return. A later broker may add keys."""

from typing import Literal, NotRequired

from typing_extensions import TypedDict

from felix_broker.core.records import ItemKind


class NewItem(TypedDict):
    text: str
    id: NotRequired[str | None]
    time_ms: NotRequired[int | None]
    thread: NotRequired[str | None]
    caller: NotRequired[str | None]
    kind: NotRequired[ItemKind]
    author: NotRequired[str]
    run: NotRequired[str | None]
    untrusted: NotRequired[bool]


class MemoryItem(TypedDict):
    id: str
    text: str
    kind: ItemKind
    author: str
    run: str | None
    time_ms: int
    untrusted: bool
    """Its author had read text from outside, such as a web page."""
    thread: str | None
    caller: str | None
    """Whose alone it is. None for one that is shared."""
    score: NotRequired[float]
    """In a search. It compares only with others of the same search."""


class Remembered(TypedDict):
    space: str
    id: str
    known: bool
    """The space had this text already, and `id` is that item's."""


class Forgotten(TypedDict):
    space: str
    id: str
    forgotten: bool
    runs: NotRequired[list[str]]
    """For an admin: the run that wrote it and those that recalled it, whose logs may still quote it."""
    more_runs: NotRequired[int]
    """How many more than the first 1,000 did."""


class ItemsImported(TypedDict):
    space: str
    added: int
    known: int
    taken: list[str]
    """The ids that other texts have. Those items were left out."""


class SpaceVectors(TypedDict):
    embedder: str
    waiting: int
    """Items that have no vector yet, and are found only by their words."""
    problem: str | None


class SpaceSummary(TypedDict):
    space: str
    items: int
    bytes: int
    callers: dict[str, int]
    """How many of the items are each caller's own."""
    vectors: SpaceVectors | None


class SpaceDeletion(TypedDict):
    space: str
    deleted: bool


class AttachedSpace(TypedDict):
    space: str
    scope: Literal["shared", "caller"]
    caller: str | None


class SpaceDetachment(TypedDict):
    space: str
    detached: bool
