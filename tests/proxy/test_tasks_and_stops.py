import asyncio
import json
import threading

import httpx2
import psutil
import pytest

from tests.proxy.test_proxy import HI, MESSAGES, post, settled, url
from tests.support.provider import Hold, Reply
from tests.support.run import eventually
from tests.support.waiting import until, until_gone


async def post_for(run, token, task):
    async with httpx2.AsyncClient(verify=False, timeout=60) as client:
        body = {"model": "dime", "max_tokens": 1000, "messages": HI}
        return await client.post(url(run, MESSAGES), json=body, headers={"x-api-key": token, "x-felix-task": task})


async def spent_on(run, task):
    return (await run.operator.budget_get(task=task))["spent_microusd"]


@pytest.mark.parametrize("key", ["token", "invite"])
async def test_a_call_is_charged_to_the_agents_only_claim_and_stops_at_that_tasks_budget(run, provider, key):
    provider.respond = lambda _: Reply(output_tokens=1000)
    await run.operator.task_post([{"id": "job", "title": "Job", "budget_microusd": 150_000}])
    token = await run.token("w") if key == "token" else (await run.operator.invite_add("worker"))["token"]
    await (await run.connect(token)).task_claim()

    first, second = await post(run, token), await post(run, token)

    assert (first.status_code, second.status_code, "--task job" in second.text) == (200, 402, True)
    assert await spent_on(run, "job") == 100_000
    assert (await run.record("model_call"))["task"] == "job"


async def test_with_several_claims_a_call_names_its_task_and_only_one_that_the_agent_holds(run):
    await run.operator.task_post([{"id": name, "title": name} for name in ("one", "żółw 2", "theirs")])
    token = await run.token("w")
    await (await run.connect(token)).task_claim_many(2)

    replies = [
        await post(run, token),
        await post_for(run, token, "%C5%BC%C3%B3%C5%82w%202"),
        await post_for(run, token, "theirs"),
    ]

    await settled(run, 2)
    assert [reply.status_code for reply in replies] == [200, 200, 403]
    assert [await spent_on(run, task) for task in ("one", "żółw 2", "theirs")] == [0, 1_000, 0]
    assert (await run.record("refused"))["resource"] == "theirs"


async def test_a_task_with_a_limit_in_money_refuses_a_model_with_no_price_and_the_advice_has_cache_rates(run):
    await run.operator.task_post([{"title": "Job", "budget_microusd": 1}])
    token = await run.token("w")
    await (await run.connect(token)).task_claim()

    refusal = await post(run, token, model="new")

    assert refusal.status_code == 402
    assert "cache_read" in refusal.text and "cache_write" in refusal.text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("m: {input: 3, output: 15}\n\nm: {input: 0, output: 0}\n", "line 3: 'm' is given twice"),
        ("m: {input: 3, output: 15}\nM: {input: 0, output: 0}\n", "line 2: 'M' is given twice"),
        ("m:\n  input: 3\n  output: 2026-13-45\n", "line 3: m: output"),
        ("m:\n  input: 3\n  ouptut: 15\n", "line 3: m: ouptut"),
        ("m: {input: -3, output: 15}\n", "line 1: m: input"),
        ("m: {input: 0,5, output: 0,75}\n", "line 1: m: 5"),
        ("m: 3\n", "line 1: m"),
        ("- m\n", "line 1"),
    ],
)
async def test_a_fault_in_the_prices_is_named_with_its_line(run, provider, text, cause):
    run.stack.home.prices_file.write_text(text)

    reply = await post(run, await run.token("w"), model="m")

    assert (reply.status_code, provider.requests) == (503, [])
    assert f"prices.yaml, {cause}" in reply.json()["error"]["message"]


async def test_a_price_is_read_as_it_was_typed(run):
    run.stack.home.prices_file.write_text("2026-01-01: {Input: 0, output: 010, cache-read: $0.30, cache_write: }\n")

    await post(run, await run.token("w"), model="2026-01-01")

    assert await settled(run, 1) == [(100, False)]


