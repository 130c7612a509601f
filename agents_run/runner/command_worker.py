"""Any program as a worker."""

from collections.abc import Sequence
from contextlib import AsyncExitStack

from agents_run.runner.program import Program
from agents_run.worker import open_files
from agents_run.worker.reaper import Reaper
from agents_run.worker.startable import cannot_start, start_problem
from agents_run.worker.worker import Worker
from felix_broker.client.answers import Claim


async def work(
    token: str, command: Sequence[str], *, jobs: int, queue: str | None, until_idle: bool, proxy: bool = False
) -> None:
    """Runs `command` for each task. Cancelling it hands the tasks back."""
    if problem := start_problem(command[0]):
        raise cannot_start(command[0], problem)
    open_files.require(agents=1, commands=1)

    async def handle(claim: Claim) -> str:
        return await program.run(claim, claim.body, worker.agent, worker.agent)

    worker = Worker(token, handle, jobs, queue, until_idle)
    async with AsyncExitStack() as parts:
        program = Program(command, parts.enter_context(Reaper()))
        if proxy:
            from agents_run.spend.proxy.claim_keys import relay_to_gateway

            program.claim_keys = await parts.enter_async_context(relay_to_gateway(token))
        await worker.run()
