"""Serves one agent's tools on stdin and stdout until the host is done with it."""

import asyncio
import os
import signal
import traceback
from typing import NoReturn

from felix_mcp.hooks.listener import answering_hooks
from felix_mcp.server import create_server
from felix_mcp.stdio_caller import StdioCaller

# Claude Code kills its servers about 500 ms after its first signal.
_LEAVE_S = 0.35


def serve(own: StdioCaller, token_file: str | None) -> NoReturn:
    asyncio.run(_serve(own, token_file))


async def _serve(own: StdioCaller, token_file: str | None) -> NoReturn:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    own.start()
    serving = asyncio.create_task(create_server(own).run_stdio_async(show_banner=False, log_level="WARNING"))
    serving.add_done_callback(lambda _: stop.set())
    async with answering_hooks(own, token_file):
        await stop.wait()
    await asyncio.wait([asyncio.create_task(own.leave())], timeout=_LEAVE_S)
    failure = serving.exception() if serving.done() else None
    if failure is not None:
        traceback.print_exception(failure)
    # An ordinary exit would wait for the thread that reads stdin, and so for the host to close it.
    os._exit(0 if failure is None else 1)
