"""nats-py on a work queue and a bucket: the producer if given a number of tasks, otherwise the worker."""

import asyncio
import itertools
import os
import sys

import nats
import uvloop
from nats.aio.msg import Msg
from nats.js import api

from benchmarks.peers.workload import AT_ONCE, TEXT, Figures, post_concurrently, time_work, until_stored

_URL = os.environ["PEER_URL"]
_BODY = TEXT.encode()


async def _work() -> None:
    jetstream = (await nats.connect(_URL)).jetstream()
    await jetstream.add_stream(name="tasks", subjects=["tasks.>"], retention=api.RetentionPolicy.WORK_QUEUE)
    results = await jetstream.create_key_value(bucket="results")

    async def finish(message: Msg) -> None:
        await results.put(message.subject.removeprefix("tasks."), _BODY)
        await message.ack()

    config = api.ConsumerConfig(max_ack_pending=AT_ONCE)
    queue = await jetstream.subscribe("tasks.>", durable="worker", manual_ack=True, config=config)
    print("worker is ready")
    async with asyncio.TaskGroup() as running:
        async for message in queue.messages:
            running.create_task(finish(message))


async def _produce(tasks: int) -> Figures:
    async with await nats.connect(_URL) as client:
        jetstream, ids = client.jetstream(), itertools.count()
        watcher = await (await jetstream.key_value("results")).watch("single.*")

        async def one() -> object:
            await jetstream.publish(f"tasks.single.{next(ids)}", _BODY)
            while (entry := await watcher.updates(timeout=60)) is None:
                pass
            return (entry.value or b"").decode()

        async def count() -> int:
            return (await jetstream.stream_info("KV_results")).state.messages

        async def many() -> None:
            await post_concurrently(lambda: jetstream.publish(f"tasks.{next(ids)}", _BODY), tasks)
            await until_stored(count, tasks)

        return await time_work(one, many, tasks)


if __name__ == "__main__":
    if sys.argv[1:]:
        uvloop.run(_produce(int(sys.argv[1]))).send()
    else:
        uvloop.run(_work())
