"""A task is recorded once, whatever happens to its workers and their messages."""

import asyncio
import random
import signal
from collections import Counter

import pytest

from felix_agents import Refused, connect
from tests.support.proxy import lossy_proxy
from tests.support.run import eventually, said

HOLDER = """
import asyncio, json, sys
from felix_agents import connect, Refused

async def main():
    async with connect() as agent:
        claim = await agent.task_claim(wait_s=60)
        print(json.dumps(claim.task))
        await asyncio.to_thread(sys.stdin.readline)
        for call in (agent.task_complete(claim, "late"), agent.task_fail(claim, "late"), agent.task_extend(claim, 60)):
            try:
                print(json.dumps(await call))
            except Refused as refusal:
                print(json.dumps([refusal.code, refusal.message]))

asyncio.run(main())
"""

DOOMED = """
import asyncio, os, signal
from felix_agents import Worker

async def handle(claim):
    os.kill(os.getpid(), signal.SIGKILL)

asyncio.run(Worker(None, handle).run())
"""

STEADY = """
import asyncio, sys
from felix_agents import Worker

async def handle(claim):
    await asyncio.sleep(float(sys.argv[1]))
    return claim.body.upper()

asyncio.run(Worker(None, handle, concurrency=8).run())
"""


async def test_sixteen_claimers_released_together_have_one_winner_every_round(run):
    workers = [await run.agent(f"w{n}") for n in range(16)]
    for round_number in range(50):
        await run.operator.task_post([{"id": f"round-{round_number}", "title": "race"}])
        claims = await asyncio.gather(*(worker.task_claim() for worker in workers))
        assert [claim.task for claim in claims if claim] == [f"round-{round_number}"]

    assert Counter(record["task"] for record in await run.records("task_claimed")) == {
        f"round-{n}": 1 for n in range(50)
    }


async def test_a_worker_that_was_stopped_and_superseded_can_record_nothing(new_run):
    run = await new_run(ttl_s=1)
    await run.operator.task_post([{"id": "t", "title": "t"}])
    stopped, second, stranger = run.spawn(HOLDER, await run.token("a")), await run.agent("b"), await run.agent("c")
    assert await said(stopped) == "t"
    stopped.send_signal(signal.SIGSTOP)
    claim = await second.task_claim(wait_s=60)
    stopped.send_signal(signal.SIGCONT)
    print(file=stopped.stdin, flush=True)

    for _ in ("complete", "fail", "extend"):
        code, message = await said(stopped)
        assert code == "claim_lost"
        assert "not heard from" in message
        assert "claimed by b" in message
    with pytest.raises(Refused, match="denied: c has no claim on 't'"):
        await stranger.task_complete("t", "forged")
    await second.task_complete(claim, "fresh")

    assert [(each["by"], each["result"]) for each in await run.records("task_done")] == [("b", "fresh")]
    assert [(each["by"], each["result"]) for each in await run.records("task_duplicate")] == [("a", "late")]


async def test_a_task_that_kills_each_worker_is_dead_after_three_and_can_be_requeued(new_run):
    run = await new_run(ttl_s=1)
    await run.operator.task_post([{"id": "poison", "title": "poison"}])
    for n in range(3):
        process = run.spawn(DOOMED, await run.token(f"victim-{n}"))
        assert await asyncio.to_thread(process.wait) == -signal.SIGKILL

    [task] = await run.operator.task_wait(["poison"])

    assert task.status == "dead"
    assert [(each["agent"], each["cause"]) for each in task.attempts] == [(f"victim-{n}", "lost") for n in range(3)]
    await run.operator.task_requeue("poison")
    assert (await (await run.agent("survivor")).task_claim()).attempt == 1


async def test_a_task_handed_to_a_worker_that_died_waiting_uses_no_attempt(new_run):
    run = await new_run(ttl_s=3)
    await run.operator.task_post([{"title": "shows that the worker has reached its loop", "body": "x"}])
    waiter = run.spawn(STEADY, await run.token("gone"), 0)
    await run.record("task_done")
    waiter.kill()
    await asyncio.to_thread(waiter.wait)
    await run.operator.task_post([{"id": "t", "title": "t"}])
    await run.record("task_claimed", task="t", by="gone")

    assert (await (await run.agent("alive")).task_claim(wait_s=60)).attempt == 1


async def test_a_dead_dependency_is_named_ends_the_wait_and_can_be_requeued(run):
    worker = await run.agent("w")
    await run.operator.task_post([{"id": "b", "title": "b", "after": ["a"]}, {"id": "a", "title": "a"}])
    waiting = asyncio.create_task(run.operator.task_wait(["b"], wait_s=3_600))
    await worker.task_fail(await worker.task_claim(), "broken", retry=False)

    [blocked] = await waiting

    assert (blocked.status, blocked.stuck_on) == ("blocked", "a")
    assert "'a', which is dead" in blocked.why
    await run.operator.task_requeue("a")
    await worker.task_complete(await worker.task_claim(), "mended")
    claim = await worker.task_claim()
    assert (claim.task, [each.result for each in claim.dependencies]) == ("b", ["mended"])


