"""felix-agents through its public client, with this process as the producer."""

import asyncio
import json

import nats
from nats.js.kv import KeyValue

from benchmarks.measures import timed_ms
from benchmarks.peers.workload import LIMIT_S, SINGLES, TEXT, WARM_UP, Figures, time_work
from benchmarks.stack import child, new_run
from felix_agents import Agent, connect, connect_admin
from felix_broker.local.home import Home

_TASK = {"title": "no-op", "body": TEXT}
_BOARD_WRITES = 300
_LOG_TAIL = 100
_LOOK_EVERY_S = 0.005


async def measure(home: Home, tasks: int, prefetch: int) -> Figures:
    async with asyncio.timeout(LIMIT_S), new_run(home, "peers") as operator:
        async with connect_admin(home.admin_token("default")) as admin:
            access = await admin.run_views("peers")
        async with (
            connect((await operator.agent_add("planner", "planner"))["token"]) as planner,
            await nats.connect(
                access["url"],
                user_jwt_cb=access["token"].encode,
                signature_cb=lambda nonce: b"",
                inbox_prefix=access["inbox_prefix"],
            ) as reader,
        ):
            # Opening a bucket hurries the views along, so it comes before the work.
            results = await reader.jetstream(prefix=access["api_prefix"]).key_value(access["buckets"]["results"])

            async def one() -> object:
                return (await planner.task_wait(await planner.task_post([_TASK])))[0].result

            async def many() -> None:
                await planner.task_post([_TASK] * tasks)
                await planner.call("task_wait", wait_s=LIMIT_S)

            token = (await operator.agent_add("worker", "worker"))["token"]
            with child("benchmarks.noop_worker", prefetch, FELIX_TOKEN=token):
                figures = await time_work(one, many, tasks)
                figures.results_lag_ms = await timed_ms(_until_caught_up(operator, results, access["run_id"]))
        assert (await operator.run_show())["tasks"]["done"] == WARM_UP + SINGLES + tasks
        return figures


async def _until_caught_up(operator: Agent, results: KeyValue, run_id: str) -> None:
    head = (await operator.run_show())["offset"]
    tail = [record async for record in operator.log(head - _LOG_TAIL)]
    last_result = max(record["offset"] for record in tail if record["kind"] == "task_done")
    while json.loads((await results.get(run_id)).value or b"")["offset"] < last_result:
        await asyncio.sleep(_LOOK_EVERY_S)


async def board_and_append_ms(home: Home, synced_url: str) -> tuple[list[float], list[float]]:
    """Board writes, and appends to a bare server that syncs each one, timed in turn."""
    async with (
        new_run(home, "board") as operator,
        connect((await operator.agent_add("writer", "worker"))["token"]) as writer,
        await nats.connect(synced_url) as bare,
    ):
        jetstream, writes, appends = bare.jetstream(), [], []
        await jetstream.add_stream(name="log", subjects=["log"])
        for n in range(WARM_UP + _BOARD_WRITES):
            writes.append(await timed_ms(writer.board_put(f"shared/{n}", TEXT)))
            appends.append(await timed_ms(jetstream.publish("log", TEXT.encode())))
        return writes[WARM_UP:], appends[WARM_UP:]
