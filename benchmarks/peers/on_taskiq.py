"""taskiq on Redis streams. Run as a module it is the producer, and `taskiq worker` imports it for the worker."""

import os
import sys

import uvloop
from redis.asyncio import Redis
from taskiq_redis import RedisAsyncResultBackend, RedisStreamBroker

from benchmarks.peers.workload import TEXT, Figures, post_concurrently, time_work, until_stored

_URL = os.environ["PEER_URL"]
_CHECK_EVERY = 100
# Results have a database to themselves, so that its size counts them.
_RESULTS_URL = f"{_URL}/1"

broker = RedisStreamBroker(_URL, consumer_id="0", xread_count=256).with_result_backend(
    RedisAsyncResultBackend(_RESULTS_URL)
)


@broker.task("noop")
async def noop(body: str) -> str:
    return TEXT


async def _produce(tasks: int) -> Figures:
    await broker.startup()
    results, posted = Redis.from_url(_RESULTS_URL), []

    async def one() -> object:
        return (await (await noop.kiq(TEXT)).wait_result(check_interval=0)).return_value

    async def post() -> None:
        posted.append(await noop.kiq(TEXT))

    async def many() -> None:
        await post_concurrently(post, tasks)
        await until_stored(results.dbsize, tasks)

    figures = await time_work(one, many, tasks)
    for task in posted[::_CHECK_EVERY]:
        assert (await task.get_result()).return_value == TEXT
    await results.aclose()
    await broker.shutdown()
    return figures


if __name__ == "__main__":
    uvloop.run(_produce(int(sys.argv[1]))).send()
