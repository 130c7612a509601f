"""`/v1/responses`. A response's id names its thread and turn, which is all that `previous_response_id` needs."""

import itertools
import re
from collections.abc import AsyncGenerator
from functools import partial
from typing import Annotated, Any

from fastapi import Path
from pydantic import Field, JsonValue
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from felix_broker.client.service_dicts import TurnState
from felix_broker.client.turns import Position, has_ended
from felix_broker.core.errors import Refused, Unavailable
from felix_gateway.api.callers import Caller, new_router
from felix_gateway.api.hanging_up import EVENTS, Stream, event
from felix_gateway.api.openai_input import Message, TheHeaders, Tolerant, content_of, schema_of
from felix_gateway.api.turns import AnExchange, Exchange
from felix_gateway.errors import error_body

router = new_router("/v1", "OpenAI")

_ID = r"^resp_([0-9a-f]{26})_([1-9][0-9]{0,5})$"
_STATUSES = {
    "waiting": "queued",
    "done": "completed",
    "question": "completed",
    "failed": "failed",
    "cancelled": "cancelled",
}

ResponseInPath = Annotated[str, Path(pattern=_ID)]


class TextFormat(Tolerant):
    type: str = "text"
    json_schema: Annotated[dict[str, JsonValue] | None, Field(alias="schema")] = None


class Text(Tolerant):
    format: TextFormat | None = None


class Conversation(Tolerant):
    id: str


class ResponseRequest(Tolerant):
    model: str
    input: str | list[Message]
    instructions: str | None = None
    stream: bool | None = None
    background: bool | None = None
    text: Text | None = None
    previous_response_id: str | None = None
    conversation: str | Conversation | None = None
    """Your own id for a thread."""


@router.post("/responses", responses={200: {"content": {EVENTS: {}}}})
async def response_create(
    caller: Caller, body: ResponseRequest, headers: TheHeaders, exchange: AnExchange, request: Request
) -> Response:
    """One turn of the service that `model` names."""
    wanted = (body.text and body.text.format) or TextFormat()
    messages = [Message(role="user", content=body.input)] if isinstance(body.input, str) else body.input
    content = content_of(
        "input", messages, schema_of("text.format", wanted.type, wanted.json_schema), body.instructions
    )
    thread = body.conversation.id if isinstance(body.conversation, Conversation) else body.conversation
    terms = headers.terms(content, is_streamed=bool(body.stream), thread=thread)
    if body.previous_response_id:
        terms |= dict(zip(("run", "follows"), _turn_of(body.previous_response_id), strict=True))
    await exchange.begin(caller, body.model, content, **terms)
    if body.background:
        exchange.cancel_after_s = None
    if body.stream:
        await exchange.until_started(request)
        return Stream(_events(body.model, exchange), exchange.headers)
    if body.background:
        return JSONResponse(_response(body.model, exchange.turn), headers=exchange.headers)
    return await exchange.answer(request, partial(_response, body.model))


@router.get("/responses/{response_id}")
async def response_show(caller: Caller, response_id: ResponseInPath, exchange: AnExchange) -> Response:
    service = await exchange.find(caller, *_turn_of(response_id))
    return JSONResponse(_response(service, exchange.turn), headers=exchange.headers)


@router.post("/responses/{response_id}/cancel")
async def response_cancel(caller: Caller, response_id: ResponseInPath, exchange: AnExchange) -> Response:
    service = await exchange.find(caller, *_turn_of(response_id), cancelling=True)
    return JSONResponse(_response(service, exchange.turn), headers=exchange.headers)


def _turn_of(response_id: str) -> tuple[str, int]:
    if (found := re.fullmatch(_ID, response_id)) is None:
        raise Refused("not_found", f"This broker gave no response the id {response_id[:64]!r}.")
    return f"thr_{found[1]}", int(found[2])


def _id(prefix: str, turn: TurnState) -> str:
    return f"{prefix}_{turn['run'].removeprefix('thr_')}_{turn['turn']}"


def _part(text: str) -> dict[str, Any]:
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}


def _message(turn: TurnState, text: str | None) -> dict[str, Any]:
    status, content = ("in_progress", []) if text is None else ("completed", [_part(text)])
    return {"id": _id("msg", turn), "type": "message", "role": "assistant", "status": status, "content": content}


def _response(model: str, turn: TurnState, text: str | None = None) -> dict[str, Any]:
    """A stream gives the `text` that it has sent, which has the model's remarks too."""
    used, output = turn["usage"], turn["output"] if text is None else text
    usage = {
        "input_tokens": used["input_tokens"],
        "input_tokens_details": {"cached_tokens": used["cache_read_tokens"]},
        "output_tokens": used["output_tokens"],
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": used["input_tokens"] + used["output_tokens"],
        "cost": used["microusd"] / 1_000_000,
    }
    return {
        "id": _id("resp", turn),
        "object": "response",
        "created_at": turn["created_ms"] // 1000,
        "model": model,
        "status": _STATUSES.get(turn["status"], "in_progress"),
        "error": turn["error"] if turn["status"] == "failed" else None,
        "output": [] if output is None else [_message(turn, output)],
        "usage": usage if has_ended(turn) else None,
        **dict.fromkeys(("incomplete_details", "instructions", "temperature", "top_p")),
        "metadata": {},
        "tools": [],
        "tool_choice": "auto",
        "parallel_tool_calls": False,
    }


async def _events(model: str, exchange: Exchange) -> AsyncGenerator[str, None]:
    numbers, pieces = itertools.count(), list[str]()
    place = {"item_id": _id("msg", exchange.turn), "output_index": 0, "content_index": 0}

    def said(kind: str, **fields: object) -> str:
        return event({"type": kind, "sequence_number": next(numbers), **fields}, kind)

    begun: dict[str, Any] = _response(model, exchange.turn) | {"status": "in_progress", "output": [], "usage": None}
    yield (
        said("response.created", response=begun)
        + said("response.in_progress", response=begun)
        + said("response.output_item.added", output_index=0, item=_message(exchange.turn, None))
        + said("response.content_part.added", **place, part=_part(""))
    )
    try:
        async for progress in exchange.follow(Position()):
            if progress.text or (progress.is_quiet and not has_ended(progress.turn)):
                pieces.append(progress.text)
                yield said("response.output_text.delta", **place, delta=progress.text, logprobs=[])
    except (Refused, Unavailable) as error:
        # The SDK raises only for an event that has an `error`, and passes `response.failed` on like any other.
        body = error_body("/v1/", error)
        facts = {name: body["error"][name] for name in ("code", "message")}
        yield said("error", **facts, param=None, **body) + said(
            "response.failed", response=begun | {"status": "failed", "error": facts}
        )
        return
    text = "".join(pieces)
    yield (
        said("response.output_text.done", **place, text=text, logprobs=[])
        + said("response.content_part.done", **place, part=_part(text))
        + said("response.output_item.done", output_index=0, item=_message(exchange.turn, text))
        + said("response.completed", response=_response(model, exchange.turn, text))
    )
