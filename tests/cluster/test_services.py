"""Services on a real cluster, whose runners, brokers and nodes are killed under load."""

import asyncio
import itertools
import os
from collections import Counter
from contextlib import AsyncExitStack, suppress

import httpx2 as httpx
import pytest

from tests.cluster.cluster import Cluster
from tests.services.desk import Desk
from tests.support.run import eventually

pytestmark = pytest.mark.timeout(400)

_CALLERS = 6


class Callers:
    """Each has a thread, and sends every request to either gateway, with one key, until it has the answer."""

    def __init__(self, desk, ports, key):
        self.answers, self.is_stopping = {}, False
        self._desk, self._ports, self._key = desk, ports, key
        self.tasks = [asyncio.create_task(self._call(f"caller-{number}")) for number in range(_CALLERS)]

    async def flow(self):
        """Until each has had an answer to a request that it sent from now on."""
        before = Counter(thread for thread, _ in self.answers)

        async def moved():
            for task in filter(asyncio.Task.done, self.tasks):
                task.result()
            now = Counter(thread for thread, _ in self.answers)
            return len(now) == _CALLERS and all(count > before[thread] + 1 for thread, count in now.items())

        await eventually(moved, "every caller is answered again")

    async def _call(self, thread):
        gateways = itertools.cycle(self._ports)
        async with self._desk.http(self._key) as http:
            for number in itertools.takewhile(lambda _: not self.is_stopping, itertools.count(1)):
                body, headers = {"input": f"{thread} {number}", "thread": thread}, {"idempotency-key": str(number)}
                while (thread, number) not in self.answers:
                    url = f"http://127.0.0.1:{next(gateways)}/api/v1/services/support/turns"
                    with suppress(httpx.TransportError):
                        response = await http.post(url, json=body, headers=headers)
                        if response.is_success:
                            self.answers[thread, number] = response.json()
                        else:
                            assert response.json()["error"]["code"] == "unavailable", response.text
                    await asyncio.sleep(0.05)


@pytest.mark.slow
@pytest.mark.parametrize("rounds", [1, pytest.param(3, marks=[pytest.mark.long, pytest.mark.timeout(1200)])])
async def test_every_acknowledged_turn_gets_one_answer_and_every_firing_one_turn(tmp_path, rounds):
    async with AsyncExitStack() as parts:
        cluster = parts.enter_context(Cluster(tmp_path))
        await cluster.start()
        ports = [broker.port for broker in cluster.brokers]
        desk = parts.enter_context(Desk(cluster.admin_token, f"http://127.0.0.1:{ports[0]}", tmp_path, {**os.environ}))
        await desk.deploy_model("support", agent={"history": "windowed:2"}, budget=0.01, service={"daily_budget": 50})
        await desk.deploy_function(name="ticks", schedules=[{"name": "tick", "cron": "*/2 * * * * *", "input": "Go"}])
        runners = await asyncio.gather(desk.runner(), desk.runner())
        callers = Callers(desk, ports, await desk.key())
        for task in callers.tasks:
            parts.callback(task.cancel)
        await callers.flow()

        for number in range(rounds):
            await runners[number].stop()
            runners.append(await desk.runner())
            await callers.flow()
            for victim in (*cluster.brokers, await cluster.leader_of("felix_threads_default")):
                await victim.stop()
                await callers.flow()
                await cluster.start()
        callers.is_stopping = True
        await asyncio.gather(*callers.tasks)

        for (thread, number), turn in callers.answers.items():
            assert (turn["turn"], turn["output"]) == (number, f"You said: {thread} {number}")
        for run, count in Counter(turn["run"] for turn in callers.answers.values()).items():
            ended = await desk.records(run, "turn_ended")
            assert [each["task"] for each in ended] == [f"turn-{number + 1}" for number in range(count)]
            await desk.verify(run)
        assert (await desk.until_counted("support", len(callers.answers)))["tokens"] >= desk.provider.tally.tokens
        fired = await desk.call("thread_list", "ticks", limit=500)
        assert fired and {each["turns"] for each in fired} == {1}
        assert len({each["thread"] for each in fired}) == len(fired)