async def test_half_an_emoji_passes_both_ways_and_the_call_is_logged(run, provider):
    provider.respond = lambda _: Reply("Hi \ud83d")
    body = json.dumps(
        {"model": "dime", "max_tokens": 9, "messages": [{"role": "user", "content": "\ude00 \\ud83d 😀"}]}
    )

    async with httpx2.AsyncClient(verify=False) as client:
        reply = await client.post(url(run, MESSAGES), content=body, headers={"x-api-key": await run.token("w")})

    assert reply.status_code == 200
    assert provider.requests[0].texts == ["\ufffd \\ud83d 😀"]
    assert (await run.record("model_call"))["response"] == "Hi \ufffd"


async def test_keys_and_tokens_in_a_proxied_conversation_stay_off_the_log(run, provider):
    token = await run.token("w")
    provider.respond = lambda request: Reply(request.texts[0])

    await post(run, token, messages=[{"role": "user", "content": f"env: the-providers-key {token}"}])

    call = await run.record("model_call")
    assert call["response"] == "env: ******** ********" and call["response"] in call["prompt"]


@pytest.fixture
async def held(idle_stack, provider, new_run):
    """A run of $0.15 on a stack of its own, whose provider keeps a call of $0.10 waiting."""
    hold = Hold(Reply("Hello."), threading.Event())
    provider.respond = lambda _: hold
    idle_stack.env |= {"FELIX_PROXY_ANTHROPIC_URL": provider.url, "HTTP_PROXY": "http://127.0.0.1:1"}
    idle_stack.env |= {"NO_PROXY": "", "no_proxy": ""}
    idle_stack.start()
    idle_stack.home.prices_file.write_text("dime: {input: 0, output: 100}")
    yield await new_run(idle_stack, budget_microusd=150_000), hold
    hold.event.set()


@pytest.mark.parametrize("stream", [False, True])
async def test_a_broker_that_stops_answers_in_the_providers_shape_and_holds_nothing(held, stream):
    run, hold = held
    calling = asyncio.create_task(post(run, await run.token("w"), stream=stream))
    assert await asyncio.to_thread(hold.reached.wait, 60)

    await asyncio.to_thread(run.stack.stop)
    reply = await calling
    await asyncio.to_thread(run.stack.start)

    error = json.loads(reply.text.rpartition("data: ")[2])
    assert (error["type"], "broker is stopping" in error["error"]["message"]) == ("error", True)
    assert (await run.operator.budget_get())["reserved_microusd"] == 0
    assert [call["code"] for call in await run.records("model_call")] == ["interrupted"]


def proxy_of(run):
    children = psutil.Process(run.stack.running.broker_pid).children()
    return next(child for child in children if "felix_gateway.proxy.child" in child.cmdline())


@pytest.mark.slow
async def test_a_call_whose_proxy_process_is_killed_stays_paid_for_and_the_next_gets_another(held):
    run, hold = held
    token = await run.token("w")
    calling = asyncio.create_task(post(run, token))
    assert await asyncio.to_thread(hold.reached.wait, 60)

    proxy_of(run).kill()
    broken = await calling
    hold.event.set()
    until(lambda: "The next call starts another" in run.stack.stderr, "the broker has seen it end")
    too_dear = await post(run, token)
    await run.operator.budget_set(300_000)

    assert (broken.status_code, "process has ended" in broken.text) == (502, True)
    assert "budget" in too_dear.text and too_dear.is_error
    assert (await post(run, token)).status_code == 200
    estimate = await run.record("spend_settled", estimate=True)
    assert estimate["microusd"] == 100_000


@pytest.mark.slow
async def test_the_reservation_of_a_killed_broker_becomes_an_estimate_once_nobody_holds_it(held):
    run, hold = held
    calling = asyncio.create_task(post(run, await run.token("w")))
    assert await asyncio.to_thread(hold.reached.wait, 60)

    proxy = proxy_of(run)
    run.stack.kill_broker()
    until_gone(proxy.pid)
    await asyncio.gather(calling, return_exceptions=True)
    await asyncio.to_thread(run.stack.start)

    (estimate,) = await eventually(lambda: run.records("spend_settled"), "the reservation is charged")
    assert (estimate["microusd"], estimate["estimate"], estimate["cause"]) == (100_000, True, "lost")
