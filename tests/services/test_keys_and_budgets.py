import asyncio
from collections import Counter

import openai
import pytest

from tests.services.desk import files_with, reached, refusal, unique, user
from tests.support.provider import Reply
from tests.support.run import eventually


@pytest.mark.slow
async def test_a_key_reaches_only_its_services_and_is_stored_nowhere(desk, stack):
    key = desk.json("key", "create", name := unique("app"), "--service", "Echo")["key"]

    async with desk.openai(key) as client:
        assert [each.id async for each in client.models.list()] == ["echo"]
    assert (await desk.turn("echo", "Hello", key))["output"] == "Hello"
    assert refusal(await desk.post_turn("support", "Hello", key)) == (403, "denied")
    assert name in (listed := desk.cli("key", "list").stdout) and key not in listed and not files_with(stack, key)


async def test_revoking_a_key_ends_its_turn_and_refuses_its_next_request(desk):
    key, hold = await desk.key(name := unique("app")), desk.hold()
    calling = asyncio.create_task(desk.post_turn("support", "Count", key, thread="t"))
    await reached(hold)

    desk.json("key", "revoke", name)

    assert refusal(await calling) == (409, "cancelled")
    async with desk.openai(key) as client:
        with pytest.raises(openai.AuthenticationError, match="revoked"):
            await client.models.list()


async def test_a_key_that_is_unknown_or_expired_gets_401(desk):
    expiring = await desk.key(expires_s=1)

    async def has_expired():
        return (await desk.request("GET", "/v1/models", token=expiring)).status_code == 401

    for token in ("sk-123", f"felix-key-{'0' * 48}", f"felix-key-{'0' * 48}-nobody", expiring.replace("-", "-0", 1)):
        assert refusal(await desk.post_turn("echo", "Hello", token)) == (401, "denied")
    await eventually(has_expired, "the key has expired")


async def test_a_keys_rate_holds_for_requests_that_race(desk):
    key = await desk.key(rate=3)

    responses = await asyncio.gather(*(desk.post_turn("echo", "Hello", key) for _ in range(8)))

    assert Counter(each.status_code for each in responses) == {200: 3, 429: 5}
    assert all(0 < int(each.headers["retry-after"]) <= 20 for each in responses if each.status_code == 429)


@pytest.mark.slow
@pytest.mark.parametrize("whose", ["service", "key"])
async def test_fifty_callers_on_two_runners_never_pass_a_daily_budget(own_desk, whose):
    desk, daily = own_desk, 20_000
    desk.respond = lambda _: Reply("Costly.", input_tokens=10_000, output_tokens=10_000)
    service = {"daily_budget": daily / 1e6} if whose == "service" else {}
    await desk.deploy_model("costly", agent={"limits": {"max_tokens": 300}}, budget=0.003, service=service)
    key = await desk.key(daily_microusd=daily if whose == "key" else None)
    await asyncio.gather(desk.runner("--jobs", 4), desk.runner("--jobs", 4))

    async def call(client):
        runs = []
        while True:
            try:
                reply = await client.chat.completions.with_raw_response.create(model="costly", messages=[user("Go")])
                runs.append(reply.headers["x-felix-run"])
            except openai.APIStatusError as error:
                assert error.status_code in (402, 429), error
                return runs

    async with desk.openai(key, max_retries=0) as client:
        runs = [run for each in await asyncio.gather(*(call(client) for _ in range(50))) for run in each]

    assert daily * 0.7 < desk.provider.tally.tokens <= daily
    assert len({(await desk.records(run, "turn_started"))[0]["runner"] for run in runs}) == 2
    assert (await desk.call("key_list"))[0]["spent_microusd"] == desk.provider.tally.tokens


async def test_a_turn_stops_at_the_manifests_budget_and_the_next_has_its_own(desk):
    agent = {"tools": ["felix"], "limits": {"max_tokens": 5_000, "turns": 100}}
    service, before = await desk.deploy_model(agent=agent, budget={"tokens": 40_000}), desk.provider.tally.tokens
    desk.respond = lambda _: Reply(calls=[("board_get", {"key": "k"})], output_tokens=5_000)

    stopped = await desk.post_turn(service, "Loop", thread="t")

    assert refusal(stopped) == (402, "budget_exhausted") and 0 < desk.provider.tally.tokens - before <= 40_000
    desk.respond = lambda _: Reply("Brief.", output_tokens=5_000)
    turn = await desk.turn(service, "Stop", thread="t")
    assert turn["output"] == "Brief."
    await desk.verify(turn["run"])


async def test_a_key_with_a_daily_budget_cannot_call_a_service_that_has_no_budget(desk):
    response = await desk.post_turn("echo", "Hello", await desk.key(daily_microusd=1_000_000))

    assert response.status_code == 402 and "no `budget`" in response.text


async def test_a_turn_that_runs_out_says_whose_budget_it_was(desk):
    key = await desk.key(name := unique("poor"), daily_microusd=500)

    response = await desk.post_turn("support", "Hello", key)

    assert response.status_code == 402 and f"The key {name} has a daily budget of $0.0005, of which" in response.text
