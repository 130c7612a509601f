"""Reads what a reply said and what it used, from a whole body or from as much of a stream as arrived."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Annotated, Any

import httpx2
from pydantic import Field, TypeAdapter

from agents_run.spend.prices import Usage, is_premium
from agents_run.surrogates import mended

_COUNTS = TypeAdapter(list[Annotated[int, Field(ge=0, le=10**10)]])
_DOLLARS = TypeAdapter(list[Annotated[Decimal, Field(ge=0, le=10**6)]])
_FRAMES_BYTES = 4_096
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


@dataclass
class Reading:
    usage: Usage = field(default_factory=Usage)
    """As far as the provider has counted."""
    asides: list[tuple[str | None, Usage]] = field(default_factory=list)
    """What it counted apart from the reply, such as a compaction, each with its model if that is another."""
    counted: bool = False
    """The provider gave its final count."""
    dollars: Decimal | None = None
    """What OpenRouter says that it took."""
    began: bool = False
    ended: bool = False
    failed: bool = False
    tier: str | None = None
    regional: bool = False
    says_ttls: bool = False
    """The count of cache writes is split by how long they are kept."""
    thought_chars: int = 0
    """Of all that was streamed and is not in `parts`."""
    thoughts: defaultdict[object, list[str]] = field(default_factory=lambda: defaultdict(list))
    parts: defaultdict[object, list[str]] = field(default_factory=lambda: defaultdict(list))
    calls: set[object] = field(default_factory=set)
    """The parts that are tool calls."""

    @property
    def text(self) -> str:
        """Each text, and each tool call as its name and arguments, on a line of its own."""
        return mended("\n".join(filter(None, ("".join(map(str, pieces)) for pieces in self.parts.values()))))

    @property
    def thinking(self) -> str:
        return mended("\n\n".join(filter(None, ("".join(pieces) for pieces in self.thoughts.values()))))

    def think(self, key: object, text: str | None) -> None:
        self.thought_chars += len(text or "")
        self.thoughts[key].append(str(text or ""))

    @property
    def call_lines(self) -> list[list[int]]:
        """For each tool call, the line of `text` on which it begins and how many it has."""
        found, line = [], 0
        for key, pieces in self.parts.items():
            if text := "".join(map(str, pieces)):
                found += [[line, text.count("\n") + 1]] * (key in self.calls)
                line += text.count("\n") + 1
        return found

    def begin(self, key: object, block: dict[str, Any]) -> None:
        """A block of text, or the name of a tool call."""
        self.parts[key].append(f"{block['name']} " if "name" in block else block.get("text", ""))
        if "name" in block:
            self.calls.add(key)


def read_reply(api: str, content: bytes, *, streamed: bool) -> Reading:
    reading = Reading()
    # Whatever cannot be understood leaves the call unmeasured, and so charged as an estimate.
    with suppress(*_MALFORMED):
        _READERS[api](_events(_texts(api, content, streamed), reading), reading)
    return reading


def is_usage_chunk(event: bytes) -> bool:
    with suppress(*_MALFORMED):
        chunk = json.loads(event.strip().removeprefix(b"data:"))
        return bool(chunk["usage"]) and not chunk["choices"]
    return False


def _texts(api: str, content: bytes, streamed: bool) -> Iterable[str]:
    if not streamed:
        return [content.decode(errors="replace")]
    return _frame_texts(content) if api == "converse" else _event_texts(content)


def _events(texts: Iterable[str], reading: Reading) -> Iterator[Any]:
    for text in texts:
        data = json.loads(text)
        reading.failed |= bool(data.get("error")) or data.get("type") in ("error", "response.failed")
        reading.began |= not reading.failed and data.get("type") != "ping"
        yield data


def _event_texts(content: bytes) -> Iterator[str]:
    whole = httpx2.Response(
        200, headers={"content-type": "text/event-stream"}, content=content, request=httpx2.Request("POST", "/")
    )
    return (each.data for each in httpx2.EventSource(whole, max_event_size=None) if each.data not in ("", "[DONE]"))


def _frame_texts(content: bytes) -> Iterator[str]:
    """Each of AWS's binary frames as `{"its type": its payload}`. One without a type is an error."""
    from botocore.eventstream import EventStreamBuffer, ParserError

    frames = EventStreamBuffer()
    with suppress(ParserError):
        # In pieces, since the buffer copies all that it holds at every frame.
        for start in range(0, len(content), _FRAMES_BYTES):
            frames.add_data(content[start : start + _FRAMES_BYTES])
            for frame in frames:
                kind = frame.headers.get(":event-type")
                yield f'{{"{kind}": {frame.payload.decode(errors="replace")}}}' if kind else '{"error": true}'


