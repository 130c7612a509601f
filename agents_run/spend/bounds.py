"""Reads a request, and finds the most that it can cost. What has no such bound is refused."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import from_json, to_json

from agents_run.spend.contents import Contents, unbounded
from agents_run.spend.outlines import OUTLINES
from agents_run.spend.prices import Prices, Rates, Usage, is_premium
from agents_run.surrogates import mended_json
from felix_broker.core.errors import Refused

DEFAULT_OUTPUT_TOKENS = 16_384
LONGEST_CONTEXT_TOKENS = 1_050_000
# Providers put instructions of their own before a list of tools, and longer ones before the tools that they define.
_TOOL_PREAMBLE_TOKENS = 1_000
_CLIENT_TOOL_TOKENS = 5_000
_ANTHROPIC_IMAGE_TOKENS = 5_000
_IMAGE_TOKENS = 50_000
_SEARCH_RESULT_TOKENS = 30_000
# OpenRouter has many hosts for a model, each with its price, and the table lists one.
_ROUTED_MARKUP = 2
# Some prices follow the time of day, and may rise while a call runs.
_CALL_S = 1_800

_CAPS = {
    "messages": ("max_tokens",),
    "chat/completions": ("max_completion_tokens", "max_tokens"),
    "responses": ("max_output_tokens",),
    "embeddings": (),
    **dict.fromkeys(OUTLINES, ("max_tokens",)),
}

_Cap = Annotated[int, Field(ge=0, le=10_000_000)] | None


class _Shape(BaseModel):
    """The fields that the bound relies on. The provider checks the rest."""

    model_config = ConfigDict(strict=True)

    model: Annotated[str, Field(pattern=r"^[!-~]{1,200}$")]
    max_tokens: _Cap = None
    max_completion_tokens: _Cap = None
    max_output_tokens: _Cap = None
    n: Annotated[int, Field(ge=1, le=128)] | None = None
    stream: bool | None = None
    stream_options: dict[str, Any] | None = None
    service_tier: str | None = None
    speed: str | None = None
    tools: list[dict[str, Any]] | None = None
    messages: list[dict[str, Any]] | None = None


@dataclass(frozen=True)
class Bounded:
    provider: str
    api: str
    model: str
    body: dict[str, Any]
    content: bytes
    """Written anew from `body`, so that the provider cannot read a repeated key differently. Or what that outlines."""
    most: Usage
    least_searches: int
    """A search model makes one at every call, and does not report it."""
    choices: int
    tier: str | None
    long_cache: bool
    """It asks for cache writes of an hour or more."""
    hide_usage: bool
    """A last chunk with usage was asked for, which the caller does not expect."""
    prices: Prices
    markup: int = 1
    """How many times the model's price the provider may take."""

    @property
    def name(self) -> str:
        return f"{self.provider}:{self.model}"

    def rates(self, input_tokens: int, tier: str | None) -> Rates | None:
        return self.prices.rates(self.provider, self.model, input_tokens, tier)

    @property
    def worst_microusd(self) -> int | None:
        terms = self.provider, self.model, self.most.input_tokens, self.tier
        rates = filter(None, (self.prices.rates(*terms, in_s=in_s) for in_s in (0, _CALL_S)))
        costs = [each.at_worst(long_cache=self.long_cache).cost(self.most) for each in rates]
        return math.ceil(max(costs) * self.markup) if costs else None


