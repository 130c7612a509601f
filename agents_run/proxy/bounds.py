"""Reads a request, and finds the most that it can use. What has no such bound is refused."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import from_json, to_json

from agents_run.prices import Prices
from agents_run.proxy.problems import Problem

DEFAULT_OUTPUT_TOKENS = 16_384
LONGEST_CONTEXT_TOKENS = 1_050_000
# Providers put instructions of their own before a list of tools, and longer ones before the tools that they define.
_TOOL_PREAMBLE_TOKENS = 1_000
_BUILT_IN_TOOL_TOKENS = 2_000
_IMAGE_TOKENS = {"anthropic": 5_000, "openai": 50_000}

_CAPS = {
    "messages": ("max_tokens",),
    "chat/completions": ("max_completion_tokens", "max_tokens"),
    "responses": ("max_output_tokens",),
}
_OWN_TOOLS = ("custom", "function", "namespace")
_CLIENT_TOOLS = ("bash_", "text_editor_", "computer_", "memory_", "local_shell", "apply_patch")
_UNBOUNDED_FIELDS = ("mcp_servers", "container", "web_search_options", "background", "audio", "prediction", "fallbacks")
_STANDARD_RATES = {
    "service_tier": (None, "auto", "default", "flex", "standard_only"),
    "speed": (None, "standard"),
    "inference_geo": (None, "global"),
}
_STORED_FIELDS = ("previous_response_id", "conversation", "prompt")
_IMAGES = ("image", "image_url", "input_image", "computer_screenshot")
_FILES = ("document", "file", "input_file", "item_reference")

_Cap = Annotated[int, Field(ge=1, le=10_000_000)] | None


class _Shape(BaseModel):
    """The fields that the proxy relies on. The provider checks the rest."""

    model_config = ConfigDict(strict=True)

    model: Annotated[str, Field(pattern=r"^[!-~]{1,200}$")]
    max_tokens: _Cap = None
    max_completion_tokens: _Cap = None
    max_output_tokens: _Cap = None
    n: Annotated[int, Field(ge=1, le=128)] | None = None
    stream: bool | None = None
    stream_options: dict[str, Any] | None = None
    tools: list[dict[str, Any]] | None = None
    messages: list[dict[str, Any]] | None = None
    input: list[dict[str, Any]] | str | None = None


@dataclass(frozen=True)
class Bounded:
    model: str
    body: dict[str, Any]
    content: bytes
    """Written anew from `body`, so that the provider cannot read a repeated key differently."""
    input_tokens: int
    output_tokens: int
    hide_usage: bool
    """The proxy asked for a last chunk with usage, which the caller does not expect."""


def bound(provider: str, api: str, raw: bytes, betas: str, prices: Prices) -> Bounded:
    body, shape = _read(raw)
    _refuse_unbounded(body)
    caps = [body[name] for name in _CAPS[api] if body.get(name)]
    if not caps:
        body[_CAPS[api][0]] = DEFAULT_OUTPUT_TOKENS
    options = shape.stream_options or {}
    hide_usage = api == "chat/completions" and bool(shape.stream) and not options.get("include_usage")
    if hide_usage:
        body["stream_options"] = options | {"include_usage": True}
    content = to_json(body)

    # No token is shorter than a byte.
    tokens = len(content) + (_TOOL_PREAMBLE_TOKENS if shape.tools else 0)
    tokens += _BUILT_IN_TOOL_TOKENS * sum(_tool_type(tool) not in _OWN_TOOLS for tool in shape.tools or ())
    kinds = [part.get("type") for part in _objects([body.get("messages"), body.get("input")])]
    if "input_audio" in kinds:
        raise _unbounded("Audio")
    tokens += _IMAGE_TOKENS[provider] * sum(kind in _IMAGES for kind in kinds)
    if any(kind in _FILES for kind in kinds) or any(map(body.get, _STORED_FIELDS)):
        listed = None if "context-1m" in betas else prices.context_tokens(provider, shape.model)
        tokens = max(len(content), listed or LONGEST_CONTEXT_TOKENS)
    output_tokens = max(caps, default=DEFAULT_OUTPUT_TOKENS) * (shape.n or 1)
    return Bounded(shape.model, body, content, tokens, output_tokens, hide_usage)


def _read(raw: bytes) -> tuple[dict[str, Any], _Shape]:
    try:
        body = from_json(raw, allow_inf_nan=False)
        return body, _Shape.model_validate(body)
    except ValidationError as error:
        first = error.errors()[0]
        where = f"{first['loc'][0]}: {first['msg']}." if first["loc"] else "The body must be a JSON object."
        raise Problem(400, where) from None
    except ValueError as error:
        raise Problem(400, f"The body must be JSON, without compression: {error}.") from None


def _refuse_unbounded(body: dict[str, Any]) -> None:
    for name in _UNBOUNDED_FIELDS:
        if body.get(name) not in (None, False, []):
            raise _unbounded(f"`{name}`")
    for name, standard in _STANDARD_RATES.items():
        if body.get(name) not in standard:
            raise _unbounded(f"That `{name}`")
    if any(str(edit.get("type")).startswith("compact") for edit in _objects(body.get("context_management"))):
        raise _unbounded("Compaction by the provider")
    for tool in body.get("tools") or ():
        kind = _tool_type(tool)
        if kind not in _OWN_TOOLS and not kind.startswith(_CLIENT_TOOLS) and tool.get("execution") != "client":
            raise _unbounded(f"The tool {kind[:64]!r}, which runs at the provider,")


def _unbounded(what: str) -> Problem:
    return Problem(400, f"{what} has a cost that cannot be known beforehand, so no budget can cover it. Leave it out.")


def _tool_type(tool: dict[str, Any]) -> str:
    return str(tool.get("type") or "custom")


def _objects(value: Any) -> Iterator[dict[str, Any]]:
    """Except inside a tool call's arguments, where `type` means whatever the tool likes."""
    if isinstance(value, dict):
        yield value
        value = [] if value.get("type") == "tool_use" else list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _objects(item)