def _messages(events: Iterator[Any], reading: Reading) -> None:
    for event in events:
        match event["type"]:
            case "message_start":
                _count_anthropic(event["message"].get("usage") or {}, reading)
            case "content_block_start":
                reading.begin(event["index"], event["content_block"])
            case "content_block_delta":
                delta = event["delta"]
                reading.parts[event["index"]].append(delta.get("text") or delta.get("partial_json") or "")
                reading.think(event["index"], delta.get("thinking"))
            case "message" | "message_delta":
                reading.ended = True
                for index, block in enumerate(event.get("content", [])):
                    reading.begin(index, block)
                    reading.parts[index].append(json.dumps(block["input"]) if "input" in block else "")
                    reading.think(index, block.get("thinking"))
                if not reading.counted:
                    # The first event's count of output is a placeholder, and must not pass for the final one.
                    reading.usage = reading.usage._replace(output_tokens=0)
                _count_anthropic(event["usage"], reading)
                reading.counted = True


def _count_anthropic(counts: dict[str, Any], reading: Reading) -> None:
    """Counts only grow, and a later event may leave one out. Only a reply's own rounds are in the top-level ones."""
    iterations = counts.get("iterations") or ()
    rounds = [_anthropic_usage(each) for each in iterations if each.get("type") == "message"]
    known = (reading.usage, _anthropic_usage(counts), total(rounds))
    uncached = max(each.input_tokens - each.cache_read_tokens - each.cache_write_tokens for each in known)
    most = Usage(*map(max, *known))
    reading.usage = most._replace(input_tokens=uncached + most.cache_read_tokens + most.cache_write_tokens)
    if asides := [each for each in iterations if each.get("type") != "message"]:
        reading.asides = [(each.get("model"), _anthropic_usage(each)) for each in asides]
    reading.says_ttls |= bool(counts.get("cache_creation"))
    reading.regional |= counts.get("inference_geo") not in (None, "", "global", "not_available")
    for tier in (counts.get("service_tier"), counts.get("speed")):
        reading.tier = str(tier) if is_premium(tier) else reading.tier


def _anthropic_usage(counts: dict[str, Any]) -> Usage:
    by_ttl = counts.get("cache_creation") or {}
    short, long = (by_ttl.get(f"ephemeral_{ttl}_input_tokens") or 0 for ttl in ("5m", "1h"))
    read, written = counts.get("cache_read_input_tokens") or 0, counts.get("cache_creation_input_tokens") or 0
    written = max(written, short + long)
    searches = (counts.get("server_tool_use") or {}).get("web_search_requests")
    asked = (counts.get("input_tokens") or 0) + read + written
    return _usage(asked, counts.get("output_tokens"), read, written, long, searches)


def _chat(events: Iterator[Any], reading: Reading) -> None:
    finished: dict[object, bool] = {}
    for event in events:
        for choice in event.get("choices") or ():
            said = choice.get("delta") or choice.get("message") or {}
            reading.parts[choice.get("index")].append(said.get("content") or "")
            reading.think(choice.get("index"), said.get("reasoning_content") or said.get("reasoning"))
            for index, call in enumerate(said.get("tool_calls") or ()):
                function, key = call.get("function") or {}, (choice.get("index"), call.get("index", index))
                if function.get("name"):
                    reading.begin(key, function)
                reading.parts[key].append(function.get("arguments") or "")
            ends = bool(choice.get("finish_reason")) or "delta" not in choice
            finished[choice.get("index")] = finished.get(choice.get("index")) or ends
            reading.ended = all(finished.values())
        reading.tier = event.get("service_tier") or reading.tier
        if counts := event.get("usage") or (event.get("x_groq") or {}).get("usage"):
            _count_openai(counts, "prompt_tokens", "completion_tokens", reading)
            # Some servers give a running count with every chunk.
            reading.counted = reading.ended
            with suppress(*_MALFORMED):
                # With the user's own key at the host, `cost` is only OpenRouter's fee.
                hosts = counts["cost_details"]["upstream_inference_cost"] if counts.get("is_byok") else 0
                reading.dollars = sum(_DOLLARS.validate_python([counts["cost"], hosts]), Decimal(0))


