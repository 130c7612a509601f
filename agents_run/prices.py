"""What model calls cost, from the user's own prices or else the table that genai-prices bundles. Nothing is fetched."""

import math
from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from agents_run.manifest.schema import Price

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

_HOUR_CACHE_FACTOR = 2


class Prices:
    """`overrides` are by `NAME` or `provider:NAME`. Counts of input tokens include those read from or put in a cache.

    Dollars for a million tokens are micro-dollars for one, so no rate needs converting.
    """

    def __init__(self, overrides: Mapping[str, Price]) -> None:
        self._overrides = {name.lower(): price for name, price in overrides.items()}

    def known(self, provider: str, model: str) -> bool:
        return self._rates(provider, model, 0) is not None

    def worst_case_microusd(self, provider: str, model: str, input_tokens: int, max_output_tokens: int) -> int | None:
        """Every input token at its dearest rate, in the tier that so long a prompt would reach."""
        if (rates := self._rates(provider, model, input_tokens)) is None:
            return None
        dearest = max(rates.input, rates.cache_read, rates.cache_write, rates.cache_write_1h)
        return math.ceil(input_tokens * dearest + max_output_tokens * rates.output)

    def cost_microusd(
        self,
        provider: str,
        model: str,
        input_tokens: int,
        output_tokens: int,
        cache_read_tokens: int = 0,
        cache_write_tokens: int = 0,
        cache_write_1h_tokens: int = 0,
    ) -> int | None:
        """`cache_write_1h_tokens` is the part of `cache_write_tokens` that is kept for an hour."""
        if (rates := self._rates(provider, model, input_tokens)) is None:
            return None
        return math.ceil(
            max(input_tokens - cache_read_tokens - cache_write_tokens, 0) * rates.input
            + cache_read_tokens * rates.cache_read
            + max(cache_write_tokens - cache_write_1h_tokens, 0) * rates.cache_write
            + cache_write_1h_tokens * rates.cache_write_1h
            + output_tokens * rates.output
        )

    def context_tokens(self, provider: str, model: str) -> int | None:
        """The longest prompt that the model takes, if that is known."""
        return listed.context_window if (listed := _listed(provider, model)) else None

    def _rates(self, provider: str, model: str, input_tokens: int) -> "_Rates | None":
        if own := self._overrides.get(f"{provider}:{model}".lower()) or self._overrides.get(model.lower()):
            write = own.input * _HOUR_CACHE_FACTOR if own.cache_write is None else own.cache_write
            return _Rates(own.input, own.output, own.input if own.cache_read is None else own.cache_read, write, write)
        listed = _listed(provider, model)
        return None if listed is None else _listed_rates(listed, input_tokens)


class _Rates(NamedTuple):
    input: Decimal
    output: Decimal
    cache_read: Decimal
    cache_write: Decimal
    cache_write_1h: Decimal


@lru_cache(maxsize=1_024)
def _listed(provider: str, model: str) -> "ModelInfo | None":
    from genai_prices import Usage, calc_price

    try:
        return calc_price(Usage(), model, provider_id=provider).model
    except LookupError:
        return None


def _listed_rates(listed: "ModelInfo", input_tokens: int) -> _Rates | None:
    from genai_prices.types import calc_unit_price

    prices = listed.get_prices(datetime.now(UTC))
    if prices.input_mtok is None or prices.output_mtok is None:
        return None

    def rate(key: str, otherwise: Decimal = Decimal(0)) -> Decimal:
        price = getattr(prices, key)
        return otherwise if price is None else calc_unit_price(price, 1, input_tokens, 1)

    plain = rate("input_mtok")
    write = rate("cache_write_mtok", plain)
    hour = rate("cache_write_1h_mtok", plain * _HOUR_CACHE_FACTOR if write > plain else write)
    return _Rates(plain, rate("output_mtok"), rate("cache_read_mtok", plain), write, hour)
