"""A manifest's agents at work, each a `Worker` on the queue that bears its entry's name."""

import asyncio
import inspect
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, cast

from agents_run.manifest.member import InTurn, Listen, Member
from agents_run.manifest.policy import PolicyFeed, require_allowed
from agents_run.runner.enrolment import Credentials
from agents_run.runner.guarding import Guarded, in_a_thread, judge
from agents_run.runner.loading import Loaded
from agents_run.runner.program import Program
from agents_run.sandbox.clones import clone_environment
from agents_run.sandbox.environment import for_a_shell
from agents_run.sandbox.site import Site
from agents_run.tools import remembering
from agents_run.tools.secrets import own_key_variables
from agents_run.worker.attempts import BudgetOut
from agents_run.worker.claim_loop import is_async
from agents_run.worker.reaper import Reaper
from agents_run.worker.worker import Worker
from felix_broker.client.agent import Agent, connect
from felix_broker.client.answers import Claim
from felix_broker.core import limits
from felix_broker.core.errors import Refused, Unavailable
from felix_broker.core.wording import listed

if TYPE_CHECKING:
    from agents_run.backlog.backlog import Backlog
    from agents_run.spend.proxy.claim_keys import ClaimKeys

T = TypeVar("T")
Handler = Callable[[Claim], object]

_CONNECTING_AT_ONCE = 16


