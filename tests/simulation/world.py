"""One seed: real brokers and clients, some seconds of faults, then calm, and the verdict."""

import asyncio
import base64
import contextlib
import dataclasses
import json
import logging
import random
import secrets
from collections import Counter
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple

import pytest

from felix_broker.client import channel, connection, session
from felix_broker.core.errors import Refused, Unavailable
from felix_broker.core.runs import CreateRun
from felix_broker.service import broker as service
from felix_broker.service import transfers, writer
from felix_broker.service.clock import Clock
from felix_broker.service.verifying import verify
from felix_broker.store import task_queue
from felix_broker.store.commits import read_commit
from tests.simulation.loop import Process, VirtualLoop, VirtualTime
from tests.simulation.network import Network, SimulatedLink
from tests.simulation.workload import BUDGET_MICROUSD, TASKS, WORKERS, Workload
from tests.support.history import History

_FAULTS_S = 4
_RECOVERY_S = 60
_VIEWS_RECHECKED_S = 18
_JUMPS_S = (-3_600, -20, -2, 2, 20, 3_600)


class Outcome(NamedTuple):
    seed: int
    problems: list[str]
    records: list[dict]
    mishaps: Counter

    def __str__(self):
        repeat = f"Repeat it with: python -m tests.simulation {self.seed} --log"
        return "\n  ".join([f"Seed {self.seed} failed.", *self.problems[:10], repeat])


def simulate(seed):
    loop = VirtualLoop()
    with pytest.MonkeyPatch.context() as patch:
        try:
            return loop.run_until_complete(World(seed).run(patch))
        finally:
            loop.set_exception_handler(lambda loop, context: None)
            loop.finish()


class _Keys:
    threads_token = examine = None

    def broker_token(self):
        return ""

    def token(self, identity, expires_s):
        claims = json.dumps({"felix": dataclasses.asdict(identity)})
        return f".{base64.urlsafe_b64encode(claims.encode()).decode()}."


class _NoViewReaders:
    def __init__(self, *arguments):
        self.credential = None
        self.open = self.close = lambda *arguments: asyncio.sleep(0)


class _NoRevocations:
    """Their traffic would change the story that each seed tells."""

    def __init__(self, *arguments, **options):
        self.has = lambda tenant, token: False

    async def open(self):
        pass

    run = open


