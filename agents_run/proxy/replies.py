"""Reads what a reply said and what it used, from a whole body or from as much of a stream as arrived."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import httpx2
from pydantic import NonNegativeInt, TypeAdapter

_COUNTS = TypeAdapter(list[NonNegativeInt])
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


class Usage(NamedTuple):
    input_tokens: int = 0
    """With those read from a cache or written to one."""
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cache_write_1h_tokens: int = 0


@dataclass
class Reading:
    usage: Usage | None = None
    """None unless the provider gave its final count."""
    failed: bool = False
    parts: defaultdict[object, list[str]] = field(default_factory=lambda: defaultdict(list))

    @property
    def text(self) -> str:
        """Each text, and each tool call as its name and arguments, on a line of its own."""
        text = "\n".join(filter(None, ("".join(map(str, pieces)) for pieces in self.parts.values())))
        return text.encode(errors="replace").decode()


def read_reply(api: str, content: bytes, *, streamed: bool) -> Reading:
    reading = Reading()
    # Whatever cannot be understood leaves the call unmeasured, and so charged in full.
    with suppress(*_MALFORMED):
        events = _events(content, reading) if streamed else iter([json.loads(content)])
        {"messages": _messages, "chat/completions": _chat, "responses": _responses}[api](events, reading)
    return reading


def is_usage_chunk(event: bytes) -> bool:
    with suppress(*_MALFORMED):
        chunk = json.loads(event.strip().removeprefix(b"data:"))
        return bool(chunk["usage"]) and not chunk["choices"]
    return False


def _events(content: bytes, reading: Reading) -> Iterator[Any]:
    whole = httpx2.Response(
        200, headers={"content-type": "text/event-stream"}, content=content, request=httpx2.Request("POST", "/")
    )
    for event in httpx2.EventSource(whole, max_event_size=None):
        if event.data and event.data != "[DONE]":
            data = json.loads(event.data)
            reading.failed |= bool(data.get("error")) or data.get("type") in ("error", "response.failed")
            yield data


def _messages(events: Iterator[Any], reading: Reading) -> None:
    counts: dict[str, Any] = {}
    for event in events:
        match event["type"]:
            case "message_start":
                counts = event["message"]["usage"]
            case "content_block_start":
                reading.parts[event["index"]].append(_block(event["content_block"]))
            case "content_block_delta":
                delta = event["delta"]
                reading.parts[event["index"]].append(delta.get("text") or delta.get("partial_json") or "")
            case "message" | "message_delta":
                for index, block in enumerate(event.get("content", [])):
                    reading.parts[index] += [_block(block), json.dumps(block["input"]) if "input" in block else ""]
                counts |= {name: count for name, count in event["usage"].items() if count is not None}
                read, written = (counts.get(f"cache_{how}_input_tokens") or 0 for how in ("read", "creation"))
                hour = (counts.get("cache_creation") or {}).get("ephemeral_1h_input_tokens") or 0
                total = counts["input_tokens"] + read + written
                reading.usage = _usage(total, counts["output_tokens"], read, written, hour)


def _block(block: dict[str, Any]) -> str:
    return f"{block['name']} " if "name" in block else block.get("text", "")


def _chat(events: Iterator[Any], reading: Reading) -> None:
    for event in events:
        for choice in event.get("choices") or ():
            # Some servers give a running count with every chunk.
            reading.usage, said = None, choice.get("delta") or choice.get("message") or {}
            reading.parts[choice.get("index")].append(said.get("content") or "")
            for index, call in enumerate(said.get("tool_calls") or ()):
                function = call.get("function") or {}
                pieces = [f"{function['name']} " if function.get("name") else "", function.get("arguments") or ""]
                reading.parts[choice.get("index"), call.get("index", index)] += pieces
        if event.get("usage") and all(each.get("finish_reason") for each in event.get("choices") or ()):
            reading.usage = _openai_usage(event["usage"], "prompt_tokens", "completion_tokens")


def _responses(events: Iterator[Any], reading: Reading) -> None:
    for event in events:
        if event.get("type") == "response.output_text.delta":
            reading.parts["so far"].append(event["delta"])
        response = event.get("response", event)
        if response.get("usage") and response.get("status") not in ("queued", "in_progress"):
            reading.usage = _openai_usage(response["usage"], "input_tokens", "output_tokens")
            for index, item in enumerate(response.get("output") or ()):
                reading.parts.pop("so far", None)
                reading.parts[index] += [_block(item), item.get("arguments") or item.get("input") or ""]
                reading.parts[index] += map(_block, item.get("content") or ())


def _openai_usage(counts: dict[str, Any], asked: str, answered: str) -> Usage:
    cache = counts.get(f"{asked}_details") or {}
    return _usage(
        counts[asked], counts[answered], cache.get("cached_tokens") or 0, cache.get("cache_write_tokens") or 0
    )


def _usage(*counts: Any) -> Usage:
    return Usage(*_COUNTS.validate_python(counts))
