import asyncio
import threading

import pytest

from agents_run.worker.attempts import BudgetOut
from agents_run.worker.worker import AttemptError
from tests.models.rig import in_order, reads
from tests.support.provider import Hold, Reply


@pytest.mark.slow
@pytest.mark.parametrize("run", [{"ttl_s": 3}], indirect=True)
async def test_a_worker_killed_mid_stream_is_charged_once_and_its_successor_repeats_no_call(rig, run, api, tmp_path):
    hold = Hold(Reply("Never whole."), threading.Event())
    ten_cents_a_call = {"price": {"input": 0, "output": 100}, "limits": {"max_tokens": 1_000}}
    rig = rig(api, in_order(reads("a"), reads("a"), hold, Reply("Seven.")), tools=["workspace"], **ten_cents_a_call)
    (tmp_path / "a").write_text("as it first was")
    await rig.post()
    worker = await rig.spawn()
    assert await asyncio.to_thread(hold.reached.wait, 90)

    worker.kill()
    (tmp_path / "a").write_text("changed since")

    assert await rig.attempt() == "Seven."
    assert [request.turn - rig.provider.requests[0].turn for request in rig.provider.requests] == [0, 1, 2, 2]
    assert rig.provider.requests[3].body == rig.provider.requests[2].body
    assert "as it first was" in str(rig.provider.requests[3].tool_results)
    assert [each["microusd"] for each in await run.records("spend_settled") if each["estimate"]] == [100_000]
    assert (await run.operator.budget_get())["spent_microusd"] == 103_000
    hold.event.set()


async def test_a_final_answer_on_the_log_is_not_asked_for_again(rig, api):
    rig = rig(api, in_order(Reply("Seven."), Reply("Eight.")))
    await rig.post()

    assert [await rig.attempt(), await rig.attempt()] == ["Seven.", "Seven."]
    assert len(rig.provider.requests) == 1


async def test_a_task_carries_on_after_the_budget_is_raised(rig, run):
    rig = rig("openai", in_order(reads("a"), Reply("Seven.")), tools=["workspace"], price={"input": 0, "output": 1})
    await run.operator.budget_set(microusd=4_100)
    await rig.post()
    with pytest.raises(BudgetOut, match="raise it"):
        await rig.attempt()

    await run.operator.budget_set(microusd=10_000)

    assert await rig.attempt() == "Seven."
    assert len(rig.provider.requests) == 2


async def test_turns_count_across_attempts_and_a_higher_limit_carries_on(rig):
    rig = rig("anthropic", in_order(reads("a"), reads("a"), Reply("Seven.")), tools=["workspace"])
    await rig.post()

    for _ in range(2):
        with pytest.raises(AttemptError, match=r"2 turns.*limits\.turns"):
            await rig.attempt(limits={"turns": 2})

    assert await rig.attempt(limits={"turns": 3}) == "Seven."
    assert len(rig.provider.requests) == 3


async def test_output_that_never_fits_is_paid_for_only_up_to_the_turn_limit(rig, api):
    rig = rig(api, in_order(Reply("Not JSON.")), limits={"turns": 6})
    await rig.post(meta={"output_schema": {"type": "object"}})

    for message in ("no usable answer.*not JSON", "6 turns", "6 turns"):
        with pytest.raises(AttemptError, match=message):
            await rig.attempt()

    assert len(rig.provider.requests) == 6
