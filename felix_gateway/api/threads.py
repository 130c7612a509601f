"""Turns and threads in the REST API. A key reaches its own, and an admin all."""

import re
from collections.abc import AsyncGenerator
from typing import Annotated, Any, cast

from fastapi import Header, Query
from pydantic import Field, JsonValue
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from typing_extensions import TypedDict

from felix_broker.client import turns
from felix_broker.client.dicts import RunDeletion
from felix_broker.client.service_dicts import ThreadDetails, ThreadSummary, TurnState
from felix_broker.client.turns import Position, has_ended
from felix_broker.core import limits
from felix_broker.core.commands import MAX_SAFE_INTEGER
from felix_broker.core.errors import Refused, Unavailable
from felix_broker.core.names import THREAD_NAME
from felix_gateway.api.callers import Caller, NameInPath, ThreadInPath, TurnInPath, new_router
from felix_gateway.api.hanging_up import EVENTS, Stream, event
from felix_gateway.api.openai_input import image_at
from felix_gateway.api.turns import AnExchange, Exchange
from felix_gateway.auth import Principal
from felix_gateway.errors import error_body
from felix_gateway.routing import JsonBody, TheBackend

router = new_router("/api/v1", "Threads")

_RESUME_WITHIN_S = 10
_EVENT_ID = re.compile(r"(thr_[0-9a-f]{26})\.([0-9]{1,4})\.(?:end|([0-9]{1,9})\.([0-9a-f]{1,8}))")
_AS_EVENTS: dict[int | str, dict[str, Any]] = {
    200: {"content": {EVENTS: {}}},
    204: {"description": "`Last-Event-ID` was that of the last event"},
}

LastEventId = Annotated[str | None, Header(alias="last-event-id", description="Go on after this event.")]


class NewTurn(JsonBody):
    input: str = ""
    thread: str | None = None
    """Your own id for a thread. Without it or `run`, the turn is a thread of its own."""
    run: Annotated[str, Field(pattern=THREAD_NAME)] | None = None
    """A thread that you have, by its run."""
    images: Annotated[list[str], Field(max_length=limits.IMAGES_PER_TURN)] = Field(default_factory=list)
    """Each a URL or a data URL."""
    instructions: str = ""
    output_schema: dict[str, JsonValue] | None = None
    stream: bool = False
    """Answer with events, as `Accept: text/event-stream` also does."""
    wait: bool = True
    """If false, the answer is 202 as soon as the turn is accepted."""


class ThreadPage(TypedDict):
    threads: list[ThreadSummary]
    cursor: int | None


@router.post("/services/{service}/turns", response_model=TurnState, responses=_AS_EVENTS | {202: {"model": TurnState}})
async def turn_create(
    caller: Caller,
    service: NameInPath,
    exchange: AnExchange,
    request: Request,
    body: NewTurn | None = None,
    key: Annotated[str | None, Header(alias="idempotency-key")] = None,
    last_event_id: LastEventId = None,
) -> Response:
    """Begins a turn or, with `Last-Event-ID`, goes on with the events of the one that this request began before."""
    if last_event_id:
        return await _resumed(caller, exchange, last_event_id)
    body = body or NewTurn()
    content = body.model_dump(include={"input", "instructions", "output_schema"}) | {
        "images": [*map(image_at, body.images)]
    }
    await exchange.begin(caller, service, content, thread=body.thread or None, run=body.run, key=key or None)
    if not body.wait:
        exchange.cancel_after_s = None
        return JSONResponse(exchange.turn, 202, exchange.headers)
    if body.stream or EVENTS in request.headers.get("accept", "").partition("application/json")[0]:
        exchange.cancel_after_s = None if exchange.cancel_after_s is None else _RESUME_WITHIN_S
        return Stream(_events(exchange, None), exchange.headers)
    return await exchange.answer(request, dict)


