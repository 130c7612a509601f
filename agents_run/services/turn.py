"""One turn in a runner: the manifest's pattern, played in the thread's run, until it has an answer or a question."""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from agents_run.manifest.member import as_answer, briefed
from agents_run.manifest.policy import REFUSED, PolicyFeed, guardrails_under
from agents_run.patterns.swarm import Swarm
from agents_run.runner.advice import until_only_unfunded
from agents_run.runner.enrolment import Credentials
from agents_run.runner.loading import Loaded
from agents_run.runner.notices import log
from agents_run.runner.pool import WorkerPool, until_one_ends
from agents_run.runner.running import play
from agents_run.runner.tracing.traces import Work, traced
from agents_run.services import history
from agents_run.services.streaming import Streamer
from agents_run.services.workspaces import Workspaces
from agents_run.surrogates import mended
from agents_run.tools import remembering
from agents_run.tools.guards import BLOCKED
from agents_run.tools.secrets import own_key_variables
from agents_run.worker.attempts import AttemptError
from agents_run.worker.cancelling import cancel_all
from agents_run.worker.reaper import Reaper
from felix_broker.client import turns
from felix_broker.client.agent import Agent
from felix_broker.client.answers import Approval, Claim
from felix_broker.client.channel import Answer
from felix_broker.client.shared_link import SharedLink
from felix_broker.core import limits
from felix_broker.core.errors import Refused, Unavailable
from felix_broker.core.money import spoken
from felix_broker.core.names import RUNNER
from felix_broker.core.requests import Request
from felix_mcp.answers import leading_text

if TYPE_CHECKING:
    from agents_run.spend.proxy.claim_keys import ClaimKeys

_LOOK_S = 0.1
_WAIT_S = 60
_SETTLING_S = 120


@dataclass
class Stage:
    """What all the turns of one version share."""

    loaded: Loaded
    link: SharedLink
    reaper: Reaper
    claim_keys: "ClaimKeys | None"
    models: Mapping[str, Any]
    workspaces: Workspaces
    service: str
    policy: PolicyFeed = field(default_factory=PolicyFeed)
    draining: asyncio.Event = field(default_factory=asyncio.Event)


class _Ending(NamedTuple):
    result: str
    approval: int | None = None
    code: str | None = None


