"""Events reach their receivers, whatever fails on the way."""

import asyncio
import json
import shlex
import threading

import pytest

from felix_agents import Refused, connect, connect_admin
from felix_broker.core import limits
from tests.support.run import eventually
from tests.support.webhook import SECRET, is_signed


async def runtime(run, name="w1"):
    return await run.connect((await run.operator.agent_add(name, "worker"))["runtime_token"])


async def kill(run, *tasks, reason="no"):
    await run.operator.task_post([{"id": task, "title": f"Do {task}"} for task in tasks])
    worker = await run.agent(f"killer-{len(await run.operator.agent_list())}")
    for task in tasks:
        await worker.task_fail(await worker.task_claim(task=task), reason, retry=False)


async def test_an_approval_arrives_signed_after_the_receiver_has_failed_twice(run, hook):
    hook.statuses = [500, 302]
    receiver = await run.admin.notify_add(hook.address, run=run.name, secret=SECRET)

    approval = await (await runtime(run)).approval_ask("k", '{"command": "<!channel> rm & go\x1b"}', tool="exec")
    [event] = await hook.until("approval")

    assert len(hook.seen) == 3 and all(map(is_signed, hook.seen)) and len({each.body for each in hook.seen}) == 1
    assert {each.headers["webhook-id"] for each in hook.seen} == {event["id"]}
    assert (event["run"], event["data"]["approval"], event["data"]["tool"]) == (run.name, approval.id, "exec")
    assert event["text"].startswith(
        f'Run {run.name}: w1 wants to use exec: {{"command": "&lt;!channel&gt; rm &amp; go\\x1b'
    )
    assert run.stack.json(*shlex.split(event["commands"][1])[1:])["answer"] == "approve"

    async def is_paid_up():
        return (await run.admin.notify_list(run.name)) == [receiver]

    await eventually(is_paid_up, "nothing is owed")


@pytest.mark.slow
async def test_an_approval_arrives_though_the_broker_is_killed_between_two_tries(own_stack, new_run, hook):
    run, hook.status = await new_run(own_stack), 503
    await run.admin.notify_add(hook.address, secret=SECRET)
    await (await runtime(run)).approval_ask("k", "{}", tool="exec")
    await hook.until_tried(2)

    await asyncio.to_thread(own_stack.kill_broker)
    hook.status = 200
    await asyncio.to_thread(own_stack.start)

    [event] = await hook.until("approval")
    assert {each.headers["webhook-id"] for each in hook.seen} == {event["id"]} and all(map(is_signed, hook.seen))


async def test_an_event_that_was_only_just_logged_at_a_kill_arrives_though_nobody_opens_the_run(own_stack, hook):
    async with connect_admin(own_stack.home.admin_token("default")) as admin:
        await admin.run_create("quiet")
        await admin.notify_add(hook.address, run="quiet")
        hook.status = 503
        async with connect(await admin.operator_token("quiet"), join=False) as operator:
            await operator.run_end()
            own_stack.kill_broker()
    hook.status = 200

    await asyncio.to_thread(own_stack.start)

    assert (await hook.until("finished"))[0]["data"]["ended"]


@pytest.mark.slow
async def test_what_was_delivered_is_not_sent_again_after_a_restart(own_stack, new_run, hook):
    run = await new_run(own_stack)
    await run.admin.notify_add(hook.address, events=["dead"])
    await kill(run, "first")
    await run.admin.call("notify_hasten", run=run.name)
    await hook.until("dead")

    await asyncio.to_thread(own_stack.stop)
    await asyncio.to_thread(own_stack.start)
    await kill(run, "second")

    assert [event["data"]["task"] for event in await hook.until("dead", 2)] == ["first", "second"]


async def test_a_run_goes_on_while_a_receiver_hangs_and_every_event_then_arrives(run, hook):
    released, tasks = threading.Event(), [f"t{number}" for number in range(25)]
    hook.statuses = [lambda: 200 if released.wait(100) else 500]
    await run.admin.notify_add(hook.address, run=run.name)
    await kill(run, "first")
    await hook.until_tried(1)

    await kill(run, *tasks)
    await run.operator.run_end()
    assert not hook.taken
    released.set()

    await hook.until("finished")
    assert [event["data"].get("task") for event in hook.taken] == ["first", *tasks, None]

    async def is_gone():
        return not await run.admin.notify_list(run.name)

    await eventually(is_gone, "the receiver of an ended run is removed")


async def test_an_event_that_is_always_turned_down_holds_up_no_other(run, hook):
    hook.status = lambda: 400 if b"poison" in hook.seen[-1].body else 200
    await run.admin.notify_add(hook.address, run=run.name)

    await kill(run, "poison", "sound")

    assert [event["data"]["task"] for event in await hook.until("dead")] == ["sound"]
    await run.admin.call("notify_hasten", run=run.name)
    [listed] = await run.admin.notify_list(run.name)
    assert (listed["owed"], listed["error"]) == (1, "It answered with the status 400.")
    assert listed["to"] == f"{hook.url}/…"


