"""DBOS on PostgreSQL: the producer if given a number of tasks, otherwise the worker."""

import asyncio
import os
import signal
import sys

import sqlalchemy
import uvloop
from dbos import DBOS, DBOSClient, EnqueueOptions

from benchmarks.peers.workload import AT_ONCE, TEXT, Figures, time_work, until_stored

_URL = os.environ["PEER_URL"]
_POLL_S = 0.001
_NOOP: EnqueueOptions = {"workflow_name": "noop", "queue_name": "tasks"}
_STORED = sqlalchemy.text("SELECT count(*) FROM dbos.workflow_status WHERE status = 'SUCCESS'")


def _work() -> None:
    DBOS(config={"name": "peers", "system_database_url": _URL, "log_level": "WARNING"})

    @DBOS.workflow(name="noop")
    def noop(body: str) -> str:
        return TEXT

    DBOS.launch()
    DBOS.register_queue("tasks", worker_concurrency=AT_ONCE, polling_interval_sec=_POLL_S)
    print("worker is ready")
    signal.pause()


async def _produce(tasks: int) -> Figures:
    client = DBOSClient(system_database_url=_URL)
    engine = sqlalchemy.create_engine(_URL)

    async def one() -> object:
        # The client's async calls are these same ones, with a hop to a thread for each poll.
        return await asyncio.to_thread(lambda: client.enqueue(_NOOP, TEXT).get_result(polling_interval_sec=_POLL_S))

    async def count() -> int:
        with engine.connect() as connection:
            return int(connection.execute(_STORED).scalar_one())

    async def many() -> None:
        # Posts share a transaction, and so a sync, as those of felix-agents do.
        for first in range(0, tasks, AT_ONCE):
            with engine.begin() as connection:
                for _ in range(min(AT_ONCE, tasks - first)):
                    client.enqueue_in_transaction(connection, _NOOP, TEXT)
        await until_stored(count, tasks)

    figures = await time_work(one, many, tasks)
    client.destroy()
    return figures


if __name__ == "__main__":
    if sys.argv[1:]:
        uvloop.run(_produce(int(sys.argv[1]))).send()
    else:
        _work()
