"""What a call is charged: what the provider counted or, failing that, the most that it can have cost."""

import math
import time
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import httpx2

from agents_run.spend.bounds import Bounded
from agents_run.spend.prices import Usage
from agents_run.spend.replies import Reading, read_reply, total

NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout, httpx2.ProxyError)

# A model may reason unseen, and go on for a moment after its stream is gone.
_UNSEEN_TOKENS_PER_S = 500
_RUNS_ON_S = 2
_UNLISTED_TIER_FACTOR = 2
_STREAMS = ("text/event-stream", "application/vnd.amazon.eventstream")
_REGIONAL_FACTOR = Decimal("1.1")
_LOGGED_COUNTS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")


@dataclass
class Delivery:
    """How far a call got, kept up to date so that it is right even if the call is cancelled."""

    billable: bool = False
    status: int | None = None
    streamed: bool = False
    content: bytearray = field(default_factory=bytearray)
    started: float = field(default_factory=time.monotonic)

    def answered(self, response: httpx2.Response) -> None:
        self.status, self.billable = response.status_code, response.is_success
        kind = response.headers.get("content-type", "")
        self.streamed = response.is_success and any(each in kind for each in _STREAMS)

    def read(self, api: str) -> Reading:
        return read_reply(api, bytes(self.content), streamed=self.streamed) if self.billable else Reading()


def charge(call: Bounded, delivery: Delivery, reading: Reading) -> dict[str, Any]:
    """The fields of the call's record. Without `microusd` the reservation is charged in full, as an estimate."""
    elapsed_s = time.monotonic() - delivery.started
    facts = {"duration_ms": round(elapsed_s * 1000)}
    # An error in place of a stream's first event is an error status by other means.
    if not delivery.billable or (delivery.streamed and reading.failed and not (reading.began or reading.counted)):
        return facts | {"microusd": 0}
    used, arrived = total([reading.usage, *(usage for _, usage in reading.asides)]), _arrived_tokens(reading)
    if reading.counted and used.input_tokens and (used.output_tokens or not arrived):
        return facts | _priced(call, reading, reading.usage, estimate=False)
    if (
        reading.ended
        or not call.body.get("stream")
        or call.most.searches
        or (delivery.status and not delivery.streamed)
    ):
        # It ran to its end, or nothing says that it did not.
        return facts | _counts(used)
    unseen = _UNSEEN_TOKENS_PER_S * call.choices * (elapsed_s + (0 if reading.failed else _RUNS_ON_S))
    output_tokens = max(reading.usage.output_tokens, min(arrived + math.ceil(unseen), call.most.output_tokens))
    usage = reading.usage if reading.usage.input_tokens else call.most
    return facts | _priced(call, reading, usage._replace(output_tokens=output_tokens), estimate=True)


def _arrived_tokens(reading: Reading) -> int:
    return len(reading.text.encode()) + reading.thought_chars


def _priced(call: Bounded, reading: Reading, usage: Usage, *, estimate: bool) -> dict[str, Any]:
    if call.long_cache and not reading.says_ttls:
        usage = usage._replace(long_cache_write_tokens=usage.cache_write_tokens)
    usage = usage._replace(searches=max(usage.searches, call.least_searches))
    parts = [(None, usage), *reading.asides]
    facts = _counts(total([each for _, each in parts])) | ({"estimate": True} if estimate else {})
    if call.provider == "openrouter" and reading.dollars is not None and not estimate:
        return facts | {"microusd": math.ceil(reading.dollars * 1_000_000)}
    standard = call.rates(usage.input_tokens, None)
    if standard is None:
        return facts | {"microusd": 0}
    tier = call.tier if reading.tier in (None, "auto") or (estimate and call.tier) else str(reading.tier)
    cost, unlisted = Decimal(0), False
    for model, each in parts:
        rates = call.prices.rates(call.provider, str(model or call.model), each.input_tokens, tier)
        if rates is None:
            cost, unlisted = cost + standard.cost(each) * _UNLISTED_TIER_FACTOR, True
        elif estimate and not reading.usage.input_tokens:
            cost += rates.at_worst(long_cache=call.long_cache).cost(each)
        else:
            cost += rates.cost(each)
    microusd = math.ceil(cost * (_REGIONAL_FACTOR if reading.regional else 1) * (call.markup if estimate else 1))
    if unlisted:
        return facts | {"microusd": max(microusd, call.worst_microusd or 0), "estimate": True}
    return facts | {"microusd": microusd}


def _counts(usage: Usage) -> dict[str, Any]:
    return {name: getattr(usage, name) for name in _LOGGED_COUNTS}
