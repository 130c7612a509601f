import asyncio

import pytest

from felix_agents import run_swarm
from tests.a2a.calling import calls, results_in
from tests.a2a.outside import Outside
from tests.services.desk import MODEL, PRICES, Desk, unique

_REFUND = 'def refund(order: str) -> str:\n    """Pays an order back."""\n    return f"Refunded {order}."\n'


@pytest.fixture(scope="session")
def _a2a_desk(stack, tmp_path_factory):
    async def set_up():
        files = {"tools.py": _REFUND, "work/label.txt": "Return label"}
        agent = {"tools": ["ask_user", "attach", "tools.py:refund"], "approvals": ["refund"]}
        await desk.deploy_model("support", files, agent, goal="Help with orders", budget=1, workspace="work")
        await desk.deploy_function(name="echo")
        desk.peer_key = await desk.key("peer")
        desk.env["PEER_TOKEN"] = desk.peer_key
        await desk.runner()

    with Desk.on(stack, tmp_path_factory.mktemp("a2a")) as desk:
        asyncio.run(set_up())
        yield desk


@pytest.fixture
def desk(_a2a_desk):
    """It has the services `support` and `echo`, and a runner with a key in PEER_TOKEN."""
    _a2a_desk.reset()
    yield _a2a_desk
    _a2a_desk.reset()


@pytest.fixture
def lone_desk(own_stack, tmp_path):
    """The default tenant of a stack that the test may kill, with no service and no runner."""
    with Desk(own_stack.home.admin_token("default"), own_stack.running.http_url, tmp_path, own_stack.env) as desk:
        yield desk


@pytest.fixture
async def outside():
    async with Outside().serving() as agent:
        yield agent


@pytest.fixture
def play(desk, monkeypatch):
    """Runs a swarm in this process, whose model makes these calls to its peers and servers. Gives their results."""
    for name in ("FELIX_TOKEN", "OPENAI_BASE_URL", "OPENAI_API_KEY", "PEER_TOKEN"):
        monkeypatch.setenv(name, desk.env[name])

    async def play(script, agent=None, start=run_swarm, **manifest):
        tools = [*manifest.get("peers", ()), *manifest.get("mcp_servers", ())]
        agents = {"a": MODEL | {"tools": tools} | (agent or {})}
        desk.respond = calls(*script)
        await start(desk.write(unique("swarm"), prices=PRICES, agents=agents, **manifest), input="Go")
        return results_in(desk.provider.requests[-1])

    return play
