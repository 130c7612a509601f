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
from urllib.parse import unquote

from agents_run.worker import AttemptError, Worker
from agents_tool.demo.review import Review, review_file, summarise
from broker.client.answers import Claim
from broker.core.errors import Refused, Unavailable

_LEAVE_S = 2


def _perform(root: Path, claim: Claim) -> Review:
    match (claim.meta or {}).get("job"):
        case "review":
            return review_file(root, unquote(claim.body, errors="surrogateescape"))
        case "summarise":
            return summarise(json.loads(task.result or "") for task in claim.dependencies)
        case "fail":
            raise AttemptError("This task is planted to fail every time.")
    raise AttemptError("The demo's workers do only the demo's tasks.")


async def _work(orders: dict[str, Any]) -> None:
    def handle(claim: Claim) -> Review:
        result = _perform(Path(orders["root"]), claim)
        if orders["stall"]:
            print("stalled", flush=True)
            threading.Event().wait()
        return result

    loop = asyncio.get_running_loop()
    working = asyncio.create_task(Worker(orders["token"], handle, orders["concurrency"], orders["queue"]).run())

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
