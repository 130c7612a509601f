"""What 100 viewers on /ws cost a run that is paced at 200 tasks a second."""

import asyncio
import json
import sys
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, suppress

import uvloop
import websockets

from benchmarks.measures import core_meter
from benchmarks.stack import NOOP, broker_pid, child, new_run, next_line, noop_worker, open_run, until_all_done
from felix_agents import Agent
from felix_broker.local.home import Home

VIEWERS = 100
TASKS_PER_S = 200
SECONDS = 10

_SILENCE_S = 60


async def measure(home: Home) -> AsyncIterator[str]:
    async with new_run(home, "unwatched") as operator, noop_worker(operator):
        alone, share = await _paced(home, operator)
    yield f"0 viewers: {alone:.1f} tasks/s, the broker used {share:.0%} of a core"

    async with new_run(home, "watched") as operator, noop_worker(operator):
        with child("benchmarks.watchers", home.path, "watched", VIEWERS) as viewers:
            await asyncio.to_thread(next_line, viewers)
            watched, share = await _paced(home, operator)
            await operator.run_end()
            ended = time.perf_counter()
            reached = await asyncio.to_thread(next_line, viewers)
            late_s = time.perf_counter() - ended
        end = await anext(record["offset"] async for record in operator.log() if record["kind"] == "run_ended")
    yield f"{VIEWERS} viewers: {watched:.1f} tasks/s ({watched / alone:.1%}), the broker used {share:.0%} of a core"
    yield f"{reached.count(end)} of {VIEWERS} got all {end:,} records in order, within {late_s:.2f} s of the run's end"


async def _paced(home: Home, operator: Agent) -> tuple[float, float]:
    """Tasks a second, and the broker's share of a core. A post goes out on time whether or not the last is answered."""
    tasks, share, started = TASKS_PER_S * SECONDS, core_meter(broker_pid(home)), time.perf_counter()
    async with asyncio.TaskGroup() as posts:
        for number in range(1, tasks + 1):
            await asyncio.sleep(started + number / TASKS_PER_S - time.perf_counter())
            posts.create_task(operator.task_post([NOOP]))
    await until_all_done(operator)
    return tasks / (time.perf_counter() - started), share()


async def _follow(socket: websockets.ClientConnection) -> int:
    """The last offset that came with no gap or repeat before it, up to the run's end."""
    reached = 0
    with suppress(websockets.ConnectionClosed, TimeoutError):
        while True:
            async with asyncio.timeout(_SILENCE_S):
                frame = json.loads(await socket.recv())
            for record in frame.get("records", ()):
                if record["offset"] != reached + 1:
                    return reached
                reached += 1
                if record["kind"] == "run_ended":
                    return reached
    return reached


async def _watch(home: Home, run: str, viewers: int) -> None:
    running = home.running()
    assert running is not None
    url = f"{running.http_url.replace('http', 'ws', 1)}/ws"
    async with AsyncExitStack() as parts, open_run(home, run) as operator:
        following = []
        for each in await asyncio.gather(*(operator.agent_add(f"v{n}", "viewer") for n in range(viewers))):
            socket = await parts.enter_async_context(websockets.connect(url, max_size=None, proxy=None))
            await socket.send(json.dumps({"op": "open", "token": each["token"]}))
            answer = json.loads(await socket.recv())
            assert answer["op"] == "answer", answer
            await socket.send(json.dumps({"op": "subscribe"}))
            following.append(asyncio.create_task(_follow(socket)))
        print("true")
        print(json.dumps(await asyncio.gather(*following)))


if __name__ == "__main__":
    uvloop.run(_watch(Home(sys.argv[1]), sys.argv[2], int(sys.argv[3])))
