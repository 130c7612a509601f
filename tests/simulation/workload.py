"""What the simulated agents do, through the real client, with every command noted in a history."""

import asyncio
import contextlib
import itertools

from felix_broker.client.agent import Agent
from felix_broker.core import limits
from felix_broker.core.errors import Refused, Unavailable

TASKS = 6
WORKERS = 3
BUDGET_MICROUSD = 100
_MENDINGS = 4
_KEYS = ("src/a.py", "src/*.py", "src/b.py")


class Workload:
    def __init__(self, dice, history):
        self._dice = dice
        self._history = history
        self._numbers = itertools.count()

    async def connect(self, token, *, join):
        agent = Agent(token, url="simulated", patience_s=self._dice.choice([3, 60, 60]))
        agent.lease_keys = lambda keys: keys
        send = agent._channel.call

        async def call(op, arguments, **options):
            note = self._history.start(agent.name, op, arguments)
            try:
                answer = await send(op, arguments, **options)
            except Refused as refusal:
                self._history.end(note, refusal)
                raise
            self._history.end(note, answer)
            return answer

        agent._channel.call = call
        while True:
            with contextlib.suppress(Refused, Unavailable):
                await agent.open(join=join)
                return agent

    async def plan(self, operator):
        """Posts tasks in two lots, and mends them. After a post with no answer it looks before it posts again."""
        dice = self._dice
        for lot in (range(TASKS // 2), range(TASKS // 2, TASKS)):
            tasks = [
                {
                    "id": f"t{number}",
                    "title": f"task {number}",
                    "after": [f"t{each}" for each in range(number) if dice.random() < 0.2],
                    "leases": [dice.choice(_KEYS)] if dice.random() < 0.3 else None,
                    "priority": dice.choice(["high", "normal"]),
                    "max_attempts": limits.ATTEMPTS_PER_TASK,
                }
                for number in lot
            ]
            while True:
                with contextlib.suppress(Unavailable):
                    if len(await operator.task_list()) < lot.stop:
                        await operator.task_post(tasks)
                    break
            await asyncio.sleep(dice.uniform(0, 2))
        for _ in range(_MENDINGS):
            with contextlib.suppress(Refused, Unavailable):
                await self._mend(operator)
            await self._think()

    async def _mend(self, operator):
        dice = self._dice
        task, other = (f"t{dice.randrange(TASKS)}" for _ in range(2))
        if dice.random() < 0.4:
            return await operator.task_redo(task, self._text())
        changes = {"add_after": other, "priority": "low", "queue": "other", "assignee": f"w{dice.randrange(WORKERS)}"}
        return await operator.task_update(task, body=self._text(), **dict(dice.sample(sorted(changes.items()), 2)))

    async def work(self, tokens):
        agent = await self.connect(tokens["token"], join=True)
        runtime = await self.connect(tokens["runtime_token"], join=False)
        async with asyncio.TaskGroup() as group:
            group.create_task(self._repeat([self._task], agent, runtime))
            group.create_task(
                self._repeat([self._board, self._read, self._lease, self._mail, self._spend], agent, runtime)
            )

    async def _repeat(self, moves, *clients):
        while True:
            with contextlib.suppress(Refused, Unavailable):
                await self._dice.choice(moves)(*clients)
            await self._think()

    async def _think(self):
        await asyncio.sleep(self._dice.uniform(0, 0.8))

    def _text(self):
        return f"text {next(self._numbers)}"

    async def _task(self, agent, runtime):
        claims = await agent.task_claim_many(self._dice.choice([1, 1, 2]), wait_s=self._dice.choice([0, 2, 2]))
        await self._think()
        if len(claims) > 1:
            with contextlib.suppress(Refused):
                return await _insist(lambda: agent.task_complete_many([(claim, self._text()) for claim in claims]))
        for claim in claims:
            end = agent.task_fail if self._dice.random() < 0.05 else agent.task_complete
            with contextlib.suppress(Refused):
                await _insist(lambda end=end, claim=claim: end(claim, self._text()))
        return None

    async def _board(self, agent, runtime):
        entry = await agent.board_get("shared/k")
        await agent.board_put("shared/k", self._text(), entry.version)

    async def _read(self, agent, runtime):
        await self._dice.choice([agent.run_show, agent.run_show, agent.board_list, agent.task_list])()

    async def _lease(self, agent, runtime):
        dice = self._dice
        lease = await agent.lease_take([dice.choice(_KEYS)], shared=dice.random() < 0.2, wait_s=dice.choice([0, 1]))
        await self._think()
        await _insist(lambda: agent.lease_release(lease))

    async def _mail(self, agent, runtime):
        await agent.message_send("*", self._text())

    async def _spend(self, agent, runtime):
        # The tokens tell one reservation from another.
        reservation = await runtime.spend_reserve(self._dice.randint(30, 70), next(self._numbers) + 1, timeout_s=5)
        await self._think()
        await runtime.spend_settle(reservation, self._dice.randint(0, 5), 0)


async def _insist(command):
    while True:
        with contextlib.suppress(Unavailable):
            return await command()
