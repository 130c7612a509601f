import asyncio

import pytest
import uvloop

from agents_run.worker.process import run_process
from agents_run.worker.reaper import Reaper


@pytest.mark.parametrize("run_loop", [asyncio.run, uvloop.run])
def test_a_command_may_end_before_it_is_given_its_input(run_loop):
    async def run_late():
        loop = asyncio.get_running_loop()

        class Late(asyncio.Task):
            """Hands over a process only once the loop has seen its stdin close."""

            def __init__(self, coroutine, **options):
                super().__init__(
                    self._late(coroutine) if coroutine.__name__ == "subprocess_exec" else coroutine, **options
                )

            async def _late(self, spawning):
                transport, watcher = await spawning
                await watcher.exited
                while not transport.get_pipe_transport(0).is_closing():
                    await asyncio.sleep(0.01)
                delayed.append(transport)
                return transport, watcher

        loop.set_task_factory(lambda loop, coroutine, **options: Late(coroutine, loop=loop))
        with Reaper() as reaper:
            return await run_process(["/bin/echo", "early"], b"unread", {}, reaper)

    delayed = []
    ended = run_loop(run_late())

    assert (ended.code, ended.stdout, len(delayed)) == (0, b"early\n", 1)
