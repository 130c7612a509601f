"""The process in which a runner replays turns through one canary. It ends when the runner closes its pipe, or dies."""

import asyncio
import logging
import os
from contextlib import suppress

from agents_run.evals.continuous import Replays
from agents_run.evals.preparing import require_models
from agents_run.evals.target import open_target
from agents_run.serving import pipes
from agents_run.worker import open_files
from agents_run.worker.cancelling import cancel_all
from felix_broker.client.admin import connect_admin
from felix_broker.core import limits
from felix_broker.core.errors import Refused, Unavailable


async def _replay(setup: pipes.Message) -> None:
    open_files.raise_limit()
    async with (
        connect_admin(setup["token"], patience_s=limits.RETRY_WINDOW_S) as admin,
        open_target(admin, f"{setup['service']}@{setup['version']}") as target,
    ):
        os.chdir(target.loaded.file.parent)
        replays, continuous = Replays(admin, target, setup["service_id"]), target.loaded.manifest.evals.continuous
        for manifest in (target.loaded.manifest, replays.panel.manifest):
            require_models(manifest, has_money=continuous is not None and continuous.daily_budget.usd is not None)
        await replays.work()


async def _main(requests: int, replies: int) -> None:
    reader = await pipes.runners_end(requests)
    if (setup := await anext(pipes.messages(reader), None)) is None:
        return
    working, closed = asyncio.create_task(_replay(setup)), asyncio.create_task(reader.read())
    await asyncio.wait([working, closed], return_when=asyncio.FIRST_COMPLETED)
    try:
        if working.done():
            working.result()
    except (Refused, Unavailable) as error:
        with suppress(BrokenPipeError):
            os.write(replies, pipes.pack({"problem": error.message if isinstance(error, Refused) else str(error)}))
    finally:
        await cancel_all([working, closed])


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    # What fails in a replay is on that replay's log, and may quote a caller.
    logging.getLogger("felix_agents.worker").setLevel(logging.ERROR)
    asyncio.run(_main(*pipes.private_pipes()))
