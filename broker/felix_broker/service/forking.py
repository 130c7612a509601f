"""Makes a new run of the start of another's log. The other is only read, and may carry on meanwhile."""

import asyncio
import io
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from functools import partial
from typing import Annotated

from pydantic import Field

from felix_broker.core.commands import Count, Name
from felix_broker.core.errors import Refused
from felix_broker.core.importing import Inspection
from felix_broker.core.names import is_thread
from felix_broker.core.rules import Answer, Record
from felix_broker.core.runs import AboutRun
from felix_broker.service.export_import import close_copy, settled_listing
from felix_broker.service.registry import Registry
from felix_broker.store.artifacts import Artifacts
from felix_broker.store.commits import Commit, cut_short
from felix_broker.store.log import RunLog
from felix_broker.store.streams import RunAddress

_COMMITS_AT_ONCE = 64


class ForkRun(AboutRun):
    at: Annotated[Count, Field(ge=1)]
    name: Name


class Forks:
    def __init__(self, registry: Registry, now_ms: Callable[[], int]) -> None:
        self._registry, self._store, self._now_ms = registry, registry.store, now_ms

    async def fork(self, tenant: str, key: str, command: ForkRun) -> Answer:
        if not self._registry.made_by(tenant, command.name, key):
            await self._make(tenant, key, command)
        return await settled_listing(self._registry.find(tenant, command.name))

    async def _make(self, tenant: str, key: str, command: ForkRun) -> None:
        if is_thread(command.run) and not self._registry.has(tenant, command.run):
            raise no_fork_of_a_thread(command.run)
        source = self._registry.find(tenant, command.run).listing.address
        self._registry.require_free(tenant, command.name)
        if command.at > (last := await RunLog(self._store, source).last_offset()):
            raise Refused("invalid", f"The log of {command.run} ends at offset {last}.", {"field": "at"})
        inspection = Inspection(self._now_ms())
        async for commits in self._shared(source, command.at):
            await asyncio.to_thread(_read, inspection, commits)
        if inspection.state.thread:
            raise no_fork_of_a_thread(command.run)
        closing, summary = await asyncio.to_thread(inspection.close, command.name, command.run)
        await self._registry.establish(
            tenant, key, summary, partial(self._fill, source, command.at, inspection, closing)
        )

    async def _fill(
        self,
        source: RunAddress,
        at: int,
        inspection: Inspection,
        closing: list[list[Record]],
        run: RunAddress,
        run_log: RunLog,
    ) -> None:
        theirs, ours = Artifacts(self._store, source), Artifacts(self._store, run)
        for ref, artifact in inspection.state.artifacts.items():
            await ours.put(ref, io.BytesIO(await theirs.read(ref, artifact.bytes)))
        async for commits in self._shared(source, at):
            await run_log.copy(commits)
        await close_copy(self._store, run, run_log, inspection.quoted, closing)

    async def _shared(self, source: RunAddress, at: int) -> AsyncIterator[list[Commit]]:
        """The commits up to the end of the command at this offset, some at a time."""
        run_log, commits = RunLog(self._store, source), list[Commit]()
        before = run_log.end
        async with aclosing(run_log.replay()) as replay:
            async for commit in replay:
                if run_log.end.offset >= at:
                    yield [*commits, cut_short(commit, before, at)]
                    return
                commits.append(commit)
                before = run_log.end
                if len(commits) == _COMMITS_AT_ONCE:
                    yield commits
                    commits = []


def no_fork_of_a_thread(run: str) -> Refused:
    advice = f"Make a case of its turn with `agents-run case {run}`, and evaluate that. A case's run can be forked."
    return Refused("invalid", f"A thread's turns belong to its service, so it cannot be forked. {advice}")


def _read(inspection: Inspection, commits: list[Commit]) -> None:
    for commit in commits:
        for record in commit.records:
            inspection.read(record)
