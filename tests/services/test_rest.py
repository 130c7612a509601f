"""The client's methods over HTTP, the OpenAPI document, browsers' origins, and services as MCP tools."""

import asyncio
import inspect
import os
import shutil
import subprocess
from pathlib import Path

import httpx2 as httpx
import jsonschema
import pytest
from fastmcp import Client

from felix_agents import Agent
from tests.services.desk import Desk, refusal, unique
from tests.support.run import eventually

EXAMPLES = Path(__file__).parents[2] / "examples" / "http"


@pytest.fixture
async def job(own_desk):
    """A run, and a function that calls one of its methods."""
    run = unique("run")

    async def call(method, token=None, **arguments):
        return await own_desk.request("POST", f"/api/v1/runs/{run}/{method}", arguments, token)

    async def worker(name):
        return (await call("agent_add", name=name, role="worker")).json()["token"]

    assert (await call("run_create", ttl_s=2)).status_code == 200
    call.run, call.worker = run, worker
    return call


async def test_a_worker_needs_only_http_and_a_superseded_claim_cannot_finish(job):
    one, two = await job.worker("one"), await job.worker("two")
    await job("task_post", tasks=[{"id": "t", "title": "Shout", "body": "hello " * 2_000}])

    first = (await job("task_claim", one)).json()
    assert (await job("leave", one)).status_code == 200
    second = (await job("task_claim", two)).json()

    assert (first["body"], second["attempt"]) == ("hello " * 2_000, 1)
    assert refusal(await job("task_complete", one, task=first, result="Late")) == (409, "claim_lost")
    assert (await job("task_complete", two, task="t", fence=second["fence"], result="HELLO")).status_code == 200
    assert [each["result"] for each in (await job("task_wait", tasks=["t"])).json()] == ["HELLO"]
    assert (await job("task_claim", two)).json() is None
    assert "task_done" in [each["kind"] for each in (await job("log")).json()]


async def test_a_worker_that_stops_sending_heartbeats_loses_its_task(job):
    worker = await job.worker("one")
    await job("task_post", tasks=[{"id": "t", "title": "Shout"}])
    await job("task_claim", worker)

    assert (await job("heartbeat", worker)).json() == {"ttl_ms": 2_000, "tasks": ["t"]}

    async def released():
        return (await job("task_list", status="ready")).json()

    await eventually(released, "the task is ready again")


async def test_a_refusal_has_a_code_and_a_fitting_status(job, own_desk):
    worker = await job.worker("one")
    await job("board_put", key="shared/k", value="1")

    assert refusal(await job("board_put", worker, key="shared/k", value="2", version=0))[0] == 409
    assert refusal(await job("agent_add", worker, name="mine", role="operator")) == (403, "denied")
    assert refusal(await job("run_delete", worker)) == (401, "denied")
    assert refusal(await job("task_post", tasks=[{"titel": "x"}])) == (400, "invalid")
    assert refusal(await job("task_cancel", task="nothing")) == (404, "not_found")
    assert refusal(await job("task_list", await own_desk.key())) == (401, "denied")
    assert refusal(await own_desk.request("POST", "/api/v1/runs/other/task_list", {}, worker)) == (403, "denied")
    assert "refused" in [each["kind"] for each in (await job("log")).json()]


@pytest.mark.parametrize(("program", "file", "needs"), [("sh", "worker.sh", "jq"), ("node", "worker.mjs", "node")])
async def test_the_example_workers_do_a_runs_tasks(job, own_desk, program, file, needs):
    if not shutil.which(needs):
        pytest.skip(f"{needs} is not installed")
    bodies = {"a": 'say "hi"\n$HOME', "b": "two"}
    for name, body in bodies.items():
        await job("task_post", tasks=[{"id": name, "title": name, "body": body}])
    env = {"FELIX_TOKEN": await job.worker("w"), "FELIX_RUN": job.run, "FELIX_GATEWAY": own_desk.url}

    done = await asyncio.to_thread(
        subprocess.run, [program, EXAMPLES / file], env=os.environ | env, capture_output=True
    )

    assert done.returncode == 0, done.stderr
    assert [each["result"] for each in (await job("task_list")).json()] == [*map(str.upper, bodies.values())]


@pytest.mark.slow
async def test_the_document_has_every_method_of_the_client_and_describes_real_answers(desk):
    document = httpx.get(f"{desk.url}/openapi.json").json()

    methods = {name for name, each in inspect.getmembers(Agent, inspect.iscoroutinefunction) if name[0] != "_"}
    assert methods - {path.rpartition("/")[2] for path in document["paths"]} == {"open", "close", "call"}
    turn = await desk.turn("echo", "Hello")
    for route in ("/services", "/services/{service}", "/services/{service}/threads", "/threads/{run}", "/keys"):
        described = document["paths"][f"/api/v1{route}"]["get"]["responses"]["200"]["content"]["application/json"]
        answer = await desk.request("GET", f"/api/v1{route}".format(service="echo", run=turn["run"]))
        jsonschema.validate(answer.json(), described["schema"] | {"components": document["components"]})


@pytest.mark.slow
async def test_only_pages_from_the_allowed_origins_may_call_the_api(idle_stack, tmp_path):
    idle_stack.env["FELIX_ALLOWED_ORIGINS"] = "https://App.example/, http://localhost:3000"
    url = idle_stack.start().http_url
    asking = {"access-control-request-method": "POST", "access-control-request-headers": "authorization,x-thread-id"}

    with Desk(idle_stack.home.admin_token("default"), url, tmp_path, idle_stack.env) as desk:
        allowed = httpx.options(f"{url}/v1/chat/completions", headers=asking | {"origin": "https://app.example"})
        listed = await desk.request("GET", "/v1/models", headers={"origin": "http://localhost:3000"})
        foreign = await desk.request("GET", "/v1/models", headers={"origin": "https://evil.example"})

    assert allowed.is_success and allowed.headers["access-control-allow-origin"] == "https://app.example"
    assert listed.is_success and "x-felix-run" in listed.headers["access-control-expose-headers"]
    assert foreign.status_code == 403 and "access-control-allow-origin" not in foreign.headers


async def test_each_of_a_keys_services_is_an_mcp_tool(desk):
    key = await desk.key(name := unique("app"), services=["support"])

    async with Client(f"{desk.url}/mcp", auth=key) as client:
        [tool] = await client.list_tools()
        await client.call_tool("support", {"input": "One", "thread": "t"})
        answer = await client.call_tool("support", {"input": "Two", "thread": "t"})
        other = await client.call_tool("echo", {"input": "Two"}, raise_on_error=False)

    assert (tool.name, tool.description, answer.content[0].text) == ("support", "Help with orders", "You said: Two")
    assert desk.provider.requests[-1].texts[0] == "One" and other.is_error
    await desk.call("key_revoke", name)
    assert (await desk.request("POST", "/mcp", {}, key)).status_code == 401
