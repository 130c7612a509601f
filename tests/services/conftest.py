import asyncio

import pytest

from tests.services.desk import Desk

_TOOLS = '''
def refund(order: str) -> str:
    """Pays an order back."""
    return f"Refunded {order}."


def look_up(order: str) -> str:
    """Finds an order."""
    return f"{order} has shipped."
'''


@pytest.fixture(scope="session")
def _shared_desk(stack, tmp_path_factory):
    async def set_up():
        agent = {"tools": ["felix", "ask_user", "tools.py:refund", "tools.py:look_up"], "approvals": ["refund"]}
        await desk.deploy_model("support", {"tools.py": _TOOLS}, agent, goal="Help with orders", budget=1)
        await desk.deploy_function(name="echo")
        await desk.runner()

    with Desk.on(stack, tmp_path_factory.mktemp("desk")) as desk:
        asyncio.run(set_up())
        yield desk


@pytest.fixture
def desk(_shared_desk):
    """It has the services `support` and `echo`, and a runner for those and any other. Leave them as they are."""
    _shared_desk.reset()
    yield _shared_desk
    _shared_desk.reset()


@pytest.fixture
def own_desk(stack, tmp_path):
    """A new tenant, with no service and no runner."""
    with Desk.on(stack, tmp_path) as desk:
        yield desk


@pytest.fixture
def lone_desk(own_stack, tmp_path):
    """The default tenant of a stack that the test may kill."""
    with Desk(own_stack.home.admin_token("default"), own_stack.running.http_url, tmp_path, own_stack.env) as desk:
        yield desk
