"""The requests that a socket takes once it is on a run, and their answers. `docs/reference/gateway.md` lists them."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from pydantic import ConfigDict, Field

from felix_broker.core import limits
from felix_broker.core.commands import Command, Count, Line, Ref
from felix_broker.core.errors import Refused
from felix_viewer.feeds import FRAME_BYTES, to_json
from felix_viewer.outline import PAGE_RECORDS
from felix_viewer.viewing import Viewing

Offset = Annotated[Count, Field(ge=1)]

_SEARCH_HITS = 100
_SEARCH_S = 0.5


class Frame(Command):
    model_config = ConfigDict(extra="ignore")

    op: Annotated[str, Field(max_length=limits.NAME_CHARS)]
    id: int | Annotated[str, Field(max_length=limits.NAME_CHARS)] | None = None
    token: str | None = None
    run: Annotated[str, Field(max_length=limits.NAME_CHARS)] | None = None

    def needs(self, end: int) -> int:
        """How much of a log that ends at `end` must have been read for an answer."""
        return end


class From(Frame):
    start: Annotated[Count, Field(alias="from")] = 1


class OutlineFrom(From):
    def needs(self, end: int) -> int:
        return min(self.start + PAGE_RECORDS, end)


class Range(From):
    to: Count = limits.RECORDS


class Pick(Frame):
    offsets: Annotated[list[Offset], Field(max_length=limits.PAGE_ITEMS)]


class At(Frame):
    at: Count


class Time(Frame):
    time_ms: float


class Search(From):
    text: Line


class GetArtifact(Frame):
    ref: Ref


class Send(Frame):
    command: Annotated[str, Field(pattern=r"^[a-z_]{1,48}$")]
    arguments: dict[str, Any] = Field(default_factory=dict)


def _fields(**fields: Any) -> str:
    """The inside of a JSON object. Answers are built as text because a snapshot already is."""
    return to_json(fields)[1:-1]


async def _open(viewing: Viewing, frame: Frame) -> str:
    return _fields(name=viewing.client.name, actions=viewing.actions, offset=viewing.feed.head)


async def _range(viewing: Viewing, frame: Range) -> str:
    return _fields(
        records=await viewing.feed.log.between(max(frame.start, 1), min(frame.to, viewing.feed.head), FRAME_BYTES)
    )


async def _pick(viewing: Viewing, frame: Pick) -> str:
    if max(frame.offsets, default=0) > viewing.feed.head:
        raise Refused("not_found", f"The log ends at offset {viewing.feed.head}.")
    return _fields(records=await viewing.feed.pick(frame.offsets))


async def _time(viewing: Viewing, frame: Time) -> str:
    return _fields(offset=viewing.feed.snapshots.outline.offset_at(frame.time_ms))


async def _snapshot(viewing: Viewing, frame: At) -> str:
    return f'"snapshot":{viewing.feed.snapshots.latest(frame.at)}'


async def _outline(viewing: Viewing, frame: From) -> str:
    page = viewing.feed.snapshots.outline.page(max(frame.start, 1))
    return _fields(**page, end=max(viewing.feed.head, viewing.admitted_at))


async def _search(viewing: Viewing, frame: Search) -> str:
    start = min(frame.start, viewing.feed.head) if "start" in frame.model_fields_set else viewing.feed.head
    return _fields(**await viewing.feed.search(frame.text, start, hits=_SEARCH_HITS, for_s=_SEARCH_S))


async def _artifact(viewing: Viewing, frame: GetArtifact) -> str:
    return _fields(text=await viewing.client.artifact_get(frame.ref))


async def _command(viewing: Viewing, frame: Send) -> str:
    if frame.command.startswith("artifact_"):
        raise Refused("invalid", "command: artifacts travel as bytes, which a frame cannot carry. Use the artifact op.")
    return _fields(answer=await viewing.client.call(frame.command, **frame.arguments))


REQUESTS: dict[str, tuple[type[Frame], Callable[[Viewing, Any], Awaitable[str]]]] = {
    "open": (Frame, _open),
    "range": (Range, _range),
    "pick": (Pick, _pick),
    "time": (Time, _time),
    "snapshot": (At, _snapshot),
    "outline": (OutlineFrom, _outline),
    "search": (Search, _search),
    "artifact": (GetArtifact, _artifact),
    "command": (Send, _command),
}