class WorkerPool:
    def __init__(
        self,
        loaded: Loaded,
        policy: PolicyFeed,
        reaper: Reaper,
        claim_keys: "ClaimKeys | None",
        tell_fault: Callable[[str], None],
        listen: Listen | None,
        backlog: "Backlog | None" = None,
        turn: InTurn | None = None,
        skills_off: Sequence[str] = (),
    ) -> None:
        self.clients: dict[str, Agent] = {}
        self.out_of_budget: dict[str, BudgetOut] = {}
        """By the name of each agent that may spend no more."""
        self.unfunded: dict[str, BudgetOut] = {}
        """By each task that has met the limit of its own budget."""
        self.stalled = asyncio.Event()
        """Set once some queue has no agent left that may spend."""
        self.passed: dict[str, str] = {}
        """The bodies of tasks that guardrails have let in, each with what they left of it."""
        self._policy, self._applied = policy, asyncio.Event()
        self._runtime = asyncio.get_running_loop().create_future()
        """Any one agent's, with which to put the policy on the log."""
        self._loaded, self._backlog, self._turn, self._skills_off = loaded, backlog, turn, skills_off
        self._reaper, self._claim_keys, self._tell_fault, self._listen = reaper, claim_keys, tell_fault, listen
        self._keys = own_key_variables(loaded.manifest)
        self._workers: dict[str, Worker] = {}
        self._connecting = asyncio.Semaphore(_CONNECTING_AT_ONCE)
        self._together = asyncio.Barrier(sum(spec.count for spec in loaded.manifest.agents.values()))

    async def follow_policy(self) -> None:
        """Runs beside the workers. It raises `Refused` as soon as the policy does not allow them, or is not known."""
        policy, runtime = self._policy, await self._runtime
        policy.require_known()
        await policy.until_fresh()
        while True:
            serial = policy.serial
            try:
                require_allowed(self._loaded.manifest, policy.bundle)
            except Refused as refusal:
                with suppress(Refused, Unavailable):
                    await runtime.call("policy_note", serial=serial, refuses=listed(refusal.details["agents"]))
                raise
            # Refused means that the agents are being shut out, and they find that out for themselves.
            with suppress(Refused):
                while serial and not await _noted(runtime, serial):
                    pass
            self._applied.set()
            await policy.until_not(serial)

    async def work(self, credentials: Credentials) -> None:
        manifest, file = self._loaded.manifest, self._loaded.file
        async with AsyncExitStack() as parts:
            async with self._connecting:
                agent = await self._connect(parts, credentials.token)
                self.clients[credentials.name] = agent
                runtime = await self._connect(parts, credentials.runtime_token)
            spec, namespace = manifest.agents[credentials.queue], self._loaded.namespace
            help_with = partial(self._help_with, credentials.name)
            member = Member(spec, manifest, namespace, agent, runtime, file, self._reaper, help_with)
            member = replace(member, turn=self._turn, queue=credentials.queue, skills_off=self._skills_off)
            member = replace(member, policy=self._policy, judge=judge)
            if not self._runtime.done():
                self._runtime.set_result(runtime)
            await self._applied.wait()
            handle = await parts.enter_async_context(self._handler(member, credentials))
            # A model recalls for itself, since a conversation that is resumed has what it was first given.
            handle = _recalling(handle, member) if spec.model is None and remembering.recalls(member) else handle
            handle = _briefing(handle, self._turn) if self._turn else handle
            worker = self._workers[credentials.name] = Worker(None, handle, queue=credentials.queue)
            # Nothing is spent until every agent has been able to start.
            await self._together.wait()
            await worker.run_as(agent)

    async def _connect(self, parts: AsyncExitStack, token: str) -> Agent:
        if self._turn:
            return await parts.enter_async_context(self._turn.connect(token))
        return await connect_member(parts, token, self._keys, self._tell_fault)

    async def _help_with(self, name: str, waiting: Claim, pick: Callable[[], Awaitable[Claim | None]]) -> None:
        await self._workers[name]._help_with(waiting, pick)

    @asynccontextmanager
    async def _handler(self, member: Member, credentials: Credentials) -> AsyncIterator[Handler]:
        guarded = Guarded(member, self._listen, self.passed)
        if member.spec.function:
            yield self._function_handler(member.namespace.function(member.spec.function), guarded, credentials)
        elif self._backlog:
            slot = self._backlog.clones.slot(credentials.name, member.spec)
            async with self._runner_of(replace(member, clone=slot.clone)) as run:
                attempt = self._backlog.attempts.around(partial(guarded.run, run), member, slot)
                yield self._minding_the_budget(attempt, credentials)
        else:
            async with self._runner_of(member) as run:
                yield self._minding_the_budget(partial(guarded.run, run), credentials)

    def _function_handler(self, function: Handler, guarded: Guarded, credentials: Credentials) -> Handler:
        """A plain function stays one, and leaves its thread only where a guardrail or a policy has work to do."""
        if is_async(function):
            return self._minding_the_budget(partial(guarded.run, function), credentials)
        whole = self._minding_the_budget(partial(guarded.run, in_a_thread(function)), credentials)

        def handle(claim: Claim) -> object:
            if not guarded.is_idle:
                return whole(claim)
            value = function(claim)
            if guarded.is_idle and not inspect.isawaitable(value):
                return value
            return self._minding_the_budget(partial(guarded.finish, value=value), credentials)(claim)

        return handle

    def _runner_of(self, member: Member) -> AbstractAsyncContextManager[Callable[[Claim], Awaitable[str]]]:
        if member.spec.command:
            return nullcontext(self._command_handler(member))
        if member.spec.host:
            from agents_run.runner.host_handler import host_handler

            return host_handler(member, self._site(member), self._claim_keys_of(member))
        from agents_run.model.handler import model_handler

        return model_handler(member, self._listen)

    def _command_handler(self, member: Member) -> Callable[[Claim], Awaitable[str]]:
        spec, site, claim_keys, clone = member.spec, self._site(member), self._claim_keys_of(member), member.clone
        command = self._backlog.job.command_of(spec) if self._backlog else spec.command or ()
        folder = clone.folder if clone else member.folder
        program = Program(command, self._reaper, claim_keys, self._keys, folder, spec.limits.seconds)
        program.is_own_agent = member.manifest.version == 2 or site.is_confined
        program.inherits = spec.env if program.is_own_agent or "env" in spec.model_fields_set else None
        program.site = site if site.is_confined else None

        async def handle(claim: Claim) -> str:
            texts = filter(None, [_recalled(claim), claim.body, *(task.result for task in claim.dependencies)])
            stdin = "".join(text.removesuffix("\n") + "\n" for text in texts)
            env = {"FELIX_TASK_META": json.dumps(claim.meta or {}), "FELIX_WORKSPACE": str(site.workspace)}
            if clone:
                env |= for_a_shell((), clone.seen_at) | clone_environment(clone)
            return await program.run(claim, stdin, member.agent, member.runtime, env)

        return handle

    def _site(self, member: Member) -> Site:
        return Site(member.manifest, member.spec, member.folder, member.file, self._reaper.folder, member.clone)

    def _claim_keys_of(self, member: Member) -> "ClaimKeys | None":
        return self._claim_keys if member.manifest.is_proxied(member.spec) else None

    def _minding_the_budget(self, run: Callable[[Claim], Awaitable[str]], credentials: Credentials) -> Handler:
        async def handle(claim: Claim) -> str:
            try:
                return await run(claim)
            except BudgetOut as out:
                if out.is_the_tasks_own:
                    self.unfunded[claim.task] = out
                else:
                    self._retire(credentials, out)
                raise

        return handle

    def _retire(self, credentials: Credentials, out: BudgetOut) -> None:
        self.out_of_budget[credentials.name] = out
        self._workers[credentials.name].stop()
        if self.out_of_budget.keys() >= set(self._loaded.manifest.members(credentials.queue)):
            self.stalled.set()
            for worker in self._workers.values():
                worker.stop()