async def test_questions_and_a_spent_budget_are_told_once_with_commands_that_work(new_run, hook):
    run = await new_run(budget_microusd=100)
    await run.admin.notify_add(hook.address, run=run.name, events=["Question", "budget"])
    first, second, asker = await runtime(run), await runtime(run, "w2"), await run.agent("w3")

    held = await first.spend_reserve(80)
    for spender, microusd in ((second, 50), (first, 500), (second, 500)):
        with pytest.raises(Refused):
            await spender.spend_reserve(microusd)
    await first.spend_settle(held, 80, 0)
    await first.approval_ask("k", "Which?", options=["Red", "Blue"])
    await asker.message_ask("w1", "Not for a person.", wait_s=0)
    await asker.message_ask("role:operator", "May I?", wait_s=0)
    await hook.until("question", 2)

    assert [event["event"] for event in hook.taken] == ["budget", "question", "question"]
    assert hook.taken[0]["data"]["needs"] == {"microusd": 500, "tokens": 0} and "Red / Blue" in hook.taken[1]["text"]
    for event in hook.taken:
        run.stack.json(*shlex.split(event["commands"][0].replace("TEXT", "Red"))[1:])
    assert not any((await run.operator.run_show())["waiting"].values())
    await first.spend_reserve(500)


async def test_a_stall_is_told_once_and_again_after_the_work_has_moved(run, hook):
    await run.operator.task_post([{"id": "a", "title": "A"}, {"id": "b", "title": "B", "after": "a"}])
    await asyncio.sleep(0.02)
    await run.admin.notify_add(hook.address, run=run.name, events=["stalled"], stalled_after_s=0.01)
    await hook.until("stalled")
    await run.admin.call("notify_hasten", run=run.name)

    await run.operator.task_cancel("a")

    ready, stuck = await hook.until("stalled", 2)
    assert "Tasks: 1 ready." in ready["text"] and "Tasks: 1 stuck." in stuck["text"] and ready["id"] != stuck["id"]


@pytest.mark.slow
async def test_a_run_that_stays_open_has_finished_when_no_work_is_left_and_is_not_told_of_twice(run, hook):
    await run.admin.notify_add(hook.address, run=run.name, events=["finished"])
    await kill(run, "a")

    [event] = await hook.until("finished")
    await run.operator.run_end()

    async def is_gone():
        return not await run.admin.notify_list(run.name)

    await eventually(is_gone, "all is told")
    assert "No work is left: 0 of 1 task done, 1 dead." in event["text"] and hook.taken == [event]


async def test_a_tenants_receiver_hears_its_runs_from_now_on_and_no_other_tenants(stack, run, tenant, hook, tmp_path):
    async def end(admin, name):
        await admin.run_create(name)
        async with connect(await admin.operator_token(name), join=False) as operator:
            await operator.run_end()

    async with connect_admin(stack.home.admin_token(tenant)) as admin:
        await end(admin, "before")
        await asyncio.sleep(0.002)
        receiver = await admin.notify_add(hook.address)
        await run.operator.run_end()
        stack.json("run", "export", run.name, tmp_path / "run.zip")
        with (tmp_path / "run.zip").open("rb") as export:
            await admin.run_import("imported", export)
        await end(admin, "after")
        for name in ("before", "imported", "after"):
            await admin.call("notify_hasten", run=name)

        assert [(event["tenant"], event["run"]) for event in await hook.until("finished")] == [(tenant, "after")]
        assert hook.taken[0]["commands"] == [f"agents-tool run report --tenant={tenant} after"]
        assert receiver["id"] not in [each["id"] for each in await run.admin.notify_list()]
        with pytest.raises(Refused, match="no receiver"):
            await run.admin.notify_remove(receiver["id"])
        await admin.notify_remove(receiver["id"])
        assert await admin.notify_list() == []


async def test_receivers_are_bounded_are_stored_sealed_and_go_with_their_run(run, link, hook):
    for number in [0, *range(limits.RECEIVERS)]:
        await run.admin.notify_add(f"{hook.address}?key=private-{number}", run=run.name, secret=SECRET)
    with pytest.raises(Refused, match="at most 20 receivers"):
        await run.admin.notify_add(hook.address, run=run.name)
    first, *_ = await run.admin.notify_list(run.name)
    stored = (await link.jetstream.get_last_msg("KV_felix_receivers", f"$KV.felix_receivers.{first['id']}")).data

    await run.admin.run_delete(run.name)

    assert json.loads(stored)["run_id"] == run.id and b"private" not in stored and SECRET.encode() not in stored
    assert first["id"] not in [each["id"] for each in await run.admin.notify_list()]