def bound(
    provider: str,
    api: str,
    raw: bytes,
    prices: Prices,
    *,
    betas: str = "",
    default_cap: int = DEFAULT_OUTPUT_TOKENS,
    model: str = "",
    complete: Callable[[dict[str, Any]], Contents | None] = lambda body: None,
) -> Bounded:
    """Raises `Refused`. Where a request leaves its cost open, the field that closes it is added.

    `model` is for the APIs that name it in the address. `complete` may add to the body, and gives what it added.
    """
    body, shape = _read(raw, api, model)
    contents = Contents(body if api != "embeddings" else {})
    if added := complete(body):
        contents.add(added)
    cap = _cap(api, body, default_cap)
    tier = _tier(provider, api, body, shape, prices)
    options = shape.stream_options or {}
    # Groq and Mistral count unasked, and have no such field.
    must_ask = api == "chat/completions" and provider not in ("groq", "mistral")
    hide_usage = must_ask and bool(shape.stream) and not options.get("include_usage")
    if hide_usage:
        body["stream_options"] = options | {"include_usage": True}
    markup = _limit_routing(body, shape.model, tier, prices) if provider == "openrouter" else 1
    content = raw if api in OUTLINES else to_json(body)

    image_tokens = _ANTHROPIC_IMAGE_TOKENS if provider == "anthropic" else _IMAGE_TOKENS
    # No token is shorter than a byte.
    tokens = len(content) - contents.image_bytes + contents.images * image_tokens
    tokens += _TOOL_PREAMBLE_TOKENS * contents.has_tools + _CLIENT_TOOL_TOKENS * contents.client_tools
    tokens += cap * contents.stored_thoughts
    listed = None if "context-1m" in betas else prices.context_tokens(provider, shape.model)
    if not provider.startswith(("anthropic", "openai")):
        # Elsewhere a name often moves on to a model with a longer window than the table's.
        listed = max(tokens, LONGEST_CONTEXT_TOKENS)
    window = tokens if api == "embeddings" else listed or LONGEST_CONTEXT_TOKENS
    tokens = window if contents.stored else min(tokens, window)
    # After each search the model is called again, with all that came before.
    rounds = [min(tokens + done * (cap + _SEARCH_RESULT_TOKENS), window) for done in range(contents.searches + 1)]
    choices = shape.n or 1
    output_tokens = cap * choices * (len(rounds) if api == "messages" else 1)
    most = Usage(sum(rounds), output_tokens, searches=contents.searches)
    return Bounded(
        provider,
        api,
        shape.model,
        body,
        content,
        most,
        int(contents.always_searches),
        choices,
        tier,
        contents.long_cache,
        hide_usage,
        prices,
        markup,
    )


def _read(raw: bytes, api: str, model: str) -> tuple[dict[str, Any], _Shape]:
    try:
        body = from_json(mended_json(raw.decode()), allow_inf_nan=False)
        if api in OUTLINES:
            body = OUTLINES[api](body) | {"model": model, "stream": True}
            if not body["max_tokens"]:
                raise unbounded("A reply without a cap", "Give it one.")
        return body, _Shape.model_validate(body)
    except ValidationError as error:
        first = error.errors()[0]
        where = f"{first['loc'][0]}: {first['msg']}." if first["loc"] else "The body must be a JSON object."
        raise Refused("invalid", where) from None
    except ValueError as error:
        raise Refused("invalid", f"The body must be JSON, without compression: {error}.") from None


def _cap(api: str, body: dict[str, Any], default: int) -> int:
    if not _CAPS[api]:
        return 0
    given = [name for name in _CAPS[api] if body.get(name) is not None]
    for name in given or _CAPS[api][:1]:
        # For Anthropic, 0 only warms the cache. Some servers of OpenAI's kind take it for no cap at all.
        body[name] = max(body[name], int(api != "messages")) if given else default
    return max(int(body[name]) for name in given) if given else default


def _tier(provider: str, api: str, body: dict[str, Any], shape: _Shape, prices: Prices) -> str | None:
    """The dearer one that was asked for, if any."""
    asked = [tier for tier in (shape.speed, shape.service_tier) if is_premium(tier)]
    if asked and (len(asked) > 1 or prices.rates(provider, shape.model, tier=asked[0]) is None):
        raise unbounded(f"The tier or speed {asked[-1]!r:.64}, for which {shape.model} has no known price,")
    left_open = shape.service_tier in (None, "auto") and api in ("chat/completions", "responses")
    if left_open and provider.startswith(("openai", "azure")) and prices.rates(provider, shape.model, tier="priority"):
        # Otherwise the project's settings at OpenAI choose the tier, and so the price.
        body["service_tier"] = "default"
    return asked[0] if asked else None


def _limit_routing(body: dict[str, Any], model: str, tier: str | None, prices: Prices) -> int:
    """Keeps OpenRouter from hosts that are dearer than what is reserved. Returns the markup that this allows."""
    markup = 1 if prices.own("openrouter", model) else _ROUTED_MARKUP
    if rates := prices.rates("openrouter", model, len(to_json(body)), tier):
        asked = body.setdefault("provider", {}).setdefault("max_price", {})
        for name, rate in (("prompt", rates.input), ("completion", rates.output), ("request", 0)):
            asked[name] = min(float(rate * markup), asked.get(name, math.inf))
    return markup
