"""Gemini's and Bedrock's requests, restated in the fields that `bounds` and `contents` read.

An outline holds only what costs more than its bytes. The request is sent unchanged, so what it leaves open is refused.
"""

from collections.abc import Iterator
from typing import Any

from agents_run.spend.contents import unbounded

_GEMINI_FIELDS = "contents generationConfig labels safetySettings serviceTier systemInstruction toolConfig tools"
_CONVERSE_FIELDS = """
    additionalModelRequestFields inferenceConfig messages outputConfig requestMetadata serviceTier system toolConfig"""


def _gemini(body: dict[str, Any]) -> dict[str, Any]:
    _only(_GEMINI_FIELDS, body)
    config = body.get("generationConfig", {})
    parts = [part for content in body["contents"] for part in content.get("parts", ())]
    parts += [inner for part in parts for inner in part.get("functionResponse", {}).get("parts", ())]
    kinds = [kind for tool in body.get("tools", ()) for kind in tool]
    return {
        "max_tokens": config.get("maxOutputTokens"),
        "n": config.get("candidateCount"),
        "modalities": [each.lower() for each in config.get("responseModalities", ())],
        "service_tier": body.get("serviceTier"),
        "tools": [{"type": "function" if kind == "functionDeclarations" else kind} for kind in kinds],
        "messages": [
            _media((part[name].get("mimeType") or part[name].get("mime_type", "")).partition("/")[0], part[name])
            for part in parts
            for name in part.keys() & {"inlineData", "inline_data", "fileData", "file_data"}
        ],
    }


def _converse(body: dict[str, Any]) -> dict[str, Any]:
    _only(_CONVERSE_FIELDS, body)
    tools = body.get("toolConfig", {}).get("tools", [])
    blocks = [*body.get("system", ()), *tools, *(block for each in body["messages"] for block in each["content"])]
    return {
        "max_tokens": body.get("inferenceConfig", {}).get("maxTokens"),
        "service_tier": body.get("serviceTier", {}).get("type"),
        "tools": [{"type": "function"} for tool in tools if "toolSpec" in tool],
        "messages": list(_converse_blocks(blocks)),
    }


def _converse_blocks(blocks: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    for kind, value in (pair for block in blocks for pair in block.items()):
        if kind == "toolResult":
            yield from _converse_blocks(value["content"])
        elif kind == "cachePoint":
            yield {"type": "text", "cache_control": value}
        elif kind in ("image", "document", "audio", "video"):
            yield _media(kind, {"data": value["source"].get("bytes")})
        elif kind == "systemTool":
            raise unbounded("A tool that runs at the provider")


def _media(kind: str, source: dict[str, Any]) -> dict[str, Any]:
    if kind in ("audio", "video"):
        raise unbounded(kind.title())
    return {"type": "image" if kind == "image" else "file", "source": {"data": source.get("data")}}


def _only(fields: str, body: dict[str, Any]) -> None:
    if others := body.keys() - fields.split():
        raise unbounded(f"`{min(others)}`")


OUTLINES = {"gemini": _gemini, "converse": _converse}
