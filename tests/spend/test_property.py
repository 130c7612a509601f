"""Random requests, ways of reporting usage and faults, against a provider that keeps a bill of its own."""

import asyncio
import json
import random
import threading

import pytest

from tests.spend.conftest import ThroughTheProxy
from tests.support.provider import Cut, Overloaded, Reply, Status

LIMIT = 400_000
# Plain input, a cache read, a short write, a long write and output, as the providers publish them.
ANTHROPIC, OPENAI = (3, 0.3, 3.75, 6, 15), (2, 0.1, 2.5, 4, 10)
PICTURE = "QUJD" * 20_000
PICTURE_TOKENS = 4_784
# What a model may write unseen before a cut reaches it.
UNSEEN_TOKENS = 1_000


class Biller:
    def __init__(self, seed):
        self.rng, self.bills, self._lock = random.Random(seed), [], threading.Lock()

    def __call__(self, request):
        with self._lock:
            answer, microusd = self._answer(request, self.rng)
            self.bills.append(microusd)
            return answer

    def _answer(self, request, rng):
        body, fault = request.body, rng.choice([None] * 4 + [Cut, Overloaded, Status])
        if fault is Status:
            return Status(rng.choice([400, 429, 500, 529])), 0
        sent = json.dumps(body, ensure_ascii=False, separators=(",", ":"))
        most = len(sent.replace(PICTURE, "").encode()) + PICTURE_TOKENS * sent.count(PICTURE)
        asked, answered = rng.choice([most, rng.randint(1, most)]), rng.choice([1, 0.5, 0.01]) * request.max_tokens
        answered, read = max(int(answered), 1), rng.choice([0, 0, rng.randint(0, asked)])
        written = rng.choice([0, asked - read])
        long = written if '"1h"' in sent or '"12h"' in sent else 0
        shown, after = rng.randint(1, answered), rng.randint(0, 4)
        tier = (
            body.get("service_tier")
            if body.get("service_tier") not in (None, "auto")
            else rng.choice(["default", "priority"])
        )
        usage = self._report(request.api, asked, answered, shown, read, written, long)
        reply = Reply("x" * shown, usage=usage, fields={"service_tier": tier})
        if fault is Overloaded and body.get("stream"):
            # It gives up before its first word, and nothing is owed for a call that it never began.
            reply, answered = Overloaded(reply, min(after, 1)), 0
            if not after:
                return reply, 0
        elif fault is Cut:
            reply = Cut(reply, after)
            if body.get("stream") and after < 3:
                answered = min(answered, UNSEEN_TOKENS)
            elif body.get("stream"):
                reply.reply.text, reply.after = "x" * answered, 3
        counts = (asked - read - written, read, written - long, long, answered)
        rates = ANTHROPIC if request.api == "messages" else [rate * (1 + (tier == "priority")) for rate in OPENAI]
        return reply, sum(count * rate for count, rate in zip(counts, rates, strict=True))

    def _report(self, api, asked, answered, shown, read, written, long):
        manner = self.rng.choice(["plain", "plain", "zeros", "aside", "no ttls"])
        if manner == "zeros":
            asked = answered = shown = read = written = long = 0
        if api == "messages":
            usage = {"input_tokens": asked - read - written, "output_tokens": answered}
            usage |= {"cache_read_input_tokens": read, "cache_creation_input_tokens": written}
            if manner != "no ttls":
                usage["cache_creation"] = {
                    "ephemeral_5m_input_tokens": written - long,
                    "ephemeral_1h_input_tokens": long,
                }
            nothing = {"input_tokens": 0, "output_tokens": 0}
            return nothing | {"iterations": [usage | {"type": "message"}]} if manner == "aside" else usage
        asks, answers = ("prompt_tokens", "completion_tokens") if api == "chat" else ("input_tokens", "output_tokens")
        cache = {"cached_tokens": read, "cache_write_tokens": written}
        if api == "responses" and manner != "no ttls":
            cache["cache_write_tokens_details"] = {"ttl_30m_tokens": written - long, "ttl_12h_tokens": long}
        return {
            asks: asked,
            answers: shown if manner == "aside" else answered,
            "total_tokens": asked + answered,
            f"{asks}_details": cache,
            f"{answers}_details": {"reasoning_tokens": answered - shown},
        }


def extras(rng, api):
    """What a program may add to a request, and a model agent does not."""
    if api == "messages":
        picture = {"type": "image", "source": {"type": "base64", "data": PICTURE}}
        choices = [
            {"cache_control": {"type": "ephemeral", "ttl": "1h"}},
            {"messages": [{"role": "user", "content": [picture]}]},
        ]
    else:
        choices = [{"prompt_cache_options": {"ttl": "12h"}}, {"service_tier": rng.choice(["auto", "priority"])}]
    return {name: value for each in [*choices, {"stream": False}] if rng.random() < 0.3 for name, value in each.items()}


async def some_call(way, rng, api, cap):
    text = rng.choice(["a", "é", "字", "😀"]) * rng.choice([1, 100, 2_000])
    return await way.call(api, text, cap, **extras(rng, api) if isinstance(way, ThroughTheProxy) else {})


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
async def test_each_charge_covers_its_bill_and_the_bills_never_pass_the_limit(way, run, seed):
    rng, way.provider.respond = random.Random(seed), (biller := Biller(seed))
    await run.operator.budget_set(3 * LIMIT)

    while await some_call(way, rng, rng.choice(["messages", "chat", "responses"]), rng.choice([50, 4_000])):
        await way.charges()

    charges = [microusd for microusd, _ in await way.charges()]
    assert len(charges) == len(biller.bills) > 15
    assert [(charge, bill) for charge, bill in zip(charges, biller.bills, strict=True) if charge < bill - 1e-6] == []
    assert sum(biller.bills) <= sum(charges) <= 3 * LIMIT


async def test_the_same_holds_when_callers_race(way, run):
    way.provider.respond = biller = Biller(7)
    await run.operator.budget_set(LIMIT)
    await way.call("chat", cap=50)

    async def spend(seed, api, cap):
        rng = random.Random(seed)
        while await some_call(way, rng, api, cap):
            pass

    racers = [(api, cap) for api in ("messages", "chat", "responses") for cap in (2_000, 4_000)]
    await asyncio.gather(*(spend(seed, *racer) for seed, racer in enumerate(racers)))

    assert 0 < sum(biller.bills) <= sum(microusd for microusd, _ in await way.charges()) <= LIMIT