async def test_a_lost_request_and_then_a_lost_answer_leave_one_record(run):
    async def through_losses(token, op, mark, command):
        async with lossy_proxy(run.stack.running.nats_url) as proxy, connect(token, url=proxy.url) as agent:
            answer = await command(agent, lambda: (proxy.lose_request(op), proxy.lose_answer(mark)))
            assert proxy.lost == ["PUB", "MSG"]
            return answer

    async def post(agent, arm):
        arm()
        return await agent.task_post([{"title": "posted", "queue": "posts"}])

    async def claim(agent, arm):
        arm()
        return (await agent.task_claim("claims")).task

    async def complete(agent, arm):
        held = await agent.task_claim("completions")
        arm()
        return (await agent.task_complete(held, "done"))["status"]

    async def send(agent, arm):
        arm()
        return (await agent.message_send("operator", "once")).id

    await run.operator.task_post(
        [{"id": f"{queue}-{n}", "title": "t", "queue": queue} for queue in ("claims", "completions") for n in (1, 2)]
    )
    posted, claimed, completed, sent = await asyncio.gather(
        through_losses(await run.token("poster", "planner"), b"task_post", b"tasks", post),
        through_losses(await run.token("claimer"), b"task_claim", b"claims-1", claim),
        through_losses(await run.token("completer"), b"task_complete", b"status", complete),
        through_losses(await run.token("sender"), b"message_send", b"recipients", send),
    )

    def by(name, kind):
        return [record["task"] for record in log if (record["by"], record["kind"]) == (name, kind)]

    log = await run.records()
    assert by("poster", "task_posted") == posted
    assert [record["offset"] for record in log if record["kind"] == "message_sent"] == [sent]
    assert by("claimer", "task_claimed") == [claimed]
    assert (completed, by("completer", "task_done"), by("completer", "task_duplicate")) == (
        "done",
        ["completions-1"],
        [],
    )


async def test_two_thousand_tasks_each_have_one_result_though_workers_keep_being_killed(new_run):
    run, dice = await new_run(ttl_s=1), random.Random(7)
    ids = await run.operator.task_post([{"title": "t", "body": f"n{n}", "max_attempts": 100} for n in range(2_000)])
    workers = {f"w{n}": run.spawn(STEADY, await run.token(f"w{n}"), 0.05) for n in range(4)}
    kills = 0

    async def progress():
        busy = [agent["name"] for agent in await run.operator.agent_list() if agent["state"] == "busy"]
        alive = [name for name in busy if name in workers]
        return (await run.operator.run_show())["tasks"]["done"] >= 150 * (kills + 1) and alive

    while kills < 12:
        workers.pop(dice.choice(await eventually(progress, "more tasks are done"))).kill()
        kills += 1
        workers[f"spare{kills}"] = run.spawn(STEADY, await run.token(f"spare{kills}"), 0.05)
    tasks = await run.operator.task_wait(ids, wait_s=100)

    assert [task.result for task in tasks] == [f"N{n}" for n in range(2_000)]
    assert Counter(record["task"] for record in await run.records("task_done")) == Counter(ids)
    assert len({record["agent"] for record in await run.records("task_lapsed")}) >= kills // 2


async def test_every_acknowledged_command_survives_sigkill_of_the_broker_and_of_nats(own_stack, new_run):
    run = await new_run(own_stack, ttl_s=5)
    planner, acknowledged, posting = await run.agent("planner", "planner"), [], True
    workers = [run.spawn(STEADY, await run.token(f"w{n}"), 0.01) for n in range(2)]

    async def post():
        while posting:
            acknowledged.extend(await planner.task_post([{"title": "t", "body": "x"}]))
            await asyncio.sleep(0.01)

    async def more_work_is_done():
        done = (await run.operator.run_show())["tasks"]["done"]

        async def grown():
            return (await run.operator.run_show())["tasks"]["done"] > done + 100

        await eventually(grown, "work goes on")

    posters = [asyncio.create_task(post()) for _ in range(4)]
    await more_work_is_done()
    await asyncio.to_thread(own_stack.kill_broker)
    await asyncio.to_thread(own_stack.start)
    await more_work_is_done()
    await asyncio.to_thread(own_stack.kill_nats)
    await more_work_is_done()
    posting = False
    await asyncio.gather(*posters)
    await planner.task_wait(acknowledged, wait_s=100)

    once = Counter(acknowledged)
    assert set(once.values()) == {1}
    assert Counter(record["task"] for record in await run.records("task_posted")) == once
    assert Counter(record["task"] for record in await run.records("task_done")) == once
    assert [worker.poll() for worker in workers] == [None, None]
    assert await run.records("task_lapsed") == []
