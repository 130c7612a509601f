"""`/v1/chat/completions`."""

from collections.abc import AsyncGenerator
from functools import partial
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from felix_broker.client.service_dicts import TurnState
from felix_broker.client.turns import Position, has_ended
from felix_broker.core.errors import Refused, Unavailable
from felix_gateway.api.callers import Caller, new_router
from felix_gateway.api.hanging_up import EVENTS, Stream, event
from felix_gateway.api.openai_input import Format, Message, TheHeaders, Tolerant, content_of, schema_of
from felix_gateway.api.turns import AnExchange, Exchange
from felix_gateway.errors import error_body

router = new_router("/v1", "OpenAI")


class StreamOptions(Tolerant):
    include_usage: bool | None = None


class ChatRequest(Tolerant):
    model: str
    messages: list[Message]
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    response_format: Format | None = None


@router.post("/chat/completions", responses={200: {"content": {EVENTS: {}}}})
async def chat_completion(
    caller: Caller, body: ChatRequest, headers: TheHeaders, exchange: AnExchange, request: Request
) -> Response:
    """One turn of the service that `model` names."""
    wanted = body.response_format or Format()
    schema = schema_of("response_format", wanted.type, (wanted.json_schema or {}).get("schema"))
    content = content_of("messages", body.messages, schema)
    await exchange.begin(caller, body.model, content, **headers.terms(content, is_streamed=bool(body.stream)))
    if not body.stream:
        return await exchange.answer(request, partial(_completion, body.model))
    await exchange.until_started(request)
    usage_apart = bool(body.stream_options and body.stream_options.include_usage)
    return Stream(_chunks(body.model, exchange, usage_apart), exchange.headers)


def _head(kind: str, model: str, turn: TurnState) -> dict[str, Any]:
    name = f"chatcmpl-{turn['run'].removeprefix('thr_')}-{turn['turn']}"
    return {"id": name, "object": kind, "created": turn["created_ms"] // 1000, "model": model}


def _usage(turn: TurnState) -> dict[str, Any]:
    used = turn["usage"]
    return {
        "prompt_tokens": used["input_tokens"],
        "completion_tokens": used["output_tokens"],
        "total_tokens": used["input_tokens"] + used["output_tokens"],
        "prompt_tokens_details": {"cached_tokens": used["cache_read_tokens"]},
        "cost": used["microusd"] / 1_000_000,
    }


def _completion(model: str, turn: TurnState) -> dict[str, Any]:
    message = {"role": "assistant", "content": turn["output"], "refusal": None}
    choice = {"index": 0, "message": message, "finish_reason": "stop", "logprobs": None}
    return _head("chat.completion", model, turn) | {"choices": [choice], "usage": _usage(turn)}


async def _chunks(model: str, exchange: Exchange, usage_apart: bool) -> AsyncGenerator[str, None]:
    """Clients take a stream that is cut for a whole one, so every failure is sent as a chunk."""
    head = _head("chat.completion.chunk", model, exchange.turn)

    def chunk(delta: dict[str, str], finish_reason: str | None = None, **more: object) -> str:
        return event(head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}], **more})

    yield chunk({"role": "assistant", "content": ""})
    try:
        async for progress in exchange.follow(Position()):
            # An empty one keeps the stream alive. A comment would not, since clients time only what they are given.
            if progress.text or (progress.is_quiet and not has_ended(progress.turn)):
                yield chunk({"content": progress.text})
    except (Refused, Unavailable) as error:
        yield event(error_body("/v1/", error))
        return
    usage = _usage(exchange.turn)
    # A client that has not asked for a chunk without choices may fail on one.
    ending = (
        chunk({}, "stop") + event(head | {"choices": [], "usage": usage})
        if usage_apart
        else chunk({}, "stop", usage=usage)
    )
    yield f"{ending}data: [DONE]\n\n"
