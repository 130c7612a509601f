"""Runs one command to its end in a sandbox, with bounded output."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial

from agents_run.sandbox.pipes import Tap, write_all
from agents_run.sandbox.sandbox import Sandbox
from agents_run.worker.process import DRAIN_S, TERMINATE_S, Exit


async def run_in(
    sandbox: Sandbox, command: Sequence[str], stdin: bytes, env: Mapping[str, str], seconds: float | None = None
) -> Exit:
    """If this is cancelled or time is up, the command gets SIGTERM and a moment to act on it before SIGKILL."""
    ended, overflowed = Exit(), asyncio.get_running_loop().create_future()

    with ExitStack() as ours:
        with ExitStack() as theirs:
            source, feed = os.pipe()
            theirs.callback(os.close, source)
            feeding = ours.enter_context(os.fdopen(feed, "wb", buffering=0))
            taps, sinks = [], []
            for take in (partial(ended.take_stdout, overflowed=overflowed), ended.take_stderr):
                reading, sink = os.pipe()
                theirs.callback(os.close, sink)
                taps.append(Tap(reading, take))
                ours.callback(taps[-1].close)
                sinks.append(sink)
            process = await sandbox.spawn(command, env, source, *sinks)
        writing = asyncio.create_task(write_all(feed, stdin))
        writing.add_done_callback(lambda _: feeding.close())
        try:
            done, _ = await asyncio.wait([process.exited, overflowed], timeout=seconds, return_when="FIRST_COMPLETED")
            ended.timed_out = not done
            if process.exited.done():
                await asyncio.wait([tap.closed for tap in taps], timeout=DRAIN_S)
        finally:
            writing.cancel()
            await asyncio.wait([writing])
            await process.stop(TERMINATE_S)
    ended.code = process.exited.result() if process.exited.done() else -9
    return ended
