import asyncio
import json
import secrets

import pytest
from click.testing import CliRunner

from agents_tool.cli import main
from felix_broker.client.admin import connect_admin
from felix_broker.client.agent import connect


class InProcess:
    """Runs `agents-tool` on a thread of this process, which saves starting Python for each command."""

    def __init__(self, stack):
        self._home = str(stack.home.path)

    async def __call__(self, *args, token=None, input=None):
        env = {"FELIX_HOME": self._home, "FELIX_TOKEN": token}
        words = list(map(str, args))
        return await asyncio.to_thread(CliRunner().invoke, main, words, input=input, env=env, catch_exceptions=False)

    async def text(self, *args, **options):
        done = await self(*args, **options)
        assert done.exit_code == 0, done.output
        return done.stdout

    async def json(self, *args, **options):
        return json.loads(await self.text(*args, "--json", **options))

    async def error(self, *args, **options):
        done = await self(*args, "--json", **options)
        error = json.loads(done.stdout)["error"]
        assert done.exit_code == (2 if error["code"] == "usage" else 1)
        return error


@pytest.fixture
def tool(stack):
    return InProcess(stack)


@pytest.fixture
async def operator(stack):
    """The operator of a new run. Tests set the scene through it, since each command line costs a process."""
    async with connect_admin(stack.home.admin_token("default")) as admin:
        name = f"cli-{secrets.token_hex(4)}"
        await admin.run_create(name)
        token = await admin.operator_token(name)
    async with connect(token, join=False) as client:
        yield client


@pytest.fixture
def run(operator):
    return operator.identity.run


@pytest.fixture
async def worker_token(operator):
    return (await operator.agent_add("w1", "worker"))["token"]
