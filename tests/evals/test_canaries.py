import asyncio

import pytest

from felix_broker.core.anomalies import BASELINE_MS, describe
from felix_broker.core.services import Service
from felix_broker.service.hosting.scanning import SCAN_S
from tests.evals.simulations import Day, Traffic, equal_canary_is_rolled_back, turns_to_catch
from tests.support.provider import Reply
from tests.support.run import eventually
from tests.support.webhook import Webhook

FLAKY = """
from felix_agents import AttemptError

def work(claim):
    if claim.body == "hard":
        raise AttemptError("Too hard.", retry=False)
    return "Fine."
"""


@pytest.mark.slow
def test_an_equal_canary_is_rolled_back_on_fewer_than_one_day_in_a_hundred():
    assert sum(equal_canary_is_rolled_back(seed, Traffic(turns=1_000)) for seed in range(200)) < 2


@pytest.mark.parametrize("healthy_ms", [0, BASELINE_MS // 2])
def test_errors_that_rise_from_2_to_20_percent_are_caught_within_200_turns(healthy_ms):
    assert sum(bool(turns_to_catch(seed, Traffic(turns=1_000), healthy_ms)) for seed in range(60)) >= 57


def test_an_outage_of_both_sides_is_the_services_anomaly_and_not_the_canarys():
    days = [Day(seed, Traffic(turns=1_000, weight=0.3)) for seed in range(20)]

    assert [day.until_rolled_back(most_turns=100, errors=lambda is_canary: 0.5) for day in days] == [None] * 20
    found = days[0].health.scan(1, False, 0, 1.5, days[0].now_ms)
    assert (found["figure"], found["against"], found["version"]) == ("failed", "baseline", 1)


def test_a_canary_that_costs_far_more_is_caught_and_one_within_the_tolerance_is_not():
    dear, fair = (Day(1, Traffic()).until_rolled_back(dearer=factor) for factor in (3, 1.1))

    assert (dear["figure"], fair) == ("microusd", None)
    assert "a turn, against $0.00" in describe(dear)


def test_a_tool_that_begins_to_fail_is_named_with_its_code_and_one_stuck_thread_is_no_evidence():
    day = Day(1, Traffic())
    turn = {"version": 2, "variant": "canary", "time_ms": day.now_ms + 1, "microusd": 3_000, "tokens": 3_000}

    for _ in range(100):
        day.health.add(turn | {"run": "stuck", "outcome": "failed", "code": "swarm_failed"})
    assert day.health.scan(2, True, 0, 1.5, day.now_ms) is None
    for number in range(40):
        day.health.add(turn | {"run": f"t{number}", "outcome": "done", "errors": ["ship timeout"] * (number % 2)})

    assert day.health.scan(2, True, 0, 1.5, day.now_ms)["tool"] == "ship"
    assert day.health.scan(2, True, day.now_ms + 2, 1.5, day.now_ms) is None
    day.health.forget_old(day.now_ms + BASELINE_MS + 2)
    assert day.health.is_empty


def test_at_weight_10_a_tenth_of_the_threads_get_the_canary_and_none_changes_sides():
    service = Service(name="shop", id="1", created_ms=0, stable=1, canary=2, weight=10)
    threads = [f"thread-{number}" for number in range(10_000)]

    def on_the_canary(service):
        return {thread for thread in threads if service.choose("default", thread) == (2, "canary")}

    assert 900 <= len(chosen := on_the_canary(service)) <= 1_100
    assert on_the_canary(Service.model_validate_json(service.model_dump_json())) == chosen
    assert on_the_canary(service.model_copy(update={"weight": 20})) > chosen


async def send(desk, inputs):
    for start in range(0, len(inputs), 20):
        await asyncio.gather(*(desk.post_turn("shop", text) for text in inputs[start : start + 20]))


@pytest.mark.slow
@pytest.mark.timeout(240)
async def test_one_early_failure_is_no_rollback_and_half_of_200_is_one_with_its_evidence(lone_desk, own_stack):
    desk = lone_desk
    with Webhook() as webhook:
        await desk.call("notify_add", webhook.address, events=["rollback"])
        await desk.deploy_function(name="shop")
        await desk.deploy_function(FLAKY, "shop", canary=100)
        await desk.runner()
        await send(desk, ["easy", "hard", "easy"])
        await asyncio.sleep(2 * SCAN_S)
        assert (await desk.call("service_show", "shop"))["weight"] == 100

        await send(desk, ["easy", "hard"] * 100)
        [event] = await webhook.until("rollback")

        shown = await desk.call("service_show", "shop")
        [anomaly] = shown["anomalies"]
        assert (shown["canary"], shown["weight"], anomaly["rolled_back"], anomaly["figure"]) == (2, 0, True, "failed")
        assert anomaly["sigmas"] >= 3 and 0.3 < anomaly["value"] < 0.7
        assert event["event"] == "rollback" and anomaly["text"] in event["text"]
        assert event["data"]["turns"] == anomaly["turns"] and event["data"]["weight"] == 100
        assert (await desk.turn("shop", "hard"))["variant"] == "stable"

        await desk.call("service_promote", "shop", weight=100)
        own_stack.kill_broker()
        own_stack.start()
        await asyncio.sleep(2 * SCAN_S)
        shown = await desk.call("service_show", "shop")
        assert (shown["weight"], shown["anomalies"], len(webhook.taken)) == (100, [anomaly], 1)
        assert "Rolled back at" in desk.cli("service", "show", "shop").stdout


@pytest.mark.slow
async def test_a_canary_whose_tool_fails_is_flagged_and_may_opt_out_of_the_rollback(lab):
    def respond(asked):
        arguments = {"wrong": "A-1"} if "Guess" in asked.system else {"order": "A-1"}
        return Reply("Done.") if asked.tool_results else Reply(calls=[("look_up", arguments)])

    lab.respond = respond
    await lab.deploy_shop()
    await lab.runner()
    await send(lab, ["Hello"] * 32)
    await lab.deploy_shop({"prompt": "Guess."}, canary=100, service={"auto_rollback": False})
    await send(lab, ["Hello"] * 32)

    async def flagged():
        return (shown := await lab.call("service_show", "shop"))["anomalies"] and shown

    shown = await eventually(flagged, "the scan has found it")
    [anomaly] = shown["anomalies"]
    assert (anomaly["figure"], anomaly["tool"], anomaly["value"]) == ("tool_errors", "look_up", 1)
    assert (anomaly["code"], anomaly["rolled_back"], shown["weight"]) == ("invalid_arguments", False, 100)
