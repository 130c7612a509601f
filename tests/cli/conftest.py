import secrets

import pytest

from broker.client.admin import connect_admin
from broker.client.agent import connect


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
