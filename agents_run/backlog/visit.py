"""A throwaway clone with a change's work, for a person to look around in."""

import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from agents_run.backlog.clones import Clones
from agents_run.backlog.git import in_thread
from agents_run.backlog.job import Job
from agents_run.backlog.states import STEP, States
from agents_run.manifest.clone import Clone
from agents_run.sandbox.policy import real


@asynccontextmanager
async def clone_of(job: Job, states: States, task: str, scratch: str) -> AsyncIterator[Clone]:
    """`task` is a change or one of its steps. For one with no work yet, the clone has the branch's tip."""
    about, step = states.about, STEP.fullmatch(task)
    state = states.changes.get(step["change"] if step else task)
    commit = state.commit if state else None
    commit = commit or (state.work.commit if state and state.work else None)
    commit = commit or job.repository.resolve(f"refs/heads/{about.branch}")
    commit = commit or job.repository.resolve("HEAD") or "HEAD"
    with tempfile.TemporaryDirectory(prefix="felix-", ignore_cleanup_errors=True) as folder:
        clones = Clones(job, real(Path(folder)))
        await in_thread(clones.open, about.branch, about.base, scratch)
        slot = clones.slot("visit", job.checker)
        await slot.fill(commit, commit)
        yield slot.clone
