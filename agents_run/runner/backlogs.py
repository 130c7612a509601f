"""What the runner does only for a backlog. Imports wait inside the functions, so that other swarms start quickly."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING

from agents_run.backlog.options import BACKLOG
from agents_run.runner.enrolment import admit
from agents_run.runner.loading import Loaded
from agents_run.runner.notices import log
from agents_run.runner.pool import connect_member
from agents_run.runner.stack import operator_token
from agents_run.tools.secrets import own_key_variables
from agents_run.worker.reaper import Reaper
from felix_broker.client.agent import Agent, connect
from felix_broker.core.errors import Refused
from felix_broker.core.wording import listed

if TYPE_CHECKING:
    from agents_run.backlog.backlog import Backlog
    from agents_run.backlog.job import Job


async def job_of(loaded: Loaded) -> "Job | None":
    if loaded.backlog is None:
        return None
    from agents_run.backlog.job import Job

    job = await asyncio.to_thread(Job, loaded.manifest, loaded.file, loaded.backlog)
    await asyncio.to_thread(job.repository.require_ready)
    return job


async def take_over(job: "Job", operator: Agent, parts: AsyncExitStack) -> None:
    """Before anything of the run is changed."""
    from agents_run.backlog.backlog import require_same_place
    from agents_run.backlog.clones import run_lock

    await require_same_place(job, operator)
    parts.callback((await asyncio.to_thread(run_lock, job, operator.identity.run or "")).release)


async def requeue_failed(run: str) -> None:
    try:
        token = await operator_token(run)
    except Refused as refusal:
        if refusal.code == "not_found":
            return
        raise
    async with connect(token, join=False) as operator:
        for task in [task async for task in operator.all_tasks("dead", queue=BACKLOG, brief=True)]:
            await operator.task_requeue(task.id)


async def begin(
    job: "Job", operator: Agent, text: str, reaper: Reaper, tell_fault: Callable[[str], None], parts: AsyncExitStack
) -> "Backlog":
    """Adds the built-in agent, which checks and merges."""
    from agents_run.backlog.backlog import open_backlog
    from agents_run.backlog.steps import Steps

    if unseen := await asyncio.to_thread(job.unseen_edits):
        log.warning("Coders and checks do not see your uncommitted edits of %s.", listed(unseen))
    if scripts := await asyncio.to_thread(job.unprotected_scripts):
        log.warning("Warning: a coder may edit %s, which the checks run. To forbid that, protect it.", listed(scripts))
    present, keys = {agent["name"] for agent in await operator.agent_list()}, own_key_variables(job.manifest)
    own = await admit(operator, BACKLOG, BACKLOG, "worker", present)
    clients = [await connect_member(parts, token, keys, tell_fault) for token in (own.token, own.runtime_token)]
    steps = Steps(operator, *clients)
    return await parts.enter_async_context(open_backlog(job, steps, text or job.manifest.goal, reaper.folder))
