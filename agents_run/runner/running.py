"""One go at a swarm: from its manifest to its output, or to the reason why it stopped."""

import asyncio
import inspect
import os
import secrets
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import anyio

from agents_run.hosts.checks import missing_host_keys
from agents_run.manifest.member import InTurn, Listen
from agents_run.manifest.policy import PolicyFeed, require_allowed
from agents_run.manifest.schema import Manifest, judge_of
from agents_run.patterns.swarm import Swarm, put_entry
from agents_run.runner import backlogs
from agents_run.runner.advice import budget_refusal, tool_command, until_only_unfunded
from agents_run.runner.changes import changes
from agents_run.runner.enrolment import Credentials, as_stored, attach_space, enrol, recall, switched_off
from agents_run.runner.governing import following
from agents_run.runner.loading import Loaded, load
from agents_run.runner.notices import log
from agents_run.runner.outages import Outages, watching
from agents_run.runner.pool import WorkerPool, claim_keys_for, until_one_ends
from agents_run.runner.receivers import let_them_hear, receivers, subscribe
from agents_run.runner.stack import admin_token
from agents_run.runner.tracing.traces import Work, traced
from agents_run.sandbox.probe import require_sandbox
from agents_run.surrogates import mended
from agents_run.tools.secrets import own_key_variables
from agents_run.worker import open_files
from agents_run.worker.cancelling import cancel_all
from agents_run.worker.reaper import Reaper
from felix_broker.client.admin import connect_admin
from felix_broker.client.agent import Agent, connect
from felix_broker.core import limits
from felix_broker.core.errors import Refused
from felix_broker.core.names import SWARM_OUTPUT
from felix_broker.core.wording import listed

if TYPE_CHECKING:
    from agents_run.backlog.job import Job

# A resume within this time of a kill costs the tasks in hand no attempt.
_TTL_S = 120
_DRAIN_S = 120


@dataclass(frozen=True, slots=True)
class SwarmResult:
    run: str
    output: str
    spent_microusd: int
    """By the whole run, earlier goes included, as are the tokens."""
    spent_tokens: int


@asynccontextmanager
async def open_runner(
    file: str | os.PathLike[str], text: str | None, run: str | None, token: str | None, isolate: bool
) -> AsyncIterator["Runner"]:
    """Checks the manifest and finds or makes its run. Nothing is spent yet."""
    if not isinstance(file, str | os.PathLike):
        raise Refused("invalid", f"manifest: it must be the path of a YAML file, not {type(file).__name__}.")
    if not isinstance(text, str | None):
        raise Refused("invalid", f"input: it must be text, not {type(text).__name__}.")
    with load(file, isolate=isolate) as loaded:
        async with runner_of(loaded, text, run, token) as runner:
            yield runner


@asynccontextmanager
async def runner_of(loaded: Loaded, text: str | None, run: str | None, token: str | None) -> AsyncIterator["Runner"]:
    parts = AsyncExitStack()
    try:
        manifest, specs = loaded.manifest, loaded.manifest.agents.values()
        open_files.require(agents=sum(spec.count for spec in specs), commands=any(spec.command for spec in specs))
        job = await backlogs.job_of(loaded)
        if job and not (job.batch or text or manifest.goal or run):
            raise Refused("invalid", "A backlog needs a list of changes as `options.tasks`, or a `goal` to plan from.")
        if loaded.needs_sandbox:
            await require_sandbox(loaded.changeable)
        is_new = run is None
        if run is None:
            require_keys(manifest)
            run = new_run_name(loaded.file.stem)
        admin = await admin_token(token)
        if is_new:
            receivers(manifest, loaded.file.parent, admin)
        policy = await parts.enter_async_context(following(admin))
        require_allowed(manifest, policy.bundle)
        token = await open_run(admin, run, manifest.goal)
        operator = await parts.enter_async_context(connect(token, join=False, patience_s=limits.RETRY_WINDOW_S))
        outages = await parts.enter_async_context(watching(operator))
        operator.masker.add(own_key_variables(manifest))
        if job:
            await backlogs.take_over(job, operator, parts)
        earlier, text = await recall(operator, loaded, text and mended(text))
        first_offset = (await operator.run_show())["offset"] + 1 if earlier else 1
        yield Runner(loaded, admin, operator, outages, earlier, text, first_offset, job, policy)
    finally:
        with anyio.CancelScope(shield=True):
            await parts.aclose()