@router.get("/services/{service}/threads")
async def thread_list(
    caller: Caller,
    service: NameInPath,
    backend: TheBackend,
    thread: Annotated[str | None, Query(description="Only your own thread of this id.")] = None,
    cursor: Annotated[int | None, Query(ge=1, le=MAX_SAFE_INTEGER)] = None,
    limit: Annotated[int, Query(ge=1, le=limits.PAGE_ITEMS)] = 100,
) -> ThreadPage:
    """The last used first. Pass `cursor` back for the next page."""
    async with backend.admin(caller) as admin:
        page = await admin.thread_list(service, cursor, thread=thread, limit=limit)
    return {"threads": page, "cursor": page.cursor}


@router.get("/threads/{run}")
async def thread_show(caller: Caller, run: ThreadInPath, exchange: AnExchange) -> ThreadDetails:
    """With every turn's input and answer."""
    operator, summary = await exchange.enter(caller, run)
    return cast("ThreadDetails", summary | {"history": [*map(turns.as_state, await turns.all_turns(operator))]})


@router.delete("/threads/{run}")
async def thread_delete(caller: Caller, run: ThreadInPath, backend: TheBackend) -> RunDeletion:
    """Cancels its turns, and erases it."""
    async with backend.admin(caller) as admin:
        return await admin.thread_delete(run)


@router.get("/threads/{run}/turns/{turn}")
async def turn_show(caller: Caller, run: ThreadInPath, turn: TurnInPath, exchange: AnExchange) -> TurnState:
    await exchange.find(caller, run, turn)
    return exchange.turn


@router.get("/threads/{run}/turns/{turn}/events", response_class=Response, responses=_AS_EVENTS)
async def turn_events(
    caller: Caller, run: ThreadInPath, turn: TurnInPath, exchange: AnExchange, last_event_id: LastEventId = None
) -> Response:
    """Follows a turn, from its beginning unless `Last-Event-ID` is given. Hanging up does not cancel it."""
    if last_event_id:
        return await _resumed(caller, exchange, last_event_id, f"{run}.{turn}.")
    await exchange.find(caller, run, turn)
    return Stream(_events(exchange, None), exchange.headers)


@router.post("/threads/{run}/turns/{turn}/cancel")
async def turn_cancel(caller: Caller, run: ThreadInPath, turn: TurnInPath, exchange: AnExchange) -> TurnState:
    await exchange.find(caller, run, turn, cancelling=True)
    return exchange.turn


async def _resumed(caller: Principal, exchange: Exchange, event_id: str, start: str = "") -> Response:
    if (found := _EVENT_ID.fullmatch(event_id.strip())) is None or not found[0].startswith(start):
        raise Refused("invalid", "Last-Event-ID: it is not the id of one of this turn's events.")
    await exchange.find(caller, found[1], int(found[2]))
    if found[3] is None:
        return Response(status_code=204)
    return Stream(_events(exchange, Position(int(found[3]), int(found[4], 16))), exchange.headers)


async def _events(exchange: Exchange, had: Position | None) -> AsyncGenerator[str, None]:
    """An event's id says how much of the answer has been sent, so any gateway can go on from it."""
    name, status = f"{exchange.turn['run']}.{exchange.turn['turn']}", exchange.turn["status"]

    def said(kind: str, fields: Any, at: Position | str | None) -> str:
        place = f"{at.chars}.{at.checksum:x}" if isinstance(at, Position) else at
        return event({"type": kind, **fields}, kind, place and f"{name}.{place}")

    if had is None:
        yield said("accepted", exchange.turn, Position())
    try:
        async for progress in exchange.follow(had or Position()):
            if progress.turn["status"] != status and not has_ended(progress.turn):
                status = progress.turn["status"]
                yield said("status", {"status": status, "approvals": progress.turn["approvals"]}, None)
            if progress.text:
                yield said("delta", {"text": progress.text}, progress.position)
            elif progress.is_quiet:
                yield ": waiting\n\n"
    except (Refused, Unavailable) as error:
        kind = "cancelled" if exchange.turn["status"] == "cancelled" else "error"
        # Only an outage leaves something to come back for.
        yield said(kind, exchange.turn | error_body("/api/", error), "end" if isinstance(error, Refused) else None)
        return
    yield said("done", exchange.turn, "end")
