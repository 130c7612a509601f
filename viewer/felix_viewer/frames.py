"""The requests that a socket takes about a run, and their answers. `docs/reference/gateway.md` lists them."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from typing import Annotated, Any

from pydantic import ConfigDict, Field, field_validator

from felix_broker.core import limits
from felix_broker.core.commands import Command, Count, Line, Ref
from felix_broker.core.errors import Refused, Unavailable
from felix_viewer.feeds import FRAME_BYTES, to_json
from felix_viewer.glance import glance
from felix_viewer.outline import PAGE_RECORDS
from felix_viewer.search import search
from felix_viewer.viewing import Viewing
from felix_viewer.visits import Visits

Offset = Annotated[Count, Field(ge=1)]
RunName = Annotated[str, Field(max_length=limits.NAME_CHARS)]


class Frame(Command):
    model_config = ConfigDict(extra="ignore")

    op: Annotated[str, Field(max_length=limits.NAME_CHARS)]
    id: int | Annotated[str, Field(max_length=limits.NAME_CHARS)] | None = None
    token: str | None = None
    run: RunName | None = None
    run_id: RunName | None = None
    pulse: bool = False

    def needs(self, end: int) -> int:
        """How much of a log that ends at `end` must have been read for an answer."""
        return end


class From(Frame):
    start: Annotated[Count, Field(alias="from")] = 1


class OutlineFrom(From):
    def needs(self, end: int) -> int:
        return min(self.start + PAGE_RECORDS, end)


class Glance(Frame):
    def needs(self, end: int) -> int:
        return 0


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
    to: Offset = 1


class Anywhere(Frame):
    """With `in` it is for that run, whichever the connection is on."""

    elsewhere: Annotated[RunName | None, Field(alias="in")] = None


class GetArtifact(Anywhere):
    ref: Ref


class Send(Anywhere):
    command: Annotated[str, Field(pattern=r"^[a-z_]{1,48}$")]
    arguments: dict[str, Any] = Field(default_factory=dict)

    @field_validator("command")
    @classmethod
    def _carries_no_bytes(cls, command: str) -> str:
        if command.startswith("artifact_"):
            raise ValueError("artifacts travel as bytes, which a frame cannot carry. Use the artifact op")
        return command


def _fields(**fields: Any) -> str:
    """The inside of a JSON object. Answers are built as text because a snapshot already is."""
    return to_json(fields)[1:-1]


async def _open(viewing: Viewing, frame: Frame) -> str:
    about = {"run": viewing.client.identity.run, "run_id": viewing.client.identity.run_id}
    return _fields(name=viewing.client.name, actions=viewing.actions, offset=viewing.feed.head, **about)


async def _glance(viewing: Viewing, frame: Glance) -> str:
    return _fields(present=await glance(viewing.client, viewing.admitted_at))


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
    return _fields(**page, end=max(viewing.feed.head, viewing.admitted_at), run_id=viewing.client.identity.run_id)


async def _search(viewing: Viewing, frame: Search) -> str:
    start = min(frame.start, viewing.feed.head) if "start" in frame.model_fields_set else viewing.feed.head
    return _fields(**await search(viewing.feed, frame.text, start, frame.to))


async def _artifact(viewing: Viewing, frame: GetArtifact) -> str:
    # One that was stored a moment ago may be ahead of the feed.
    known = frame.ref in viewing.feed.snapshots.state.artifacts
    return _fields(text=await (viewing.feed.artifact if known else viewing.client.artifact_get)(frame.ref))


async def _command(viewing: Viewing, frame: Send) -> str:
    return _fields(answer=await viewing.client.call(frame.command, **frame.arguments))


async def answer_elsewhere(visits: Visits, run: str, frame: Anywhere) -> str:
    try:
        async with AsyncExitStack() as parts:
            client = await visits.enter(run, parts)
            if isinstance(frame, GetArtifact):
                return _fields(text=await client.artifact_get(frame.ref))
            assert isinstance(frame, Send)
            return _fields(answer=await client.call(frame.command, **frame.arguments))
    except Unavailable as outage:
        # That run may be slow to load, which is no reason to drop the one on display.
        raise Refused("unavailable", str(outage)) from None


REQUESTS: dict[str, tuple[type[Frame], Callable[[Viewing, Any], Awaitable[str]]]] = {
    "open": (Frame, _open),
    "glance": (Glance, _glance),
    "range": (Range, _range),
    "pick": (Pick, _pick),
    "time": (Time, _time),
    "snapshot": (At, _snapshot),
    "outline": (OutlineFrom, _outline),
    "search": (Search, _search),
    "artifact": (GetArtifact, _artifact),
    "command": (Send, _command),
}
