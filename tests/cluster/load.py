"""Clients that keep a run busy, and note every command with its answer."""

import asyncio
import itertools
import secrets
import time
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager

from felix_agents import connect
from felix_broker.core.errors import Refused
from tests.support.history import History
from tests.support.run import eventually

WORKERS = ("w0", "w1", "w2", "w3")
COUNTER = "shared/counter"
_ROUNDS = 5
_PAUSE_S = 0.02
_CALL_MICROUSD = 3
_LOSSES = ("agent_lost", "task_lapsed", "task_released", "task_duplicate", "lease_lapsed")


class Load:
    def __init__(self, admin, name, parts):
        self.name = name
        self.history = History()
        self.longest_wait_s = 0.0
        """The longest that any command has waited for its answer."""
        self._admin = admin
        self._parts = parts
        self._rounds = Counter()
        self._increments = 0
        self._workers = []
        self._stopping = False

    async def start(self, urls):
        """Besides the workers, one agent holds a claim and a lease all along."""
        self.run_id = (await self._admin.run_create(self.name, rate=0, budget_microusd=10**9))["run_id"]
        token = await self._admin.operator_token(self.name)
        self.operator = await self._parts.enter_async_context(connect(token, join=False, url=urls))
        self.holder, _ = await self._agent("holder", urls)
        await self.holder.task_post([{"title": "long"}])
        self._claim = await self.holder.task_claim()
        self._lease = await self.holder.lease_take(["held.txt"])
        for name in WORKERS:
            self._workers.append(worker := asyncio.create_task(self._work(*await self._agent(name, urls))))
            self._parts.callback(worker.cancel)
        await self.flows()

    async def flows(self):
        """Returns once every worker has done several more rounds, and fails if one does not."""
        before = self._rounds.copy()

        async def enough():
            for worker in self._workers:
                if worker.done():
                    worker.result()
            return all(self._rounds[name] >= before[name] + _ROUNDS for name in WORKERS)

        await eventually(enough, f"every worker has done {_ROUNDS} more rounds")

    async def records(self, *kinds):
        return [record async for record in self.operator.log() if not kinds or record["kind"] in kinds]

    async def check(self):
        """Ends the load, and compares what the clients were told with the log."""
        self._stopping = True
        await asyncio.gather(*self._workers)
        assert await self.holder.lease_release(self._lease) == ["held.txt"]
        await self.holder.task_complete(self._claim, "kept")
        counter, budget = await self.holder.board_get(COUNTER), await self.operator.budget_get()
        records, rounds = await self.records(), self._rounds.total()

        assert self.history.check(records) == []
        assert [record for record in records if record["kind"] in _LOSSES] == []
        assert sum(record["kind"] == "task_done" for record in records) == rounds + 1
        assert int(counter.value) == self._increments >= _ROUNDS
        assert (budget["spent_microusd"], budget["reserved_microusd"]) == (rounds * _CALL_MICROUSD, 0)
        assert (await self._admin.run_verify(self.name))["problems"] == []

    async def _agent(self, name, urls):
        added = await self.operator.agent_add(name, "worker")
        await self.operator.grant_add(name, "task.post", "**")
        return [
            self._noted(name, await self._parts.enter_async_context(connect(added[kind], url=urls)))
            for kind in ("token", "runtime_token")
        ]

    def _noted(self, name, agent):
        call = agent._channel.call

        async def noted(op, arguments, **options):
            note, started = self.history.start(name, op, arguments), time.monotonic()
            try:
                self.history.end(note, await call(op, arguments, **options))
            except Refused as refusal:
                self.history.end(note, refusal)
                raise
            finally:
                self.longest_wait_s = max(self.longest_wait_s, time.monotonic() - started)
            return note.outcome

        agent._channel.call = noted
        return agent

    async def _work(self, agent, runtime):
        for number in itertools.takewhile(lambda _: not self._stopping, itertools.count()):
            await agent.task_post([{"title": f"{agent.name} {number}"}])
            claim = await agent.task_claim(wait_s=50)
            reservation = await runtime.spend_reserve(2 * _CALL_MICROUSD, number + 1)
            with _unless("held"):
                async with agent.leased(["contended.txt"]):
                    await agent.board_get(COUNTER)
            entry = await agent.board_get(COUNTER)
            with _unless("conflict"):
                await agent.board_put(COUNTER, str(int(entry.value or 0) + 1), entry.version)
                self._increments += 1
            await runtime.spend_settle(reservation, _CALL_MICROUSD)
            await agent.task_complete(claim, f"by {agent.name}")
            self._rounds[agent.name] += 1
            await asyncio.sleep(_PAUSE_S)


@contextmanager
def _unless(code):
    try:
        yield
    except Refused as refusal:
        if refusal.code != code:
            raise


@asynccontextmanager
async def loaded(cluster):
    """A new run under load. If the block ends well, the run is checked and then deleted."""
    async with cluster.admin() as admin:
        async with AsyncExitStack() as parts:
            load = Load(admin, f"run-{secrets.token_hex(4)}", parts)
            await load.start(cluster.urls)
            yield load
            await load.flows()
            await load.check()
        await admin.run_delete(load.name)