async def _noted(runtime: Agent, serial: int) -> bool:
    with suppress(Unavailable):
        await runtime.call("policy_note", serial=serial)
        return True
    return False


def _recalled(claim: Claim) -> str:
    if not claim.recalled:
        return ""
    # A swarm of commands starts sooner without all that a model's prompts need.
    from agents_run.model.prompts import recalled

    return recalled(claim)


def _recalling(handle: Handler, member: Member) -> Handler:
    """A plain function stays one here too, and its thread waits for the loop."""
    loop = asyncio.get_running_loop()

    async def in_the_loop(claim: Claim) -> object:
        await remembering.recall(member, claim)
        return await cast("Awaitable[object]", handle(claim))

    def in_a_thread(claim: Claim) -> object:
        asyncio.run_coroutine_threadsafe(remembering.recall(member, claim), loop).result()
        return handle(claim)

    return in_the_loop if is_async(handle) else in_a_thread


def _briefing(handle: Handler, turn: InTurn) -> Handler:
    """A plain function stays one, so that it still runs in a thread."""

    async def briefed(claim: Claim) -> object:
        return await cast("Awaitable[object]", handle(turn.brief(claim)))

    return briefed if is_async(handle) else lambda claim: handle(turn.brief(claim))


async def claim_keys_for(loaded: Loaded, parts: AsyncExitStack) -> "ClaimKeys | None":
    """Starts the runner's proxy, if any agent pays through it."""
    manifest = loaded.manifest
    if not any(map(manifest.is_proxied, manifest.agents.values())):
        return None
    from agents_run.spend.prices import Prices
    from agents_run.spend.proxy.claim_keys import runners_proxy

    prices = Prices(manifest.prices, "under `prices`" + ", or with --price" * bool(loaded.backlog))
    return await parts.enter_async_context(runners_proxy(prices))


async def until_one_ends(watched: Sequence[asyncio.Task[T]], workers: Sequence[asyncio.Task[None]]) -> asyncio.Task[T]:
    """The first of `watched` that has. Raises what any task raises, and a worker may end."""
    pending: set[asyncio.Task[Any]] = {*watched, *workers}
    while pending.issuperset(watched):
        done, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
        # Every failure is fetched, or asyncio would print the others' tracebacks.
        for failure in [failure for task in done if (failure := task.exception())]:
            raise failure
    return next(task for task in watched if task.done())


async def connect_member(
    parts: AsyncExitStack, token: str, keys: Iterable[str], tell_fault: Callable[[str], None]
) -> Agent:
    """`keys` names the variables whose values it masks."""
    client = await parts.enter_async_context(connect(token, patience_s=limits.RETRY_WINDOW_S))
    client.masker.add(keys)
    client.outlast_faults(tell_fault)
    return client
