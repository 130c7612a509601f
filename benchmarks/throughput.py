"""No-op tasks a second: one producer process and one worker process, timed until the last result is on the log."""

import time

from benchmarks.noop_worker import TEXT
from benchmarks.stack import child, new_run
from broker.local.home import Home
from felix_agents import connect


async def tasks_per_s(home: Home, name: str, tasks: int) -> float:
    async with new_run(home, name) as operator:
        planner_token = (await operator.agent_add("planner", "planner"))["token"]
        worker_token = (await operator.agent_add("worker", "worker"))["token"]
        with child("benchmarks.noop_worker", FELIX_TOKEN=worker_token):
            async with connect(planner_token) as planner:
                await planner.task_wait(await planner.task_post([{"title": "warm up"}]))
                started = time.perf_counter()
                await planner.task_post([{"title": "no-op", "body": TEXT}] * tasks)
                await planner.call("task_wait", wait_s=3_600)
                seconds = time.perf_counter() - started
        assert (await operator.run_show())["tasks"]["done"] == tasks + 1
        return tasks / seconds
