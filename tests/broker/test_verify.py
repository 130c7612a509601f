"""`run verify` notices a view that differs from the log, and a rebuild mends it."""

import asyncio

import pytest


async def busy(run):
    tokens = await run.operator.agent_add("w", "worker", budget_microusd=10)
    worker, runtime = await run.connect(tokens["token"]), await run.connect(tokens["runtime_token"])
    await run.operator.task_post([{"id": "t", "title": "t", "leases": ["a:1"]}, {"title": "left ready"}])
    await worker.task_complete(await worker.task_claim(), "fine")
    await worker.board_delete("shared/gone", (await worker.board_put("shared/gone", "x")).version)
    await worker.board_put("shared/a", "x")
    await runtime.spend_settle(await runtime.spend_reserve(5, task="t"), 3)
    return (await worker.lease_take("b:1")).fence, (await worker.message_send("operator", "hello")).id


@pytest.mark.parametrize("damage", ["changed", "removed", "added"])
async def test_each_damaged_view_is_named_and_then_rebuilt(run, damage):
    fence, message = await busy(run)
    assert (await run.admin.run_verify(run.name))["problems"] == []
    jetstream = (await run.plain_nats()).jetstream()
    keys = {"board": "shared/a", "leases": fence, "spend": "agent/w", "results": "t", "presence": "w"}
    subjects = {view: f"$KV.felix_{view}_default.{run.id}.{key}" for view, key in keys.items()}
    subjects["messages"] = f"felix.messages.default.{run.id}.operator.{message}"
    for subject in subjects.values():
        if damage == "removed":
            await jetstream.purge_stream(await jetstream.find_stream_name_by_subject(subject), subject=subject)
        else:
            await jetstream.publish(subject + ("x" if damage == "added" else ""), b'{"forged": true}')

    verdict = await run.admin.run_verify(run.name)

    assert not verdict["ok"]
    assert {problem.partition(":")[0] for problem in verdict["problems"]} == subjects.keys()
    assert (await run.admin.run_rebuild(run.name))["problems"] == []
    assert (await run.admin.run_verify(run.name))["ok"]


async def test_a_lost_offer_is_noticed_and_rebuilt(run):
    await busy(run)
    assert (await run.admin.run_verify(run.name))["ok"]
    await (
        (await run.plain_nats())
        .jetstream()
        .purge_stream("felix_tasks_default", subject=f"felix.tasks.default.{run.id}.>")
    )

    assert "holds 0 offers for 1 ready" in (await run.admin.run_verify(run.name))["problems"][0]
    assert (await run.admin.run_rebuild(run.name))["ok"]


async def test_a_run_verifies_while_it_is_being_written(run):
    async def write():
        while True:
            await run.operator.task_post([{"title": "t"}])
            await run.operator.board_put("k", "x", (await run.operator.board_get("k")).version)

    writing, offsets = asyncio.create_task(write()), set()
    # A first command that comes while its run is loading is sent again, up to a second later.
    while len(offsets) < 10:
        verdict = await run.admin.run_verify(run.name)
        assert verdict["problems"] == [] and not writing.done()
        offsets.add(verdict["offset"])
    writing.cancel()
