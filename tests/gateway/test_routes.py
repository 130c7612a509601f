"""A new route is a few lines, and gets authentication, errors and a body limit without asking."""

import json
import socket
import subprocess
import sys
from contextlib import nullcontext
from types import SimpleNamespace
from typing import Annotated

import pytest
from fastapi import APIRouter, Depends

from agents_run.serving.server import serving
from felix_broker.core import limits
from felix_broker.core.commands import Line
from felix_broker.core.errors import Unavailable
from felix_gateway.app import create_app
from felix_gateway.auth import Principal
from felix_gateway.backend import Backend
from felix_gateway.rates import TenantRates
from felix_gateway.routing import Accepts, AuthenticatedRoute, JsonBody, TheBackend
from tests.gateway.doors import bearer, felix_error, request

router = APIRouter(route_class=AuthenticatedRoute)
AnAgent = Annotated[Principal, Depends(Accepts(("agent",), "Use a token from `agents-tool agent add`."))]


class NewTask(JsonBody):
    title: Line


@router.post("/tasks/{task}")
async def post_task(task: str, body: NewTask, caller: AnAgent, backend: TheBackend):
    async with backend.connect(caller.token) as client:
        await client.task_post([{"id": task, "title": body.title}])
    return {"task": task, "by": caller.identity.name}


@router.post("/broken/{how}")
async def broken(how: str, caller: AnAgent):
    raise Unavailable("The broker is away.") if how == "outage" else KeyError(caller.token)


@pytest.fixture
async def post(stack):
    nothing_revoked = SimpleNamespace(has=lambda *_: False, watching=lambda *_: nullcontext())
    app = create_app(Backend(stack.home.keys(), stack.running.nats_url, nothing_revoked, TenantRates(), None), [])
    app.include_router(router)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        async with serving(app, listener):
            yield lambda path, token, **body: request(url, "POST", path, bearer(token), json.dumps(body).encode())


async def test_a_route_acts_as_its_caller_and_the_brokers_refusals_get_their_statuses(run, post):
    lead, viewer, gone = await run.token("lead", "planner"), await run.token("v", "viewer"), await run.token("gone")
    await run.operator.agent_revoke("gone")

    assert (await post("/tasks/a", lead, title="A"))[2] == {"task": "a", "by": "lead"}
    for token, title, expected in [
        (lead, " ", (400, "invalid")),
        ("junk", " ", (401, "denied")),
        (gone, "B", (401, "denied")),
        (viewer, "B", (403, "denied")),
        (lead, "B", (409, "conflict")),
        (lead, "B" * limits.MESSAGE_BYTES, (413, "too_large")),
    ]:
        status, _, answer = await post("/tasks/a", token, title=title)
        assert (status, answer["error"]["code"]) == expected


async def test_an_outage_says_when_to_retry_and_a_fault_is_logged_but_not_shown(run, post, caplog):
    token = await run.token("w")

    status, headers, answer = await post("/broken/outage", token)
    assert (status, headers["Retry-After"], answer["error"]["code"], caplog.text) == (503, "5", "unavailable", "")
    status, _, answer = await post("/broken/fault", token)
    assert (status, answer["error"]["code"], token in felix_error(answer)) == (500, "internal", False)
    assert "KeyError" in caplog.text


def test_a_route_that_does_not_say_who_may_call_it_cannot_be_added():
    with pytest.raises(TypeError, match="/open must say who may call it"):
        APIRouter(route_class=AuthenticatedRoute).get("/open")(lambda: None)


@pytest.mark.parametrize(
    ("modules", "unwanted"),
    [
        ("agents_tool.stack", {"fastmcp", "mcp", "httpx2", "genai_prices", "agents_run.spend.proxy.app"}),
        ("agents_tool.cli, agents_tool.commands.stack, agents_run.cli", {"fastapi"}),
        ("felix_mcp.cli, felix_mcp.stdio", {"fastapi"}),
        ("agents_run.spend.proxy.claim_keys", {"fastapi"}),
    ],
)
def test_a_program_loads_only_what_it_needs_to_start(modules, unwanted):
    loaded = subprocess.check_output([sys.executable, "-c", f"import sys, {modules}; print(*sys.modules)"], text=True)

    assert unwanted & set(loaded.split()) == set()
