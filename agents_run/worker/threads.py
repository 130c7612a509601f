"""Runs a function that may never return."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


async def in_own_thread(function: Callable[..., T], *arguments: object) -> T:
    """A daemon, so that a function which hangs holds up neither a pool's other work nor the exit."""
    outcome = Future[T]()

    def call() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(function(*arguments))
            except BaseException as error:
                is_carried = isinstance(error, Exception) and not isinstance(error, StopIteration)
                outcome.set_exception(error if is_carried else RuntimeError(f"it raised {error!r}"))

    threading.Thread(target=call, daemon=True).start()
    return await asyncio.wrap_future(outcome)