def _responses(events: Iterator[Any], reading: Reading) -> None:
    for event in events:
        if event.get("type") == "response.output_text.delta":
            reading.parts["so far"].append(event["delta"])
        elif isinstance(event.get("delta"), str):
            reading.thought_chars += len(event["delta"])
        response = event.get("response", event)
        reading.tier = response.get("service_tier") or reading.tier
        if not response.keys() & {"output", "usage"} or response.get("status") in ("queued", "in_progress"):
            continue
        if event.get("type") in ("response.created", "response.in_progress"):
            continue
        reading.ended, output = not reading.failed, response.get("output") or ()
        if response.get("usage"):
            _count_openai(response["usage"], "input_tokens", "output_tokens", reading)
            reading.usage = reading.usage._replace(searches=sum(each["type"] == "web_search_call" for each in output))
            reading.counted = True
        for index, item in enumerate(output):
            reading.parts.pop("so far", None)
            reading.begin(index, item)
            reading.parts[index].append(item.get("arguments") or item.get("input") or "")
            if item.get("type") == "reasoning":
                for number, block in enumerate(item.get("summary") or ()):
                    reading.thoughts[index, number] = [str(block.get("text", ""))]
            for block in item.get("content") or ():
                reading.begin(index, block)


def _gemini(events: Iterator[Any], reading: Reading) -> None:
    for event in events:
        reading.ended |= "blockReason" in event.get("promptFeedback", {})
        for candidate in event.get("candidates", ()):
            reading.ended |= "finishReason" in candidate
            for part in candidate.get("content", {}).get("parts", ()):
                reading.parts[0].append(part.get("text") or json.dumps(part.get("functionCall", "")).strip('"'))
        if "promptTokenCount" in (counts := event.get("usageMetadata", {})):
            asked = counts["promptTokenCount"] + counts.get("toolUsePromptTokenCount", 0)
            answered = counts.get("candidatesTokenCount", 0) + counts.get("thoughtsTokenCount", 0)
            answered = max(answered, counts.get("totalTokenCount", 0) - asked)
            reading.usage = _usage(asked, answered, counts.get("cachedContentTokenCount"))
            reading.counted = reading.ended
            said = f"{counts.get('serviceTier')} {counts.get('trafficType')}".lower()
            reading.tier = next((tier for tier in ("priority", "flex", "standard") if tier in said), reading.tier)


def _converse(events: Iterator[Any], reading: Reading) -> None:
    for event in events:
        reading.ended |= "messageStop" in event
        if block := event.get("contentBlockDelta"):
            delta = block["delta"]
            reading.parts[block["contentBlockIndex"]] += [
                delta.get("text", ""),
                delta.get("toolUse", {}).get("input", ""),
            ]
            reading.thought_chars += len(delta.get("reasoningContent", {}).get("text", ""))
        if counts := event.get("metadata", {}).get("usage"):
            read, written = counts.get("cacheReadInputTokens", 0), counts.get("cacheWriteInputTokens", 0)
            by_ttl = {each["ttl"]: each["inputTokens"] for each in counts.get("cacheDetails", ())}
            asked = counts["inputTokens"] + read + written
            reading.usage = _usage(asked, counts["outputTokens"], read, written, by_ttl.get("1h"))
            reading.says_ttls, reading.counted = bool(by_ttl), True
            reading.tier = event["metadata"].get("serviceTier", {}).get("type")


def _embeddings(events: Iterator[Any], reading: Reading) -> None:
    for event in events:
        reading.ended, counts = True, event["usage"]
        reading.usage, reading.counted = _usage(counts.get("prompt_tokens") or counts["total_tokens"]), True


def _count_openai(counts: dict[str, Any], asked: str, answered: str, reading: Reading) -> None:
    """Some servers count reasoning beside the answer, not inside it."""
    cache, input_tokens, output_tokens = counts.get(f"{asked}_details") or {}, counts[asked], counts[answered]
    thought = (counts.get(f"{answered}_details") or counts).get("reasoning_tokens") or 0
    output_tokens += thought if thought > output_tokens else 0
    output_tokens = max(output_tokens, (counts.get("total_tokens") or 0) - input_tokens)
    by_ttl = cache.get("cache_write_tokens_details") or {}
    short, long = by_ttl.get("ttl_30m_tokens") or 0, by_ttl.get("ttl_12h_tokens") or 0
    written = max(cache.get("cache_write_tokens") or 0, short + long)
    reading.usage = _usage(input_tokens, output_tokens, cache.get("cached_tokens"), written, long)
    reading.says_ttls = bool(by_ttl)


def _usage(*counts: Any) -> Usage:
    return Usage(*_COUNTS.validate_python([count or 0 for count in counts]))


def total(usages: list[Usage]) -> Usage:
    return Usage(*map(sum, zip(*usages, strict=True)))


_READERS = {
    "messages": _messages,
    "chat/completions": _chat,
    "responses": _responses,
    "embeddings": _embeddings,
    "gemini": _gemini,
    "converse": _converse,
}
