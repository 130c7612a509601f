import asyncio
import os
import subprocess
import sys
import threading
from itertools import accumulate

import pytest

from felix_agents import Refused, Worker


class Gate:
    """A handler that stays in its task until `open` is set."""

    def __init__(self):
        self.entered, self.open, self.cancelled = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def __call__(self, claim):
        self.entered.set()
        try:
            await self.open.wait()
        except asyncio.CancelledError:
            self.cancelled.set()
            raise
        return "through"


async def test_every_task_is_done_once_with_never_more_claims_than_slots(run):
    ids = await run.post(*map(str, range(500)))

    async def handle(claim):
        return claim.title

    await Worker(run.token, handle, concurrency=16, until_idle=True).run()

    assert [task.result for task in await run.operator.task_wait(ids)] == list(map(str, range(500)))
    kinds, held, most = await run.kinds(), 0, 0
    for kind in kinds:
        held += (kind == "task_claimed") - (kind == "task_done")
        most = max(most, held)
    assert (most, kinds.count("task_done")) == (16, 500)


@pytest.mark.parametrize("in_threads", [False, True])
async def test_with_prefetch_it_holds_more_claims_than_it_runs(run, in_threads):
    ids, running, at_once = await run.post(*map(str, range(60))), set(), []

    def enter(claim):
        running.add(claim.task)
        at_once.append(len(running))

    async def handle(claim):
        enter(claim)
        await asyncio.sleep(0.002)
        running.remove(claim.task)
        return claim.title

    def handle_plainly(claim):
        return asyncio.run(handle(claim))

    await Worker(run.token, handle_plainly if in_threads else handle, 3, until_idle=True, prefetch=5).run()

    assert [task.result for task in await run.operator.task_wait(ids)] == list(map(str, range(60)))
    held = accumulate((kind == "task_claimed") - (kind == "task_done") for kind in await run.kinds())
    assert (max(held), len(at_once)) == (8, 60) and max(at_once) <= 3


async def test_a_prefetched_task_that_is_cancelled_never_runs_and_the_rest_go_back(run, start):
    first, cancelled, last = await run.post("first", "cancelled", "last")
    gate, seen = Gate(), []

    async def handle(claim):
        seen.append(claim.task)
        await (gate if claim.task == first else Gate())(claim)

    worker = Worker(run.token, handle, prefetch=2)
    working = start(worker)
    await gate.entered.wait()
    await run.operator.task_cancel(cancelled)
    await worker.agent.session.beat(5)
    gate.open.set()
    await run.operator.task_wait(first)
    [waiting] = await run.post("waiting")
    while (await run.operator.task_list(tasks=[waiting]))[0].status != "claimed":
        await asyncio.sleep(0.01)
    working.cancel()
    await asyncio.wait([working])

    assert seen == [first, last]
    assert [task.status for task in await run.operator.task_list(tasks=[last, waiting])] == ["ready", "ready"]


async def test_what_a_killed_worker_had_prefetched_is_done_once_by_the_next(run):
    ids = await run.post(*map(str, range(6)))
    heir = (await run.operator.agent_add("w2", "worker"))["token"]
    code = "import asyncio, felix_agents as f; asyncio.run(f.Worker(None, lambda _: input(), prefetch=3).run())"
    with subprocess.Popen(
        [sys.executable, "-c", code], env=os.environ | {"FELIX_TOKEN": run.token}, stdin=subprocess.PIPE
    ) as doomed:
        try:
            while (await run.kinds()).count("task_claimed") < 4:
                await asyncio.sleep(0.05)
        finally:
            doomed.kill()

    await Worker(heir, lambda claim: claim.title, until_idle=True).run()

    tasks = await run.operator.task_wait(ids)
    assert [(task.result, len(task.attempts)) for task in tasks] == [(str(n), n < 4) for n in range(6)]
    assert (await run.kinds()).count("task_done") == 6


async def test_results_that_go_together_each_meet_their_own_end(run):
    ids = await run.post("fine", "cancelled", "too long", "also fine", max_attempts=1)
    await run.operator.grant_remove("w1", "artifact.write")
    together = asyncio.Barrier(4)

    async def handle(claim):
        await together.wait()
        if claim.title == "cancelled":
            await run.operator.task_cancel(claim.task)
        await together.wait()
        return "x" * 5_000 if claim.title == "too long" else claim.title

    await Worker(run.token, handle, concurrency=4, until_idle=True).run()

    assert [task.status for task in await run.operator.task_wait(ids)] == ["done", "cancelled", "dead", "done"]
    assert (await run.kinds()).count("task_duplicate") == 1


