"""The bound on requests to providers that only model agents call."""

import json
from datetime import UTC, datetime

import pytest

from agents_run.manifest.schema import Price
from agents_run.spend import prices
from agents_run.spend.bounds import LONGEST_CONTEXT_TOKENS, bound
from felix_broker.core.errors import Refused

PRICES = prices.Prices({"m": Price(input=1, output=5)})
BODIES = {
    "gemini": {"contents": [{"parts": [{"text": "Count."}]}], "generationConfig": {"maxOutputTokens": 100}},
    "converse": {"messages": [{"content": [{"text": "Count."}]}], "inferenceConfig": {"maxTokens": 100}},
}


def bounded(api, **fields):
    provider = "google" if api == "gemini" else "bedrock"
    return bound(provider, api, json.dumps(BODIES[api] | fields).encode(), PRICES, model="m")


@pytest.mark.parametrize("api", BODIES)
def test_a_request_is_sent_unchanged_and_reserves_its_bytes_and_its_cap(api):
    call = bounded(api)

    assert call.content == json.dumps(BODIES[api]).encode()
    assert call.most[:2] == (len(call.content), 100)


@pytest.mark.parametrize(
    ("api", "fields"),
    [
        ("gemini", {"generationConfig": {}}),
        ("gemini", {"tools": [{"googleSearch": {}}]}),
        ("gemini", {"cachedContent": "cachedContents/1"}),
        ("gemini", {"serviceTier": "priority"}),
        ("gemini", {"contents": [{"parts": [{"fileData": {"mimeType": "video/mp4"}}]}]}),
        ("converse", {"inferenceConfig": {}}),
        ("converse", {"toolConfig": {"tools": [{"systemTool": {"name": "nova_grounding"}}]}}),
        ("converse", {"guardrailConfig": {}}),
        ("converse", {"serviceTier": {"type": "priority"}}),
    ],
)
def test_what_has_no_bound_is_refused(api, fields):
    with pytest.raises(Refused, match="cannot be known beforehand"):
        bounded(api, **fields)


def test_candidates_documents_and_long_caches_are_reserved():
    document = {"toolResult": {"content": [{"document": {"source": {"bytes": "QUJD"}}}]}}

    assert bounded("gemini", generationConfig={"maxOutputTokens": 100, "candidateCount": 3}).most.output_tokens == 300
    assert bounded("converse", messages=[{"content": [document]}]).most.input_tokens == LONGEST_CONTEXT_TOKENS
    assert bounded("converse", system=[{"cachePoint": {"type": "default", "ttl": "1h"}}]).long_cache


def test_a_price_that_is_about_to_rise_is_reserved_at_its_peak(monkeypatch):
    def worst_at(hour, minute):
        class Clock:
            now = staticmethod(lambda zone: datetime(2026, 12, 1, hour, minute, tzinfo=UTC))

        monkeypatch.setattr(prices, "datetime", Clock)
        return bound("deepseek", "chat/completions", b'{"model": "deepseek-chat"}', PRICES).worst_microusd

    assert worst_at(22, 0) < worst_at(0, 29) == worst_at(12, 0)
