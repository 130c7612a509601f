import asyncio
import secrets

import pytest

from felix_agents import connect, connect_admin


class Run:
    """A run with a short TTL, its operator, and the token of one worker."""

    def __init__(self, operator, token):
        self.operator = operator
        self.token = token

    async def post(self, *titles, **fields):
        return await self.operator.task_post([{"title": title, **fields} for title in titles])

    async def task(self, task_id):
        return (await self.operator.task_list(tasks=[task_id]))[0]

    async def kinds(self):
        return [record["kind"] async for record in self.operator.log()]


async def _run_on(stack):
    name = f"run-{secrets.token_hex(4)}"
    async with connect_admin(stack.home.admin_token("default")) as admin:
        await admin.run_create(name, ttl_s=3)
        token = await admin.operator_token(name)
    async with connect(token, join=False) as operator:
        yield Run(operator, (await operator.agent_add("w1", "worker"))["token"])


@pytest.fixture
async def run(stack):
    async for each in _run_on(stack):
        yield each


@pytest.fixture
async def own_run(own_stack):
    async for each in _run_on(own_stack):
        yield each


@pytest.fixture
async def start():
    """Runs a worker in the background, until the test ends at the latest."""
    tasks = []

    def start(worker):
        tasks.append(asyncio.create_task(worker.run()))
        return tasks[-1]

    yield start
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
