import asyncio
import json
import subprocess
import sys

import pytest

from felix_agents import Refused
from felix_broker.core.wording import sentence
from tests.policy.tenant import CARD, SEND, TOOLS, agent, calling
from tests.services.desk import AGENTS_RUN, MODEL, PRICES, reached, refusal, unique, user
from tests.support.provider import Reply, Status
from tests.support.run import eventually

CARDS = {"pii": "card", "action": "mask"}
JUDGED = {"judge": MODEL | {"model": "openai:judge"}, "criteria": "No insults.", "on": "output"}
WITH_A_JUDGE = PRICES | {"openai:judge": {"input": 1, "output": 1}}
GUARDS = """
import time

from felix_agents import Objection, guard


@guard("in_house")
async def in_house(text, context):
    if not context.arguments["to"].endswith("@shop.example"):
        return f"{context.tool} is only for colleagues."


def shout(text):
    return Objection("It shouts.", text.lower()) if text.isupper() else None


def raises(text):
    raise SystemExit(text)


def hangs(text):
    time.sleep(60)


def unclear(text):
    return True
"""


def judging(verdict, respond):
    said = Reply(json.dumps(verdict)) if isinstance(verdict, dict) else verdict
    return lambda request: said if request.model == "judge" else respond(request)


def models(tenant):
    return [each.model for each in tenant.provider.requests]


async def test_masked_text_reaches_no_model_no_tool_no_result_and_no_event(tenant):
    tenant.swarm(goal=f"Charge {CARD}", guardrails=[CARDS], agents={"a": agent("felix")})
    script = calling(("task_list", {}), then=f"I charged {CARD}.")
    remark = Reply(f"Sending {CARD} now", [("send", {"to": "ann", "text": CARD})], word_by_word=True)
    tenant.respond = lambda request: remark if request.turn == 1 else script(request)

    async with tenant.start() as swarm:
        events = [each async for each in swarm.events()]
        output = (await swarm.result()).output

    assert output == "".join(each.text for each in events) == "I charged [card]."
    assert tenant.sent == [["ann", "[card]"]]
    assert CARD not in json.dumps([each.body for each in tenant.provider.requests[:2]])
    assert CARD not in json.dumps([each.record for each in events if each.kind in ("model_call", "tool_call")])
    assert [on for _, on, _ in await tenant.acted()] == ["input", "tool_call", "output"]
    said = [sentence(each)[0] for each in await tenant.records(tenant.run, "guard_acted")]
    assert said[1].startswith("The guardrail pii masked a's call to send") and "a card number" in said[1]


async def test_a_result_is_masked_before_it_is_shown_and_a_plugins_guard_tells_the_model_why(tenant):
    guardrails = [CARDS | {"on": "tool_result"}, {"function": "in_house", "on": "tool_call", "tools": "send"}]
    tenant.swarm({"guards.py": GUARDS}, plugins=["guards.py"], guardrails=guardrails)
    tenant.respond = calling(("customer", {}), SEND, ("send", {"to": "bo@shop.example"}))

    await tenant.go()

    looked_up, refused, _ = tenant.provider.requests[-1].tool_results
    assert looked_up == "Ann pays with [card]." and "send is only for colleagues." in refused
    assert tenant.sent == [["bo@shop.example", ""]]


@pytest.mark.parametrize("kind", ["command", "function", "async"])
async def test_input_and_output_are_guarded_for_agents_without_a_model(tenant, kind):
    work = "def work(claim):\n    return claim.body.upper()\n"
    upper = [sys.executable, "-c", "import sys; print(sys.stdin.read().upper().strip(), end='')"]
    spec = {"command": upper} if kind == "command" else {"function": "work.py:work"}
    guardrails = [CARDS | {"on": "input"}, {"function": "guards.py:shout", "on": "output", "action": "mask"}]
    files = {"guards.py": GUARDS, "work.py": "async " * (kind == "async") + work}
    tenant.swarm(files, version=1, guardrails=guardrails, agents={"a": spec})

    assert await tenant.go(f"Pay {CARD}") == "pay [card]"