class World:
    def __init__(self, seed):
        self._seed = seed
        self._dice = random.Random(seed)
        self._shared = self._dice.random() < 0.8
        self._history = History()
        self._workload = Workload(self._dice, self._history)
        self._problems = []
        self._brokers = {}
        self._workers = {}
        self._planner = Process("planner")
        self._operator = self._appender = None
        self._healed_at_s = 0.0

    async def run(self, patch):
        self._loop = asyncio.get_running_loop()
        self._network = Network(self._dice, replicas=3 if self._shared else 1)
        self._network.on_append = self._appending
        self._connect_the_product(patch)
        try:
            async with asyncio.timeout(_FAULTS_S + _RECOVERY_S):
                await self._play()
        except TimeoutError:
            self._problems.append(f"the run had not come to rest {_RECOVERY_S} s after the faults stopped")
        stream = next(stream for name, stream in self._network.server.streams.items() if name.startswith("felix_log"))
        records = [record for message in stream.messages.values() for record in read_commit(message.data).records]
        kinds = Counter(record["kind"] for record in records)
        if kinds["task_done"] < (posted := max(kinds["task_posted"], TASKS)):
            self._problems.append(f"only {kinds['task_done']} of {posted} tasks have a result")
        self._network.mishaps["takeover"] += max(kinds["owner_changed"] - 1, 0)
        problems = list(dict.fromkeys(self._history.check(records) + self._problems))
        return Outcome(self._seed, problems, records, self._network.mishaps)

    def _connect_the_product(self, patch):
        for module in (service, connection):
            patch.setattr(module, "Link", partial(SimulatedLink, self._network))
        for module in (channel, task_queue, transfers, writer):
            patch.setattr(module, "time", VirtualTime)
        patch.setattr(service, "Clock", partial(Clock, VirtualTime.time))
        patch.setattr(service, "Revocations", _NoRevocations)
        patch.setattr(service, "ViewReaders", _NoViewReaders)
        patch.setattr(session, "random", self._dice)
        patch.setattr(secrets, "token_hex", lambda size: self._dice.randbytes(size).hex())
        # The broker survives its own exceptions, and logs them. Each is a fault all the same.
        errors = SimpleNamespace(level=logging.ERROR, handle=self._logged)
        patch.setattr(logging.getLogger("felix_broker"), "handlers", [errors])
        patch.setattr(logging.getLogger("felix_broker"), "propagate", False)
        self._loop.set_exception_handler(lambda _, context: self._problems.append(f"uncaught: {context}"))

    def _logged(self, entry):
        self._problems.append(logging.Formatter().format(entry))

    async def _play(self):
        dice, network, planner = self._dice, self._network, self._planner
        broker = await self._start_broker()
        command = CreateRun(run="simulated", ttl_s=dice.choice([2, 5]), budget_microusd=BUDGET_MICROUSD)
        listing = await next(iter(self._brokers)).spawn(broker._registry.create("default", "create", command))
        if self._shared:
            await self._start_broker()
        token = broker._mint(listing, "agent", "operator", "operator", None)
        operator = self._operator = await planner.spawn(self._workload.connect(token, join=False))
        for number in range(WORKERS):
            self._start_worker(await planner.spawn(operator.agent_add(f"w{number}", "worker")))

        planning = planner.spawn(self._workload.plan(operator))
        network.trouble = dice.choice([0.005, 0.02, 0.06])
        for _ in range(dice.randint(1, 4)):
            self._loop.later(dice.random() ** 2 * _FAULTS_S, self._strike)
        await asyncio.sleep(_FAULTS_S)
        network.trouble = 0

        await planning
        await planner.spawn(self._until_done(operator))
        await asyncio.sleep(self._healed_at_s - self._loop.time())
        for process in self._workers:
            process.kill()
        await asyncio.sleep(network.calm_at_s - self._loop.time())
        problems = await self._verify(listing)
        if problems and network.mishaps["partition of a broker"]:
            # What a replaced broker had sent to the views may have come late. The writer looks for that by itself.
            await asyncio.sleep(_VIEWS_RECHECKED_S)
            problems = await self._verify(listing)
        self._problems += problems

    async def _until_done(self, operator):
        while True:
            with contextlib.suppress(Unavailable):
                if all(task.status == "done" for task in await operator.task_wait(wait_s=10)):
                    return

    async def _verify(self, listing):
        while True:
            await asyncio.sleep(0.2)
            for process, broker in list(self._brokers.items()):
                for handle in broker._registry.handles() if broker else ():
                    if handle.is_responsible:
                        with contextlib.suppress(Unavailable, Refused):
                            return (await process.spawn(verify(handle, broker._registry.store)))["problems"]

    def _start_broker(self):
        async def serve():
            broker = service.Broker(_Keys(), "simulated", shared=self._shared)
            await broker.__aenter__()
            self._brokers[process] = broker
            return broker

        process = Process("broker")
        self._brokers[process] = None
        return process.spawn(serve())

    def _start_worker(self, tokens):
        process = Process("worker")
        self._workers[process] = tokens
        process.spawn(self._workload.work(tokens))

    def _appending(self, process):
        self._appender = process
        if self._network.strikes("fault during an append", 0.3):
            self._loop.later(self._network.delay_s(), self._strike, process)

    def _probe(self):
        """Reads at the moment when a broker that was away, and may have been replaced, is back."""

        async def read():
            with contextlib.suppress(Unavailable):
                await self._operator.run_show()

        self._planner.spawn(read())

    def _strike(self, victim=None):
        dice, everybody = self._dice, [*self._brokers, *self._workers]
        victim = victim or (self._appender if dice.random() < 0.6 else dice.choice(everybody))
        if victim not in everybody or not victim.links:
            return
        fault = dice.choice(["stall", "stall", "crash", "clock jump", "partition", "disconnection"])
        for_s = dice.uniform(0.1, 3) if dice.random() < 0.5 else dice.uniform(3, 5)
        self._loop.later(for_s, self._probe)
        self._network.mishaps[f"{fault} of a {victim.name}"] += 1
        self._healed_at_s = max(self._healed_at_s, self._loop.time() + for_s + 0.3)
        links = dice.choice([victim.links, victim.links[:1], victim.links[1:]])
        if fault in ("stall", "partition") and dice.random() < 0.5:
            for link in victim.links:
                link.deaf_until_s = self._loop.time() + for_s
        if fault == "stall":
            victim.stalled = True
            self._loop.later(for_s, victim.resume)
        elif fault == "crash":
            victim.kill()
            if not self._shared:
                # On one machine, nothing that a dead process sent is still on its way when the next one starts.
                for link in victim.links:
                    link.up.clear()
            if victim in self._brokers:
                del self._brokers[victim]
                self._loop.later(for_s, self._start_broker)
            else:
                self._loop.later(for_s, self._start_worker, self._workers.pop(victim))
        elif fault == "clock jump":
            victim.clock_error_s += dice.choice(_JUMPS_S)
        for link in links:
            if fault == "partition":
                link.up.blocked_until_s = link.down.blocked_until_s = self._loop.time() + for_s
            elif fault == "disconnection":
                link.drop(for_s)
