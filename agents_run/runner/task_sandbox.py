"""A sandbox like that of a task's agent, for a person to look around in."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from agents_run.backlog.options import BacklogOptions
from agents_run.backlog.states import States, read_states
from agents_run.manifest.reading import Source, Unsaved
from agents_run.manifest.schema import Manifest
from agents_run.runner.enrolment import FILE
from agents_run.runner.loading import read_options
from agents_run.runner.stack import operator_token
from agents_run.sandbox.environment import baseline, for_a_shell
from agents_run.sandbox.grants import granted_folders
from agents_run.sandbox.probe import require_sandbox
from agents_run.sandbox.sandbox import Sandbox, open_sandbox
from agents_run.sandbox.site import Site
from agents_run.worker.reaper import Reaper
from felix_broker.client.agent import Agent, connect
from felix_broker.client.answers import Task
from felix_broker.core.errors import Refused
from felix_broker.core.names import SWARM_MANIFEST


@dataclass(frozen=True)
class Visit:
    sandbox: Sandbox
    env: dict[str, str]
    task: Task
    agent: str


@asynccontextmanager
async def task_sandbox(run: str, task_id: str, file: str | None = None) -> AsyncIterator[Visit]:
    """It has the agent's files and hosts, but not its token or the spend proxy. The manifest's Python is not run."""
    token = await operator_token(run)
    async with AsyncExitStack() as parts:
        scratch = parts.enter_context(Reaper()).folder
        async with connect(token, join=False) as operator:
            [task] = await operator.task_list(tasks=[task_id], brief=True)
            states = await read_states(operator)
            if states.about.branch:
                name, site = await _in_a_clone(operator, states, task, scratch, parts)
                granted = list[Path]()
            else:
                name, site, granted = await _in_the_workspace(operator, task, file, scratch)
        await require_sandbox(site.changeable)
        sandbox = await parts.enter_async_context(open_sandbox(site.policy(granted), scratch, name=name))
        names = [*site.spec.env, "TERM", "COLORTERM"]
        about = {"FELIX_RUN": run, "FELIX_TASK_ID": task.id, "FELIX_WORKSPACE": str(site.workspace)}
        yield Visit(
            sandbox, (for_a_shell(names, site.workspace) if site.clone else baseline(names)) | about, task, name
        )


async def _in_the_workspace(
    operator: Agent, task: Task, file: str | None, scratch: str
) -> tuple[str, Site, list[Path]]:
    path = Path(file or await _manifest_file(operator)).expanduser().absolute()
    source = Source(str(path))
    manifest = source.build(Manifest, source.root)
    if (spec := manifest.agents.get(task.queue)) is None or manifest.sandbox_of(spec) is None or spec.function:
        raise Refused("invalid", f"{path} has no sandboxed agent {task.queue!r}, so {task.id!r} has no sandbox.")
    members = manifest.members(task.queue)
    name, site = task.agent if task.agent in members else members[0], Site(manifest, spec, path.parent, path, scratch)
    grants = [each for each in await operator.grant_list() if (each["agent"], each["action"]) == (name, "lease.take")]
    granted = granted_folders([pattern for each in grants for pattern in each["patterns"]], site.workspace)
    return name, site, [*filter(Path.exists, granted)]


async def _in_a_clone(
    operator: Agent, states: States, task: Task, scratch: str, parts: AsyncExitStack
) -> tuple[str, Site]:
    """As the checks have it. The manifest is the run's own copy, since flags leave no file."""
    from agents_run.backlog.job import Job
    from agents_run.backlog.visit import clone_of

    path, text = [(await operator.board_get(key)).value for key in (FILE, SWARM_MANIFEST)]
    if not (path and text):
        raise Refused("invalid", f"The backlog {operator.identity.run} runs unconfined, so it has no sandbox.")
    source = Source(Unsaved(path, text))
    manifest = source.build(Manifest, source.root)
    job = Job(manifest, Path(path), read_options(source, manifest, BacklogOptions))
    clone = await parts.enter_async_context(clone_of(job, states, task.id, scratch))
    return job.coder, Site(manifest, job.checker, job.file.parent, job.file, scratch, clone)


async def _manifest_file(operator: Agent) -> str:
    entry = await operator.board_get(FILE)
    if entry.value is None or not entry.by_operator:
        problem = f"The run {operator.identity.run} was not started from a manifest with a sandbox."
        raise Refused("not_found", f"{problem} --manifest can name one with an agent called as the task's queue is.")
    if not Path(entry.value).is_file():
        raise Refused("not_found", f"The run's manifest was {entry.value}, which is not here. Name it with --manifest.")
    return entry.value