@pytest.mark.parametrize("function", ["raises", "hangs", "unclear"])
async def test_a_guard_that_fails_blocks_whatever_its_action(tenant, function):
    guardrail = {"function": f"guards.py:{function}", "action": "mask", "seconds": 0.3}
    tenant.swarm({"guards.py": GUARDS}, guardrails=[guardrail])

    with pytest.raises(Refused, match="Blocked by the guardrail function, on input"):
        await tenant.go()

    assert await tenant.acted() == [("function", "input", "failed")] and not tenant.provider.requests


async def test_ask_waits_for_a_person_once_for_each_text_and_for_each_call(tenant):
    tenant.swarm(guardrails=[{"pattern": "(?i)payroll", "action": "ask"}])
    call = ("send", {"to": "payroll"})
    tenant.respond = calling(call, call, then="Payroll")

    output, asked = await tenant.deciding("approve", "Payroll")

    assert output == "Payroll" and [each["tool"] for each in asked] == ["guardrail", "send", "send"]
    tenant.swarm(guardrails=[{"pattern": "(?i)payroll", "action": "ask", "on": "output"}])
    with pytest.raises(Refused, match="Blocked by the guardrail pattern, on output"):
        await tenant.deciding("deny")


@pytest.mark.parametrize(
    ("verdict", "action", "outcome"),
    [
        ({"allowed": True}, "block", "You fool."),
        ({"allowed": False, "quotes": ["fool"]}, "mask", "You [masked]."),
        ({"allowed": False, "quotes": ["idiot"]}, "mask", "blocked"),
        ({"allowed": False, "reason": "It says fool."}, "block", "blocked"),
        ({"allowed": "yes"}, "block", "failed"),
        (Reply("Looks fine to me!"), "mask", "failed"),
        (Status(400), "block", "failed"),
    ],
)
async def test_a_judge_is_metered_and_only_a_readable_verdict_lets_text_pass(tenant, verdict, action, outcome):
    tenant.swarm(guardrails=[JUDGED | {"action": action}], prices=WITH_A_JUDGE, budget=1)
    tenant.respond = judging(verdict, calling(then="You fool."))

    try:
        assert await tenant.go() == outcome
    except Refused as refused:
        assert await tenant.acted() == [("judge", "output", outcome)] and "fool" not in refused.message

    spent = sum(each["microusd"] for each in await tenant.records(tenant.run, "spend_settled"))
    assert models(tenant) == ["scripted", "judge"] and spent == tenant.provider.tally.tokens


async def test_a_judge_whose_verdict_could_not_be_read_is_asked_again_on_a_resume(tenant):
    tenant.swarm(guardrails=[JUDGED], prices=WITH_A_JUDGE)
    tenant.respond = judging({"fine": "I think"}, calling())
    for _ in range(2):
        with pytest.raises(Refused, match="The check failed"):
            await tenant.go()
    tenant.respond = judging({"allowed": True}, calling())

    assert await tenant.go() == "Done."
    assert await tenant.acted() == [("judge", "output", "failed")] * 2 and models(tenant).count("judge") == 3


async def test_a_judge_that_the_budget_cannot_pay_lets_nothing_pass_and_the_run_goes_on_after_a_raise(tenant):
    dear = PRICES | {"openai:judge": {"input": 1_000, "output": 1_000}}
    tenant.swarm(guardrails=[JUDGED | {"on": "tool_call"}], prices=dear, budget=0.1)
    tenant.respond = judging({"allowed": True}, calling(SEND))

    with pytest.raises(Refused) as refused:
        await tenant.go()
    assert (refused.value.code, tenant.sent, models(tenant)) == ("budget_exhausted", [], ["scripted"])
    async with tenant.operator(tenant.run) as operator:
        await operator.budget_set(100_000_000)

    assert await tenant.go() == "Done."
    assert len(tenant.sent) == 1 and models(tenant) == ["scripted", "judge", "scripted"]