@dataclass(frozen=True)
class Runner:
    loaded: Loaded
    admin_token: str = field(repr=False)
    operator: Agent
    outages: Outages
    earlier: Manifest | None
    """What the run had at its last go."""
    text: str
    first_offset: int
    """Of the records that belong to this go."""
    job: "Job | None"
    """If it is a backlog."""
    policy: PolicyFeed
    case: InTurn | None = None
    """If it is an eval's."""

    @property
    def run(self) -> str:
        return self.operator.identity.run or ""

    async def finish(self, listen: Listen | None = None) -> SwarmResult:
        """Cancelling it hands the tasks back."""
        try:
            if self.job:
                # Its run stays open, since its list may grow.
                output = await self._go(listen)
            else:
                output = await self.output(listen)
                await self.operator.run_end()
            shown = await self.operator.run_show()
        except Exception as error:
            if isinstance(error, Refused):
                if error.code == "session_lost" or (error.code == "denied" and not error.details):
                    error.message += " A resume of this run by another process does that too, and takes the run over."
                error.details = error.details | {"run": self.run}
            if can_resume(error):
                error.add_note(f"To resume, pass run={self.run!r}.")
            await self._let_receivers_hear()
            raise
        await self._let_receivers_hear()
        return SwarmResult(self.run, output, shown["spent_microusd"], shown["spent_tokens"])

    async def output(self, listen: Listen | None = None) -> str:
        """The run stays open."""
        if (output := (await self.operator.board_get(SWARM_OUTPUT)).value) is None:
            output = await self._go(listen)
            await put_entry(self.operator, SWARM_OUTPUT, output)
        return output

    async def _go(self, listen: Listen | None) -> str:
        manifest, name = self.loaded.manifest, self.loaded.manifest.name or self.loaded.file.stem
        work = Work(name, manifest, self.operator, self.first_offset, self.text, is_resumed=self.earlier is not None)
        async with traced(work):
            work.output = await self._work(await self._begin(), listen)
        return work.output

    async def _let_receivers_hear(self) -> None:
        if self.loaded.manifest.notify:
            await let_them_hear(self.admin_token, self.run)

    async def _begin(self) -> list[Credentials]:
        operator, manifest, earlier = self.operator, self.loaded.manifest, self.earlier
        if (await operator.run_show())["ended"]:
            raise Refused("run_ended", f"The run {self.run} was ended with no output. Give the run a new name.")
        require_keys(manifest)
        if manifest.notify or (earlier and earlier.notify):
            await subscribe(self.admin_token, self.run, receivers(manifest, self.loaded.file.parent, self.admin_token))
        log.info(
            "%s %s. Watch it with: %s", "Resuming" if earlier else "Started", self.run, tool_command(operator, "view")
        )
        if edits := earlier and changes(earlier, as_stored(operator, manifest)):
            log.warning("The manifest has changed since it last ran:")
            for edit in edits:
                log.warning("  %s", edit)
        for warning in self.loaded.warnings:
            log.warning("Warning: %s", warning)
        await attach_space(self.admin_token, self.run, manifest, earlier)
        return await enrol(operator, self.loaded, earlier, self.text)

    async def _work(self, enrolled: list[Credentials], listen: Listen | None) -> str:
        manifest, operator = self.loaded.manifest, self.operator
        async with AsyncExitStack() as parts:
            claim_keys = await claim_keys_for(self.loaded, parts)
            reaper, fault = parts.enter_context(Reaper()), self.outages.fault
            backlog = await backlogs.begin(self.job, operator, self.text, reaper, fault, parts) if self.job else None
            if skills_off := await switched_off(self.admin_token, manifest):
                log.info("The tenant has switched off the skills named %s.", listed(skills_off))
            pool = WorkerPool(
                self.loaded, self.policy, reaper, claim_keys, fault, listen, backlog, self.case, skills_off
            )
            workers = [asyncio.create_task(pool.work(each)) for each in enrolled]
            swarm = Swarm(manifest, self.text, operator, pool.clients)
            swarm._has_a_caller = self.case is not None
            playing = asyncio.create_task(play(self.loaded, swarm, backlog or self.loaded.options))
            stalled = asyncio.create_task(pool.stalled.wait())
            starved = asyncio.create_task(until_only_unfunded(operator, pool.unfunded))
            watched: list[asyncio.Task[Any]] = [playing, stalled, starved]
            governing = asyncio.create_task(pool.follow_policy())
            pending = {*watched, *workers, governing}
            try:
                await until_one_ends(watched, [*workers, governing])
                if playing.done():
                    return playing.result()
                if stalled.done():
                    # Calls that are under way are paid for, so they get time to reach the log.
                    await asyncio.wait(workers, timeout=_DRAIN_S)
                if backlog:
                    pending.add(resting := asyncio.create_task(backlog.at_rest()))
                    await asyncio.wait([resting, playing], return_when=asyncio.FIRST_COMPLETED)
                raise await budget_refusal(operator, [*pool.out_of_budget.values(), *pool.unfunded.values()])
            finally:
                await cancel_all(pending)


async def play(loaded: Loaded, swarm: Swarm, options: object) -> str:
    playing: object = loaded.pattern.play(swarm, options)
    if not inspect.isawaitable(playing):
        raise Refused("invalid", f"The pattern {swarm.manifest.pattern} must be written as `async def`.")
    output = await playing
    if not isinstance(output, str):
        raise Refused("invalid", f"The pattern {swarm.manifest.pattern} must return text, not {type(output).__name__}.")
    return swarm.client.masker.mask(mended(output))


def new_run_name(stem: str) -> str:
    stem = "".join(each if each.isascii() and each.isalnum() else "-" for each in stem)
    return f"{stem.strip('-')[:32] or 'swarm'}-{secrets.token_hex(3)}"


def can_resume(error: BaseException) -> bool:
    return not (isinstance(error, Refused) and error.code in ("run_ended", "bad_result"))


def require_keys(manifest: Manifest) -> None:
    missing = {name for spec in manifest.agents.values() if spec.host for name in missing_host_keys(spec, manifest)}
    judges = [judge_of(each) for each in manifest.guardrails if each.judge]
    if models := [spec for spec in manifest.agents.values() if spec.model] + judges:
        from agents_run.model.handler import missing_keys

        missing.update(name for spec in models for name in missing_keys(spec))
    if missing:
        names = " and ".join(sorted(missing))
        raise Refused("invalid", f"Set {names} in the environment. Keys never go in a manifest.")


async def open_run(token: str, run: str, goal: str) -> str:
    """Its operator's token. The run is made if there is none."""
    async with connect_admin(token) as admin:
        try:
            return await admin.operator_token(run)
        except Refused as refusal:
            if refusal.code != "not_found":
                raise
        try:
            await admin.run_create(run, goal=goal, ttl_s=_TTL_S)
        except Refused as refusal:
            if refusal.code != "conflict":
                raise
            message = f"Another process has just started the run {run}. Ask again once it has finished."
            raise Refused("conflict", message, {"run": run}) from None
        return await admin.operator_token(run)