async def test_plain_handlers_get_a_thread_for_each_slot(run):
    ids = await run.post(*"x" * 40, max_attempts=1)
    together = threading.Barrier(40, timeout=60)
    await Worker(run.token, lambda claim: together.wait(), concurrency=40, until_idle=True).run()
    assert sorted(int(task.result) for task in await run.operator.task_wait(ids)) == list(range(40))


async def test_what_a_handler_returns_becomes_text(run):
    values = {"none": None, "data": {"é": [1]}, "long": "x" * 100_000, "half": "a\ud83d"}
    ids = await run.post(*values)
    await Worker(run.token, lambda claim: values[claim.title], until_idle=True).run()
    results = [task.result for task in await run.operator.task_wait(ids)]
    assert results == ["", '{"é": [1]}', values["long"], "a\ufffd"]


@pytest.mark.parametrize(
    ("handle", "reason"),
    [
        (lambda claim: 1 / 0, "ZeroDivisionError: division by zero"),
        (lambda claim: sys.exit(3), "SystemExit: 3"),
        (lambda claim: next(iter(())), "StopIteration"),
        (lambda claim: sys.exit("\ud800" * 9_000), "SystemExit: \\ud800"),
        (lambda claim: b"bytes", "must return a string, None or JSON data"),
    ],
)
async def test_a_handler_that_goes_wrong_fails_the_attempt_and_says_why(run, handle, reason):
    (task_id,) = await run.post("a", max_attempts=1)
    await Worker(run.token, handle, until_idle=True).run()
    task = await run.task(task_id)
    assert task.status == "dead"
    assert reason in task.attempts[0]["reason"]


async def test_a_handler_may_end_its_own_claim(run):
    (task_id,) = await run.post("a")

    async def handle(claim):
        await worker.agent.task_fail(claim, "hopeless", retry=False)

    worker = Worker(run.token, handle, until_idle=True)
    await worker.run()
    assert (await run.task(task_id)).status == "dead"
    assert "task_duplicate" not in await run.kinds()


async def test_a_worker_keeps_to_its_queue(run):
    ids = await run.post("a", queue="mine") + await run.post("b", queue="theirs")
    await Worker(run.token, lambda claim: None, queue="mine", until_idle=True).run()
    assert [(await run.task(each)).status for each in ids] == ["done", "ready"]


async def test_stop_finishes_the_task_in_hand_and_takes_no_other(run):
    ids = await run.post("a", "b")
    worker = Worker(run.token, lambda claim: worker.stop())
    await worker.run()
    assert [(await run.task(each)).status for each in ids] == ["done", "ready"]


async def test_a_cancelled_worker_hands_its_task_back(run, start):
    (task_id,), gate = await run.post("a", max_attempts=1), Gate()
    running = start(Worker(run.token, gate))
    await gate.entered.wait()
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    assert gate.cancelled.is_set()
    assert (await run.task(task_id)).status == "ready"


async def test_a_lost_claim_cancels_its_handler_and_the_worker_goes_on(run, start):
    ids, gate = await run.post("a", "b"), Gate()
    start(Worker(run.token, gate))
    await gate.entered.wait()
    await run.operator.task_cancel(ids[0])
    await gate.cancelled.wait()
    gate.open.set()
    assert [task.status for task in await run.operator.task_wait(ids)] == ["cancelled", "done"]


async def test_a_result_that_comes_too_late_is_no_error(run):
    async def handle(claim):
        await run.operator.task_cancel(claim.task)
        return "late"

    (task_id,) = await run.post("a")
    await Worker(run.token, handle, until_idle=True).run()
    assert (await run.task(task_id)).status == "cancelled"


@pytest.mark.parametrize("slots", [1, 2])
async def test_the_end_of_the_run_ends_the_worker_quietly(run, start, slots):
    await run.post("a")
    running = start(Worker(run.token, gate := Gate(), slots))
    await gate.entered.wait()
    await run.operator.run_end()
    await running
    assert gate.cancelled.is_set()


async def test_a_revoked_worker_raises(run, start):
    await run.post("a")
    running = start(Worker(run.token, gate := Gate()))
    await gate.entered.wait()
    await run.operator.agent_revoke("w1")
    with pytest.raises(Refused, match="denied"):
        await running


async def test_a_result_finished_during_an_outage_is_recorded_after_it(own_stack, own_run, start):
    ids, gate = await own_run.post("a", "b"), Gate()
    running = start(Worker(own_run.token, gate, until_idle=True))
    await gate.entered.wait()
    await asyncio.to_thread(own_stack.kill_broker)
    gate.open.set()
    await asyncio.to_thread(own_stack.start)
    await running
    assert [(task.result, task.attempts) for task in await own_run.operator.task_wait(ids)] == [("through", [])] * 2


def test_the_public_import_stays_light():
    code = "import sys, felix_agents; print({'pydantic', 'fastmcp', 'rich'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
