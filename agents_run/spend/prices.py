"""What model calls cost, from the user's own prices or else the table that genai-prices bundles. Nothing is fetched.

Dollars for a million tokens are micro-dollars for one, so no rate needs converting.
"""

import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from agents_run.manifest.schema import Price

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

# What Anthropic and OpenAI charge, for models whose listing leaves it out.
_LONG_CACHE_FACTOR = 2
_SEARCH_MICROUSD = Decimal(10_000)

_STANDARD_TIERS = (None, "", "auto", "default", "standard", "standard_only", "on_demand")
_CHEAPER_TIERS = ("flex", "batch")


class Usage(NamedTuple):
    input_tokens: int = 0
    """With those read from a cache or written to one."""
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    long_cache_write_tokens: int = 0
    """Those of the writes that are kept for an hour or more."""
    searches: int = 0


class Rates(NamedTuple):
    input: Decimal
    output: Decimal
    cache_read: Decimal
    cache_write: Decimal
    long_cache_write: Decimal
    search: Decimal = _SEARCH_MICROUSD

    def cost(self, usage: Usage) -> Decimal:
        return (
            max(usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens, 0) * self.input
            + usage.cache_read_tokens * self.cache_read
            + max(usage.cache_write_tokens - usage.long_cache_write_tokens, 0) * self.cache_write
            + usage.long_cache_write_tokens * self.long_cache_write
            + usage.output_tokens * self.output
            + usage.searches * self.search
        )

    def at_worst(self, *, long_cache: bool) -> "Rates":
        """For input of which nobody knows yet how much is cached."""
        dearest = max(self.input, self.cache_read, self.cache_write, self.long_cache_write if long_cache else 0)
        return self._replace(input=Decimal(dearest))


class Prices:
    """`overrides` are by `NAME` or `provider:NAME`. `home` tells a user where to add one."""

    def __init__(self, overrides: Mapping[str, Price], home: str = "under `prices`") -> None:
        self._overrides = {name.lower(): price for name, price in overrides.items()}
        self._home = home

    def known(self, provider: str, model: str) -> bool:
        return self.rates(provider, model) is not None

    def own(self, provider: str, model: str) -> Price | None:
        return self._overrides.get(f"{provider}:{model}".lower()) or self._overrides.get(model.lower())

    def rates(
        self, provider: str, model: str, input_tokens: int = 0, tier: str | None = None, *, in_s: int = 0
    ) -> Rates | None:
        """For a prompt of this length, at this tier of service or speed. None if the model or the tier has no price."""
        if own := self.own(provider, model):
            return None if is_premium(tier) else _own_rates(own)
        listed = _listed(provider, model)
        return None if listed is None else _listed_rates(listed, input_tokens, tier, in_s)

    def context_tokens(self, provider: str, model: str) -> int | None:
        """The longest prompt that the model takes, if that is known."""
        return listed.context_window if (listed := _listed(provider, model)) else None

    def missing(self, model: str) -> str:
        cause = f"The model {model!r} has no known price, so a budget in money cannot hold it."
        return f"{cause} Add it {self._home}. {example(model)}"


def example(model: str) -> str:
    line = f"{model}: {{input: 3, output: 15, cache_read: 0.30, cache_write: 3.75}}"
    return (
        f"A line is `{line}`, in dollars for a million tokens. Without the cache's rates, cached input is overcharged."
    )


def newest_listed(provider: str, family: str) -> str | None:
    """Of the models called `family` and a version, as in `claude-opus-4-6`."""
    from genai_prices.data_snapshot import get_snapshot

    ids = [model.id for each in get_snapshot().providers if each.id == provider for model in each.models]
    versions = {each: found[1] for each in ids if (found := re.fullmatch(rf"{family}((?:-[0-9]{{1,2}})+)", each))}
    return max(versions, key=lambda each: list(map(int, versions[each].split("-")[1:])), default=None)


def is_premium(tier: str | None) -> bool:
    return tier not in _STANDARD_TIERS and tier not in _CHEAPER_TIERS


def _own_rates(own: Price) -> Rates:
    long = own.input * _LONG_CACHE_FACTOR
    write = long if own.cache_write is None else own.cache_write
    return Rates(
        own.input, own.output, own.input if own.cache_read is None else own.cache_read, write, max(write, long)
    )


@lru_cache(maxsize=1_024)
def _listed(provider: str, model: str) -> "ModelInfo | None":
    from genai_prices import Usage, calc_price

    try:
        return calc_price(Usage(), model, provider_id=provider.removesuffix("-responses")).model
    except LookupError:
        return None


def _listed_rates(listed: "ModelInfo", input_tokens: int, tier: str | None, in_s: int) -> Rates | None:
    from genai_prices.types import calc_unit_price

    variants = (dict(each.when) for each in listed.price_variants or ())
    variant = next((when for when in variants if when in ({"service_tier": tier}, {"speed": tier})), None)
    prices = listed.get_prices(datetime.now(UTC) + timedelta(seconds=in_s), variant)
    writes_no_text = "embedding" in listed.id
    if prices.input_mtok is None or (prices.output_mtok is None and not writes_no_text):
        return None
    if variant is None and is_premium(tier):
        return None

    def rate(key: str, otherwise: Decimal = Decimal(0)) -> Decimal:
        price = getattr(prices, key)
        return otherwise if price is None else calc_unit_price(price, 1, input_tokens, 1)

    plain = rate("input_mtok")
    return Rates(
        plain,
        rate("output_mtok"),
        rate("cache_read_mtok", plain),
        rate("cache_write_mtok", plain),
        rate("cache_write_1h_mtok", plain * _LONG_CACHE_FACTOR),
        rate("web_searches_kcount") * 1_000 or _SEARCH_MICROUSD,
    )
