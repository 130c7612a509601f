import threading

import pytest
import yaml

from agents_run.evals.continuous import is_sampled
from tests.evals.support import clerk, is_judge, task_of, verdict
from tests.services.desk import files_with, reached
from tests.support.provider import Hold, Reply
from tests.support.run import eventually

CONTINUOUS = {"continuous": {"sample": "100%", "daily_budget": 1}}


async def replayed(lab, count):
    async def kept():
        found = [each for each in await lab.call("eval_list") if each["total"] == count]
        return found and await lab.call("eval_get", found[0]["id"])

    return await eventually(kept, f"{count} turns are replayed")


@pytest.mark.slow
async def test_a_turn_or_a_run_becomes_a_case_that_the_same_swarm_passes(lab):
    await lab.deploy_shop()
    await lab.runner()
    await lab.turn("shop", "refund first", thread="t")
    turn = await lab.turn("shop", "Now look_up", thread="t")
    swarm = lab.result("swarm", lab.shop(), "--input", "refund look_up")
    file = lab.folder / "cases.yaml"

    first = yaml.safe_load(lab.run("case", turn["run"], "--turn", 1, "--id", "one").stdout)
    last = lab.result("case", turn["run"], "--to", file, "--dataset", "real")
    lab.result("case", swarm["run"], "--to", file)

    assert first == [
        {"id": "one", "input": "refund first", "required_tool_sequence": ["refund"], "expected": "Done. Refunded A-1."}
    ]
    assert last["required_tool_sequence"] == ["look_up"]
    assert [each["text"] for each in last["history"]] == ["refund first", "Done. Refunded A-1."]
    assert await lab.call("dataset_get", "real") == [last]
    lab.provider.requests.clear()
    assert lab.result("eval", "shop", file)["passed"] == 2
    assert any("refund first" in each.texts and not is_judge(each) for each in lab.provider.requests)
    assert "<expected_answer>" in lab.judged[0].texts[-1]


def test_a_sample_is_its_share_of_the_turns():
    assert 900 < sum(is_sampled(f"thr_{number // 4}", number % 4, 10) for number in range(10_000)) < 1_100


@pytest.mark.slow
@pytest.mark.timeout(240)
async def test_real_turns_are_replayed_through_the_canary_with_no_side_effect(lab, stack):
    def respond(asked):
        if is_judge(asked):
            return verdict(0.2 if "cannot be made" in asked.texts[-1] else 1)
        if "Be bold" in asked.system and task_of(asked).startswith("look_up") and not asked.tool_results:
            return Reply(calls=[("refund", {"order": "B-2"})])
        return clerk(asked)

    lab.respond = respond
    await lab.deploy_shop()
    await lab.runner()
    await lab.runner()
    same, other = [await lab.turn("shop", text) for text in ("refund kumquat-4711", "look_up")]
    spent = (await lab.until_counted("shop", 2))["microusd"]

    await lab.deploy_shop({"prompt": "Be bold.", "approvals": ["refund"]}, canary=0, evals=CONTINUOUS)
    result = await replayed(lab, 2)

    found = {case["thread"]: case for case in result["cases"]}
    assert lab.refunds == ["A-1"]
    assert [(found[each["run"]]["score"], found[each["run"]]["stable_score"]) for each in (same, other)] == [
        (1, 1),
        (0.2, 1),
    ]
    assert "1 of its tool calls had no answer" in found[other["run"]]["why"]
    assert [each["result"] for each in await lab.records(found[same["run"]]["run"], "tool_call")] == ["Refunded A-1."]
    assert (result["version"], result["difference"]["verdict"]) == (2, "no clear difference")
    assert result["spent_microusd"] == lab.provider.tally.tokens - spent == 8 * 110
    assert (await lab.call("service_show", "shop"))["today"]["microusd"] == spent

    assert "By 2 replays of real turns: no clear difference" in lab.cli("service", "show", "shop").stdout
    await lab.verify(found[same["run"]]["run"])
    await lab.call("thread_delete", same["run"])
    assert found[same["run"]]["run"] not in [each["run"] for each in await lab.call("run_list")]

    async def erased():
        return not files_with(stack, "kumquat-4711")

    await eventually(erased, "the caller's words are off the disk")


@pytest.mark.slow
@pytest.mark.timeout(240)
async def test_replays_keep_to_their_own_budget_and_another_runner_takes_them_up(lab):
    held = Hold(Reply("Done."), threading.Event())
    lab.respond = lambda asked: held if "canary" in asked.system and not held.reached.is_set() else clerk(asked)
    await lab.deploy_shop()
    first = await lab.runner()
    for _ in range(3):
        await lab.turn("shop", "Hello")
    terms = {"continuous": {"sample": 100, "daily_budget": {"tokens": 20_000}}}
    await lab.deploy_shop({"prompt": "The canary."}, canary=0, evals=terms)
    await reached(held)
    await first.stop()
    held.event.set()
    await lab.runner()

    result = await replayed(lab, 3)
    async with lab.operator(result["run"]) as operator:
        await operator.budget_set(tokens=result["spent_tokens"] + 10)
        calls = len(lab.provider.requests)
        assert (await lab.turn("shop", "Hello"))["output"]

        async def given_up():
            return (await operator.run_show())["tasks"]["cancelled"]

        await eventually(given_up, "the replay is given up")
    assert len(lab.provider.requests) == calls + 1
    await lab.verify(result["run"])


@pytest.mark.slow
@pytest.mark.parametrize(
    "agent", [{"function": "tools.py:refund"}, {"command": ["cat"], "sandbox": {"network": ["example.org"]}}]
)
def test_a_swarm_whose_side_effects_cannot_be_held_back_is_not_replayed(lab, agent):
    shop = lab.shop(agents=lab.agents() | {"b": agent}, evals=CONTINUOUS)

    assert "a replay could repeat its side effects" in lab.run("check", shop).stderr
