import asyncio
import json
import threading

import anthropic
import httpx2
import openai
import pytest

from tests.support.provider import Cut, Hold, Reply, Status
from tests.support.run import eventually, said

HI = [{"role": "user", "content": "Hi."}]
APIS = ["messages", "chat", "responses"]
ERRORS = (anthropic.APIError, openai.APIError)
MESSAGES, CHAT = "anthropic/v1/messages", "openai/v1/chat/completions"
STREAMER = """
import json, os, sys, urllib.request
body = {"model": "dime", "max_tokens": 1000, "stream": True, "messages": [{"role": "user", "content": "Hi."}]}
request = urllib.request.Request(sys.argv[1], json.dumps(body).encode(), {"x-api-key": os.environ["FELIX_TOKEN"]})
for line in urllib.request.urlopen(request):
    print(json.dumps(line.decode()))
"""


def url(run, path):
    return f"{run.stack.running.http_url}/proxy/{path}"


async def ask(run, token, api, *, stream=False, model="dime"):
    """The reply's text, through the provider's own SDK."""
    sdk, path = (anthropic.AsyncAnthropic, "anthropic") if api == "messages" else (openai.AsyncOpenAI, "openai/v1")
    async with sdk(api_key=token, base_url=url(run, path), max_retries=0) as client:
        if api == "messages":
            reply = await client.messages.create(model=model, max_tokens=1000, messages=HI, stream=stream)
            if stream:
                return "".join([each.delta.text async for each in reply if "text_delta" in each.to_json()])
            return reply.content[0].text
        if api == "chat":
            reply = await client.chat.completions.create(model=model, max_tokens=1000, messages=HI, stream=stream)
            if stream:
                return "".join([each.choices[0].delta.content or "" async for each in reply])
            return reply.choices[0].message.content
        reply = await client.responses.create(model=model, max_output_tokens=1000, input="Hi.", stream=stream)
        if stream:
            return "".join([each.delta async for each in reply if each.type == "response.output_text.delta"])
        return reply.output_text


async def post(run, token, path=MESSAGES, **fields):
    async with httpx2.AsyncClient(verify=False, timeout=60) as client:
        body = {"model": "dime", "max_tokens": 1000, "messages": HI} | fields
        return await client.post(url(run, path), json=body, headers={"x-api-key": token})


async def settled(run, count):
    async def enough():
        records = await run.records("spend_settled")
        return len(records) >= count and records

    return [(each["microusd"], each["estimate"]) for each in await eventually(enough, "the calls are settled")]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", APIS)
async def test_a_call_is_passed_on_under_the_providers_key_and_logged_at_its_cost(run, provider, api, stream):
    provider.respond = lambda _: Reply("Hello.", [("look", {"at": "it"})], input_tokens=40, output_tokens=10)
    token, model = await run.token("w"), "claude-sonnet-4-6" if api == "messages" else "gpt-4o"

    assert await ask(run, token, api, stream=stream, model=model) == "Hello."

    assert await settled(run, 1) == [(270 if api == "messages" else 200, False)]
    call = await run.record("model_call", by="w", input_tokens=40, output_tokens=10)
    assert (call["response"], call.get("code")) == ('Hello.\nlook {"at": "it"}', None)
    headers = str(provider.requests[0].headers)
    assert "the-providers-key" in headers
    assert token not in headers


async def test_racing_callers_never_take_the_providers_tally_past_the_budget(run, provider):
    await run.operator.budget_set(tokens=15_000)
    provider.respond = lambda _: Reply("Hello.", input_tokens=10**6, output_tokens=700)

    async def spend(n):
        token = await run.token(f"w{n}")
        with pytest.raises(ERRORS) as refusal:
            while True:
                await ask(run, token, APIS[n % 3], stream=bool(n % 2))
        return refusal.value.status_code

    assert await asyncio.gather(*map(spend, range(20))) == [402] * 20
    await settled(run, len(provider.requests))
    assert 13_800 < provider.tally.tokens == (await run.operator.budget_get())["spent_tokens"] <= 15_000


async def test_a_dollar_admits_exactly_ten_of_thirty_calls_of_a_dime(run, provider):
    await run.operator.budget_set(1_000_000)
    provider.respond = lambda _: Reply(output_tokens=1000)
    tokens = [await run.token(f"w{n}") for n in range(30)]

    replies = await asyncio.gather(*(post(run, token) for token in tokens))

    assert sorted(reply.status_code for reply in replies) == [200] * 10 + [402] * 20
    assert {reply.json()["error"]["type"] for reply in replies if reply.is_error} == {"billing_error"}
    assert len(provider.requests) == 10


