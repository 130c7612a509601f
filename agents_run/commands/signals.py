"""How `agents-run` is asked to stop."""

import asyncio
import signal
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


async def until_signalled(work: Coroutine[Any, Any, T], heard: Callable[[], None] = lambda: None) -> T:
    """SIGINT, SIGTERM and SIGHUP cancel `work`. That may take a while, so `heard` is called at once."""
    task = asyncio.create_task(work)

    def stop() -> None:
        heard()
        task.cancel()

    on_signals(stop)
    return await task


def on_signals(stop: Callable[[], None]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # ignored under nohup
            asyncio.get_running_loop().add_signal_handler(number, stop)
