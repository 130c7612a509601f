"""The task stream and the buckets follow the log, and stock NATS clients can read them."""

import asyncio
import json

from nats.js.errors import NotFoundError

from tests.support.run import eventually


async def value(run, view, key, **fields):
    """Waits until a bucket holds these fields under a key."""
    jetstream = (await run.plain_nats()).jetstream()

    async def read():
        try:
            bucket = await jetstream.key_value(f"felix_{view}_default")
            found = json.loads((await bucket.get(f"{run.id}.{key}")).value)
        except NotFoundError:
            return None
        return found if fields.items() <= found.items() else None

    return await eventually(read, f"{view} holds {fields} under {key}")


async def offers(run, wanted):
    jetstream = (await run.plain_nats()).jetstream()

    async def match():
        try:
            info = await jetstream.stream_info("felix_tasks_default", f"felix.tasks.default.{run.id}.>")
        except NotFoundError:
            return False
        return {subject.split(".", 4)[4]: count for subject, count in (info.state.subjects or {}).items()} == wanted

    await eventually(match, f"the task stream holds {wanted}")
    return jetstream


async def test_results_and_presence_can_be_read_from_their_buckets(run):
    worker = await run.agent("w")
    await run.operator.task_post([{"id": "src/é 1.py", "title": "t"}])
    claim = await worker.task_claim()
    await value(run, "presence", "w", state="busy", offset=claim.fence)
    await worker.task_complete(claim, "fine")

    assert await value(run, "results", "src/=C3=A9=201=2Epy") == await run.record("task_done", result="fine")
    await value(run, "presence", "w", state="idle")
    await worker.close()
    await value(run, "presence", "w", state="left")


async def test_an_offer_is_delivered_by_its_group_and_acknowledged_when_its_task_leaves_ready(run):
    worker = await run.agent("w")
    await run.operator.task_post(
        [{"id": "low", "title": "t", "priority": "low"}, {"id": "gpu", "title": "t", "queue": "gpu"}]
        + [{"id": f"high{n}", "title": "t", "priority": "high"} for n in (1, 2)]
    )
    await offers(run, {"default.low": 1, "gpu.normal": 1, "default.high": 2})

    assert (await worker.task_claim()).task == "high1"
    await run.operator.task_cancel("gpu")

    jetstream = await offers(run, {"default.low": 1, "default.high": 1})
    group = await jetstream.consumer_info("felix_tasks_default", f"{run.id}_default_high")
    assert (group.delivered.consumer_seq, group.num_ack_pending) == (2, 1)


async def test_tasks_beyond_the_window_of_offers_come_in_order(run):
    worker = await run.agent("w")
    ids, claimed = await run.operator.task_post([{"title": "t"}] * 1_500), []
    while claims := await worker.task_claim_many(128):
        claimed += [claim.task for claim in claims]

    assert claimed == ids


async def test_a_lost_task_stream_loses_no_task(own_stack, new_run):
    run = await new_run(own_stack)
    worker = await run.agent("w")
    ids = await run.operator.task_post([{"title": "t"}] * 700)
    await (await offers(run, {"default.normal": 700})).purge_stream("felix_tasks_default")
    claimed = []
    while claims := await worker.task_claim_many(128):
        claimed += [claim.task for claim in claims]

    assert claimed == ids


async def test_views_are_made_again_from_the_log(own_stack, new_run):
    run = await new_run(own_stack)
    worker = await run.agent("w")
    await run.operator.task_post([{"id": "done", "title": "t"}, {"id": "ready", "title": "t"}])
    await worker.task_complete(await worker.task_claim(), "fine")
    await value(run, "results", "done")
    await (await run.plain_nats()).jetstream().delete_stream("KV_felix_results_default")

    await asyncio.to_thread(own_stack.kill_nats)
    await worker.status()

    await value(run, "results", "done", result="fine")
    await value(run, "presence", "w", state="idle")
    await offers(run, {"default.normal": 1})