async def test_a_caller_killed_halfway_through_a_stream_is_charged_once_as_an_estimate(run, provider):
    hold = Hold(Reply("Hello."), threading.Event())
    provider.respond = lambda _: hold
    caller = run.spawn(STREAMER, await run.token("w"), url(run, MESSAGES))

    assert await said(caller) == "event: message_start\n"
    caller.kill()

    assert await settled(run, 1) == [(100_000, True)]
    hold.event.set()
    assert (await run.record("model_call"))["code"] == "user_aborted"
    assert (await run.operator.budget_get())["reserved_microusd"] == 0


@pytest.mark.parametrize("api", APIS)
async def test_a_providers_error_is_free_and_a_cut_reply_is_an_estimate(run, provider, api):
    token, seen = await run.token("w"), []
    faults = [Status(429), Status(500, "Bad the-providers-key."), Status(401, "Bad the-prov***."), *[Cut(Reply())] * 2]
    for count, fault in enumerate(faults, 1):
        provider.respond = lambda _, fault=fault: fault
        with pytest.raises(ERRORS) as error:
            await ask(run, token, api, stream=count < 5)
        assert "the-prov" not in str(error.value)
        seen.append(getattr(error.value, "status_code", None))
        charges = await settled(run, count)

    assert seen[:3] + seen[4:] == [429, 500, 502, 502]
    assert charges == [(0, False)] * 3 + [(100_000, True)] * 2
    assert "the-prov" not in json.dumps(await run.records())


async def test_only_a_valid_token_that_may_spend_gets_through(run, provider):
    token = await run.token("w")
    assert (await post(run, token)).status_code == 200
    assert (await post(run, token, f"{MESSAGES}/count_tokens")).json()["input_tokens"] > 0
    await run.operator.agent_revoke("w")

    for key in (token, token, "sk-mine", "a.b.c", run.stack.home.admin_token("default")):
        assert (await post(run, key)).status_code == 401
    assert (await post(run, await run.token("v", "viewer"))).status_code == 403
    assert len(provider.requests) == 1


async def test_an_invite_spends_as_one_agent_under_its_budget_until_it_is_revoked(run, provider):
    provider.respond = lambda _: Reply(output_tokens=1000)
    invite = await run.operator.invite_add("worker", budget_microusd=200_000)

    assert [(await post(run, invite["token"])).status_code for _ in range(3)] == [200, 200, 402]
    assert [call["by"] for call in await run.records("model_call")] == ["worker-1"] * 2
    await run.operator.invite_revoke(invite["invite"])
    assert (await post(run, invite["token"])).status_code == 401


async def test_a_model_needs_a_price_only_under_a_money_budget(run):
    token = await run.token("w")
    assert (await post(run, token, model="new")).status_code == 200
    await run.operator.budget_set(1_000_000)

    refusal = await post(run, token, model="new")
    assert (refusal.status_code, "prices.yaml" in refusal.text) == (402, True)
    run.stack.home.prices_file.write_text("new: {input: 1}")
    assert "new: output: Field required" in (await post(run, token, model="new")).text
    run.stack.home.prices_file.write_text("new: {input: 1, output: 2}")
    assert (await post(run, token, model="new")).status_code == 200


async def test_what_has_no_bound_is_given_one_or_refused(run, provider):
    token = await run.token("w")
    for fields in ({"tools": [{"type": "web_search_20250305"}]}, {"speed": "fast"}, {"max_tokens": -1}, {"model": 1}):
        assert (await post(run, token, **fields)).status_code == 400
    assert (await post(run, token, "openai/v1/files")).status_code == 404
    assert provider.requests == []

    await post(run, token, CHAT, max_tokens=None, n=2)
    await post(run, token, CHAT, model="gpt-4o", messages=[{"role": "user", "content": [{"type": "file"}]}])

    assert provider.requests[0].max_tokens == 16_384
    twice, whole_context = await run.records("spend_reserved")
    assert (twice["microusd"], whole_context["tokens"]) == (2 * 16_384 * 100, 128_000 + 1000)


async def test_each_message_of_a_conversation_is_stored_once(run):
    token, history = await run.token("w"), []
    for n in range(4):
        marked = {"type": "text", "text": f"Question {n}", "cache_control": {"type": "ephemeral"}}
        await post(run, token, system="Be brief.", messages=[*history, {"role": "user", "content": [marked]}])
        history += [{"role": "user", "content": f"Question {n}"}, {"role": "assistant", "content": "Hello."}]
    await settled(run, 4)

    calls = await run.records("model_call")
    stored = "".join(call["prompt"] for call in calls)
    assert [call.get("follows") for call in calls] == [None, *(call["offset"] for call in calls[:-1])]
    assert [stored.count(text) for text in ("Be brief.", "Question 0", "Question 3")] == [1, 1, 1]