class Turn:
    """It is also the `InTurn` of its agents."""

    def __init__(self, stage: Stage, ticket: Answer, on_begun: Callable[[], None]) -> None:
        self.run: str = ticket["run"]
        self.since: int = ticket["accepted"]
        self.models = stage.models
        self.request = Request()
        self._stage, self._ticket, self._on_begun = stage, ticket, [on_begun]
        self._tokens = {each["name"]: each for each in ticket["agents"]}
        self._prefix = f"turn-{ticket['root']}/"
        self._claim = Claim({"task": ticket["task"], "fence": ticket["fence"]})
        self._questions: dict[str, tuple[Claim, Approval]] = {}
        self._passed: Mapping[str, str] = {}
        self._asked, self._given_up = asyncio.Event(), asyncio.Event()
        self.client = self._client(self._tokens[RUNNER]["token"], ticket["session"])
        self._streamer = Streamer(self.client, self._claim)

    def give_up(self) -> None:
        """Hands the turn back, unless it has ended."""
        self._given_up.set()

    def note_begun(self) -> None:
        while self._on_begun:
            self._on_begun.pop()()

    async def play(self) -> None:
        runner, ticket = self.client, self._ticket
        async with AsyncExitStack() as parts:
            parts.push_async_callback(runner.close)
            # Refused means that the turn is no longer this runner's. After an outage it lapses, and is offered again.
            with suppress(Refused, Unavailable):
                await runner.session.join()
                runner.session.hold([self._claim])
                text, self.request = await history.recall(runner, ticket)
                loaded = await parts.enter_async_context(
                    self._stage.workspaces.of(self.run, ticket["born_ms"], ticket["turn"])
                )
                await parts.enter_async_context(traced(work := self._as_work(text)))
                if ending := await self._work(loaded, text, parts):
                    await work.end_turn(ending.result, ending.code, ending.approval is not None)
                    result, more = ending.result, {"approval": ending.approval, "code": ending.code}
                    remarks = "" if ending.code else self._streamer.remarks
                    # Before the answer, so that the caller's very next thread can recall it.
                    if (memory := loaded.manifest.memory) and memory.conversations and not ending.code:
                        await runner._load([ticket], "body")
                        await remembering.keep_exchange(runner, memory, self._as_let_in(ticket["body"]), result)
                    await turns.finish(runner, self._claim.task, self._claim.fence, result, remarks, **more)

    @asynccontextmanager
    async def connect(self, token: str) -> AsyncIterator[Agent]:
        client = self._client(token)
        try:
            await client.open(join=True)
            yield client
        finally:
            await client.close()

    def brief(self, claim: Claim) -> Claim:
        self.note_begun()
        return briefed(claim, self.request) if claim.task.startswith(self._prefix) else claim

    def equip(self, queue: str, tools: list[Any], in_run: Collection[str]) -> list[Any]:
        return tools

    def listen(self, claim: Claim, remarks: Sequence[str]) -> Callable[[str], None] | None:
        return self._streamer.begin_reply(remarks) if self._streams(claim) else None

    def asked(self, claim: Claim, approval: Approval) -> None:
        self._questions[claim.task] = claim, approval
        self._asked.set()

    def _as_let_in(self, text: str) -> str:
        """Under guardrails on input, nothing is remembered that they are not known to have passed."""
        guardrails = guardrails_under(self._stage.loaded.manifest, self._stage.policy.bundle)
        return self._passed.get(text, "") if any("input" in each.on for each in guardrails) else text

    def _as_work(self, text: str) -> Work:
        stage, ticket = self._stage, self._ticket
        about = {"turn": ticket["turn"], "turn_task": ticket["task"], "traceparent": self.request.traceparent}
        return Work(
            stage.service, stage.loaded.manifest, self.client, ticket["fence"], text, born_ms=ticket["born_ms"], **about
        )

    def _streams(self, claim: Claim) -> bool:
        """JSON is checked, and perhaps corrected, before any of it is sent."""
        is_answer = claim.task.startswith(self._prefix) and (claim.meta or {}).get("gives") == "answer"
        return is_answer and self.request.output_schema is None

    def _client(self, token: str, session: str | None = None) -> Agent:
        client = self._stage.link.attach(Agent(token, patience_s=limits.RETRY_WINDOW_S), session)
        client.masker.add(own_key_variables(self._stage.loaded.manifest))
        client.outlast_faults(lambda fault: log.warning("%s", fault))
        return client

    async def _work(self, loaded: Loaded, text: str, parts: AsyncExitStack) -> _Ending | None:
        """None if the turn is not this runner's to end. The agents stop only when `parts` closes, after the answer."""
        stage, manifest = self._stage, loaded.manifest
        skills_off = self._ticket.get("skills_off", ())
        pool = WorkerPool(
            loaded, stage.policy, stage.reaper, stage.claim_keys, log.warning, None, turn=self, skills_off=skills_off
        )
        self._passed = pool.passed
        enrolled = [
            Credentials(queue, name, self._tokens[name]["token"], self._tokens[name]["runtime_token"])
            for queue in manifest.agents
            for name in manifest.members(queue)
        ]
        workers = [asyncio.create_task(pool.work(each)) for each in enrolled]
        swarm = Swarm(manifest, text, self.client, pool.clients)
        swarm._prefix, swarm._has_a_caller = self._prefix, True
        endings = [
            self._answer(loaded, swarm),
            self._question(loaded),
            self._out_of_budget(pool, workers),
            pool.follow_policy(),
            self._lost(),
            self._handed_back(),
        ]
        watched = list(map(asyncio.create_task, endings))
        parts.push_async_callback(cancel_all, [*watched, *workers, asyncio.create_task(self._streamer.run())])
        try:
            return (await until_one_ends(watched, workers)).result()
        except Unavailable:
            raise
        except Exception as error:
            if not isinstance(error, Refused):
                log.warning("The pattern failed", exc_info=True)
            return self._failure(error)

    def _failure(self, error: Exception) -> _Ending:
        code, why = "swarm_failed", error.message if isinstance(error, Refused) else f"{type(error).__name__}: {error}"
        if isinstance(error, Refused) and error.code in ("bad_output", "budget_exhausted", REFUSED):
            code = error.code
        elif isinstance(error, Refused) and error.code == "task_dead" and BLOCKED in why:
            code, why = "blocked", why[why.index(BLOCKED) :]
        elif self.request.output_schema is not None and ("schema" in why or "not JSON" in why):
            code = "bad_output"
        return _Ending(leading_text(self.client.masker.mask(mended(why)), limits.INLINE_TEXT_BYTES), code=code)

    async def _answer(self, loaded: Loaded, swarm: Swarm) -> _Ending:
        output = await play(loaded, swarm, loaded.options)
        if self.request.output_schema is not None:
            from agents_run.model.output import OutputCheck

            try:
                output = OutputCheck(self.request.output_schema).fitted(output)
            except (ValueError, AttemptError) as error:
                raise Refused("bad_output", f"The answer is not in the format that was asked for. {error}") from None
        return _Ending(output)

    async def _question(self, loaded: Loaded) -> _Ending:
        """Other agents first finish what they are doing, so that no call is cut off and paid for again."""
        await self._asked.wait()
        delegators = {name for name, spec in loaded.manifest.agents.items() if loaded.delegates(spec)}
        while True:
            at_work = [task async for task in self.client.all_tasks("claimed", brief=True)]
            waiting = {self._claim.task, *self._questions}
            if all(task.id in waiting or task.queue in delegators for task in at_work):
                break
            await asyncio.sleep(_LOOK_S)
        claim, approval = next(iter(self._questions.values()))
        if self._streams(claim):
            self._streamer.end_reply()
        return _Ending(as_answer(approval), approval.id)

    async def _out_of_budget(self, pool: WorkerPool, workers: list[asyncio.Task[None]]) -> _Ending:
        waits = [
            asyncio.create_task(each) for each in (pool.stalled.wait(), until_only_unfunded(self.client, pool.unfunded))
        ]
        try:
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        finally:
            await cancel_all(waits)
        if pool.stalled.is_set():
            # Calls that are under way are paid for, so they get time to reach the log.
            await asyncio.wait(workers, timeout=_SETTLING_S)
        out = next(iter((*pool.out_of_budget.values(), *pool.unfunded.values())))
        if out.scope != "run":
            raise Refused("budget_exhausted", out.cause)
        bound = self._ticket.get("bound") or "A turn may spend the manifest's `budget`, within any daily budget."
        cost = " or ".join(spoken(amount, unit) for unit, amount in out.needs.items() if amount)
        raise Refused("budget_exhausted", f"The turn has too little left for a call that may cost {cost}. {bound}")

    async def _lost(self) -> None:
        with suppress(Refused):
            while not (await self.client.call("task_wait", tasks=[self._claim.task], wait_s=_WAIT_S))["settled"]:
                pass

    async def _handed_back(self) -> None:
        """A runner that drains does not wait for a person."""
        signals = [asyncio.create_task(each.wait()) for each in (self._given_up, self._stage.draining)]
        try:
            await asyncio.wait(signals, timeout=_LOOK_S, return_when=asyncio.FIRST_COMPLETED)
            self.note_begun()
            await asyncio.wait(signals, return_when=asyncio.FIRST_COMPLETED)
            while not self._given_up.is_set() and not (await self.client.run_show())["waiting"]["approvals"]:
                await asyncio.wait(signals[:1], timeout=1)
        finally:
            await cancel_all(signals)
