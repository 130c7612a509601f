"""A budget holds under a race."""

import asyncio
import random

from felix_agents import Refused
from tests.support.run import said

SPENDER = """
import asyncio, json, sys
from felix_agents import connect

async def main():
    async with connect(), connect(sys.stdin.readline()) as runtime:
        print(json.dumps((await runtime.spend_reserve(microusd=100_000)).id))
        await asyncio.sleep(3600)

asyncio.run(main())
"""


async def runtime(run, name, **options):
    return await run.connect((await run.operator.agent_add(name, "worker", **options))["runtime_token"])


async def test_of_thirty_workers_that_reserve_a_tenth_at_once_exactly_ten_are_admitted(new_run):
    run = await new_run(budget_microusd=1_000_000)
    workers = [await runtime(run, f"w{n}") for n in range(30)]

    outcomes = await asyncio.gather(*(each.spend_reserve(microusd=100_000) for each in workers), return_exceptions=True)

    assert [each.code for each in outcomes if isinstance(each, Refused)] == ["budget_exhausted"] * 20
    assert (await run.operator.run_show())["reserved_microusd"] == 1_000_000


async def test_with_fifty_workers_racing_the_limit_holds_at_every_offset(new_run):
    limit, dice = 5_000_000, random.Random(3)
    run = await new_run(budget_microusd=limit)

    async def spend(worker):
        while True:
            worst = dice.randrange(20_000, 200_000)
            try:
                reservation = await worker.spend_reserve(microusd=worst, wait_s=dice.choice([0, 60]))
            except Refused as refusal:
                if refusal.details["may_yet_fit"]:
                    continue
                return
            await asyncio.sleep(dice.random() / 100)
            await worker.spend_settle(reservation.id, microusd=dice.randrange(worst // 4))

    await asyncio.gather(*map(spend, [await runtime(run, f"w{n}") for n in range(50)]))

    charges, totals = {}, []
    for record in await run.records():
        if record["kind"] in ("spend_reserved", "spend_settled"):
            charges[record.get("reservation", record["offset"])] = record["microusd"]
            totals.append(sum(charges.values()))
    assert len(charges) > 200
    assert limit - 200_000 < totals[-1] <= max(totals) <= limit


async def test_a_worker_killed_in_the_middle_of_a_call_is_charged_once_as_an_estimate(new_run):
    run = await new_run(ttl_s=1, budget_microusd=1_000_000)
    tokens = await run.operator.agent_add("w", "worker")
    process = run.spawn(SPENDER, tokens["token"])
    print(tokens["runtime_token"], file=process.stdin, flush=True)
    reservation = await said(process)
    process.kill()

    await run.record("spend_settled", reservation=reservation, microusd=100_000, estimate=True)

    shown = await run.operator.run_show()
    assert (shown["spent_microusd"], shown["reserved_microusd"]) == (100_000, 0)
    assert len(await run.records("spend_settled")) == 1


async def test_a_hundred_reservations_settled_at_zero_leave_nothing_reserved(new_run):
    run = await new_run(budget_microusd=1_000_000)
    worker = await runtime(run, "w")

    for n in range(100):
        await worker.spend_settle((await worker.spend_reserve(microusd=n % 2 * 900_000)).id, microusd=0)

    shown = await run.operator.run_show()
    assert (shown["spent_microusd"], shown["reserved_microusd"]) == (0, 0)
