"""A sandbox like that of a task's agent, for a person to look around in."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from agents_run.manifest.reading import Source
from agents_run.manifest.schema import Manifest
from agents_run.runner.enrolment import FILE
from agents_run.runner.stack import admin_token
from agents_run.sandbox.environment import baseline
from agents_run.sandbox.grants import granted_folders
from agents_run.sandbox.probe import require_sandbox
from agents_run.sandbox.sandbox import Sandbox, open_sandbox
from agents_run.sandbox.site import Site
from agents_run.worker.reaper import Reaper
from felix_broker.client.admin import connect_admin
from felix_broker.client.agent import Agent, connect
from felix_broker.client.answers import Task
from felix_broker.core.errors import Refused
from felix_broker.core.roles import OPERATOR


@dataclass(frozen=True)
class Visit:
    sandbox: Sandbox
    env: dict[str, str]
    task: Task
    agent: str


@asynccontextmanager
async def task_sandbox(run: str, task_id: str, file: str | None = None) -> AsyncIterator[Visit]:
    """It has the agent's files and hosts, but not its token or the spend proxy. The manifest's Python is not run."""
    async with connect_admin(await admin_token(None)) as admin:
        token = await admin.operator_token(run)
    async with connect(token, join=False) as operator:
        [task] = await operator.task_list(tasks=[task_id], brief=True)
        path = Path(file or await _manifest_file(operator)).expanduser().absolute()
        source = Source(str(path))
        manifest = source.build(Manifest, source.root)
        if (spec := manifest.agents.get(task.queue)) is None or manifest.sandbox_of(spec) is None or spec.function:
            raise Refused("invalid", f"{path} has no sandboxed agent {task.queue!r}, so {task.id!r} has no sandbox.")
        members = manifest.members(task.queue)
        name = task.agent if task.agent in members else members[0]
        grants = [
            each for each in await operator.grant_list() if (each["agent"], each["action"]) == (name, "lease.take")
        ]
    with Reaper() as reaper:
        site = Site(manifest, spec, path.parent, path, reaper.folder)
        await require_sandbox(site.changeable)
        granted = granted_folders([pattern for each in grants for pattern in each["patterns"]], site.workspace)
        async with open_sandbox(site.policy([*filter(Path.exists, granted)]), reaper.folder, name=name) as sandbox:
            about = {"FELIX_RUN": run, "FELIX_TASK_ID": task.id, "FELIX_WORKSPACE": str(site.workspace)}
            yield Visit(sandbox, baseline([*spec.env, "TERM", "COLORTERM"]) | about, task, name)


async def _manifest_file(operator: Agent) -> str:
    entry = await operator.board_get(FILE)
    if entry.value is None or entry.author != OPERATOR:
        problem = f"The run {operator.identity.run} was not started from a manifest with a sandbox."
        raise Refused("not_found", f"{problem} --manifest can name one with an agent called as the task's queue is.")
    if not Path(entry.value).is_file():
        raise Refused("not_found", f"The run's manifest was {entry.value}, which is not here. Name it with --manifest.")
    return entry.value
