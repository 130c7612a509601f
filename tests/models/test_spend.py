import asyncio
import threading
from contextlib import AsyncExitStack

import pytest

from agents_run.model.handler import model_handler
from agents_run.model.meter import TRIES
from agents_run.worker.attempts import BudgetOut
from agents_run.worker.worker import AttemptError
from tests.models.rig import KEY, in_order
from tests.support.provider import Cut, Hold, Reply, Status

TEN_CENTS_A_CALL = {"price": {"input": 0, "output": 100}, "limits": {"max_tokens": 1_000}}


async def race(rig, workers):
    """Each worker takes tasks until the budget is out. Returns how many were done."""

    async def work(member, handle):
        done = 0
        with pytest.raises(BudgetOut):
            while claim := await member.agent.task_claim():
                await member.agent.task_complete(claim, await handle(claim))
                done += 1
        return done

    async with AsyncExitStack() as parts:
        members = await asyncio.gather(*(rig.member() for _ in range(workers)))
        handlers = [await parts.enter_async_context(model_handler(member)) for member in members]
        return sum(await asyncio.gather(*map(work, members, handlers)))


async def test_each_request_is_reserved_errors_are_free_and_a_cut_reply_is_an_estimate(rig, run, api):
    rig = rig(api, in_order(Status(429), Status(500), Cut(Reply("half of this")), Reply("Seven.")))
    await rig.post()

    assert await rig.attempt() == "Seven."

    reserved, settled = await run.records("spend_reserved"), await run.records("spend_settled")
    assert len(reserved) == len(rig.provider.requests) == 4
    charges = [(each["microusd"], each["estimate"]) for each in settled]
    assert charges[:2] + charges[3:] == [(0, False), (0, False), (150, False)]
    assert charges[2][1] and 150 <= charges[2][0] < reserved[2]["microusd"]
    codes = [call.get("code") for call in await run.records("model_call")]
    assert codes == ["rate_limited", "provider_error", "transport_unavailable", None]


@pytest.mark.parametrize(("status", "requests"), [(401, 1), (503, TRIES)])
async def test_a_lasting_error_fails_the_attempt_and_shows_no_key(rig, run, api, status, requests):
    rig = rig(api, in_order(Status(status, f"No luck with {KEY}")))
    await rig.post(body=f"Somebody pasted {KEY} here.")

    with pytest.raises(AttemptError, match="No luck with") as failure:
        await rig.attempt()

    assert len(rig.provider.requests) == requests
    assert KEY in str(rig.provider.requests[0].headers)
    assert KEY not in f"{failure.value} {await run.records('model_call')}"
    assert (await run.operator.budget_get())["spent_tokens"] == 0


async def test_twenty_racing_workers_never_take_the_providers_tally_past_the_budget(rig, run, api):
    dearest = Reply("Done.", input_tokens=10**9, output_tokens=10**9)
    rig = rig(api, in_order(*[dearest, dearest, Cut(dearest), Status(500)] * 30), limits={"max_tokens": 1_000})
    await run.operator.budget_set(microusd=150_000)
    await rig.post(60)

    assert await race(rig, 20) > 5

    budget, tally = await run.operator.budget_get(), rig.provider.tally
    assert 100_000 < tally.input_tokens + 5 * tally.output_tokens <= budget["spent_microusd"] <= 150_000
    assert budget["reserved_microusd"] == 0


async def test_a_dollar_admits_exactly_ten_of_thirty_ten_cent_calls(rig, run, api):
    rig = rig(api, in_order(Reply("Done.", output_tokens=1_000)), **TEN_CENTS_A_CALL)
    await run.operator.budget_set(microusd=1_000_000)
    await rig.post(40)

    assert await race(rig, 30) == len(rig.provider.requests) == 10


async def test_a_call_waits_when_only_open_reservations_are_in_its_way(rig, run):
    rig = rig("openai", in_order(Reply("Done.", output_tokens=200)), **TEN_CENTS_A_CALL)
    await run.operator.budget_set(microusd=160_000)
    await rig.post(8)

    assert await race(rig, 4) == 4


async def test_a_call_that_runs_out_of_time_is_charged_as_an_estimate(rig, run):
    hold = Hold(Reply("Never whole."), threading.Event())
    rig = rig("openai", in_order(hold), limits={"seconds": 1})
    await rig.post()

    with pytest.raises(AttemptError, match=r"limits\.seconds"):
        await rig.attempt()
    hold.event.set()

    assert [each["estimate"] for each in await run.records("spend_settled")] == [True]


async def test_a_model_without_a_price_is_refused_once_a_money_budget_is_set(rig, run):
    rig = rig("openai", in_order(Reply("Done.")))
    await run.operator.budget_set(microusd=1_000_000)
    await rig.post()

    with pytest.raises(AttemptError, match="no known price"):
        await rig.attempt(model="openai:unheard-of")
    assert not rig.provider.requests