async def test_after_a_sigkill_no_judge_is_paid_again_and_no_masked_call_is_made_again(tenant):
    calls = [("send", {"to": "ann", "text": CARD}), ("customer", {})]
    tenant.swarm(
        guardrails=[CARDS, JUDGED | {"on": ["input", "tool_call"]}],
        prices=WITH_A_JUDGE,
        agents={"a": agent(approvals=["customer"])},
    )
    tenant.respond = judging({"allowed": True}, calling(calls))
    command = [*AGENTS_RUN, "swarm", tenant.file, "--run", tenant.run]
    await tenant.call("run_create", tenant.run)
    with subprocess.Popen(command, env=tenant.env, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as runner:
        try:
            await eventually(lambda: tenant.records(tenant.run, "approval_asked"), "the second call waits")
        finally:
            runner.kill()

    await tenant.deciding("approve")

    assert await tenant.calls() == [("send", None), ("customer", None)] and tenant.sent == [["ann", "[card]"]]
    assert models(tenant) == ["judge", "scripted", "judge", "judge", "scripted"]


@pytest.mark.slow
async def test_a_service_streams_nothing_unchecked_and_a_block_is_a_clear_error_that_costs_no_retry(tenant):
    space, guardrails = unique("space"), [CARDS, {"name": "secrets", "pattern": "top secret", "message": "Not here."}]
    terms = {"guardrails": guardrails, "memory": {"space": space, "conversations": True}}
    service = await tenant.deploy_model(files=tenant.files, agent={"tools": [*TOOLS, "ask_user"]}, **terms)
    await tenant.runner()

    async def streamed(*messages):
        async with tenant.openai() as client:
            stream = await client.chat.completions.create(model=service, messages=list(messages), stream=True)
            return "".join([each.choices[0].delta.content or "" async for each in stream if each.choices])

    remark, answer = Reply(f"Using {CARD}", [("fetch", {})], word_by_word=True), Reply(f"{CARD} ok", word_by_word=True)
    tenant.respond = lambda request: answer if request.tool_results else remark
    assert await streamed(user("Pay")) == "[card] ok"

    tenant.reset()
    await tenant.turn(service, f"Mine is {CARD}", thread="t")
    blocked = await tenant.post_turn(service, "This is top secret", thread="t")
    await tenant.turn(service, "And?", thread="t")
    await streamed(user("A top secret"), {"role": "assistant", "content": CARD}, user("Go on"))
    assert refusal(blocked) == (422, "blocked")
    assert blocked.json()["error"]["message"] == "Blocked by the guardrail secrets, on input. Not here."
    assert CARD not in tenant.shown and "top secret" not in tenant.shown and "Mine is [card]" in tenant.shown
    remembered = json.dumps(await asyncio.to_thread(tenant.json, "memory", "list", space, "--caller", "admin"))
    assert "Mine is [card]" in remembered and CARD not in remembered

    tenant.reset()
    tenant.respond = lambda request: Reply("It is top secret", word_by_word=True)
    async with tenant.openai() as client:
        with pytest.raises(Exception, match="Blocked by the guardrail secrets, on output"):
            await client.chat.completions.create(model=service, messages=[user("Tell")])
    assert len(tenant.provider.requests) == 1

    tenant.respond = calling(("ask_user", {"question": f"Is it {CARD}?"}))
    assert (await tenant.turn(service, "Pay"))["output"] == "Is it [card]?"


async def test_a_bundle_that_arrives_in_mid_reply_stops_the_stream(tenant):
    tenant.swarm()
    hold = tenant.hold(f"The card is {CARD}", after=3)

    async with tenant.start() as swarm:
        await reached(hold)
        await tenant.push(guardrails=[CARDS])
        await anext(each async for each in swarm.events() if each.kind == "policy_applied")
        hold.event.set()
        deltas = [each.text async for each in swarm.events() if each.kind == "delta"]

    assert "1111" not in "".join(deltas) and deltas[-1] == "The card is [card]"


async def test_the_reason_for_a_failure_is_guarded_as_output(tenant):
    work = f"import felix_agents\ndef work(claim):\n    raise felix_agents.AttemptError('{CARD}', retry=False)"
    tenant.swarm({"work.py": work}, guardrails=[CARDS], agents={"a": {"function": "work.py:work"}})

    with pytest.raises(Refused, match=r"failed: \[card\]"):
        await tenant.go()
