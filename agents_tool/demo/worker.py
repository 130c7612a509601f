"""One of the demo's worker processes. Its orders come on stdin, and it ends when stdin does."""

import asyncio
import json
import logging
import os
import sys
import threading
import time
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

from agents_run.worker.worker import Worker
from agents_tool.demo.jobs import Jobs
from felix_broker.client.agent import connect
from felix_broker.client.answers import Claim
from felix_broker.core.errors import Refused, Unavailable

_LEAVE_S = 2


async def _serve(orders: dict[str, Any]) -> None:
    async with connect(orders["runtime_token"]) as runtime:
        jobs = Jobs(runtime, Path(orders["root"]), orders["pace_s"], orders["stall"])

        async def handle(claim: Claim) -> object:
            return await jobs.perform(worker.agent, claim)

        # One task at a time, so that the report's sections go to different workers.
        worker = Worker(orders["token"], handle, concurrency=1, queue=orders["queue"])
        await worker.run()


async def _work(orders: dict[str, Any]) -> None:
    loop = asyncio.get_running_loop()
    working = asyncio.create_task(_serve(orders))

    def end_with_the_demo() -> None:
        # The kernel closes the pipe however the demo ends, SIGKILL included.
        os.read(sys.stdin.fileno(), 1)
        with suppress(RuntimeError):  # the loop has closed already
            loop.call_soon_threadsafe(working.cancel)
        time.sleep(_LEAVE_S)
        os._exit(0)

    threading.Thread(target=end_with_the_demo, daemon=True).start()
    with suppress(asyncio.CancelledError):
        await working


def main() -> None:
    # The parser's warnings quote the reviewed source, and the demo tells of failures from the log.
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    if line := sys.stdin.readline():
        try:
            asyncio.run(_work(json.loads(line)))
        except (Refused, Unavailable) as error:
            sys.exit(f"A demo worker stopped: {error}")


if __name__ == "__main__":
    main()
