import asyncio
import json
import os
import signal

import httpx2 as httpx
import pytest

from felix_agents import Plugin, connect_admin
from felix_gateway.plugins.installed import installed
from tests.plugins.packages import install
from tests.services.desk import Desk, refusal
from tests.support.run import eventually
from tests.support.stack import Stack
from tests.support.waiting import is_alive, until, until_gone

GOOD = """
kept = []

@plugin.route("POST", "/echo/{word}", callers=["admin", "key", "agent"])
def echo(request):
    print("Echoing.")
    return {"caller": request.caller, "params": request.params, "query": request.query, "body": request.json(),
            "headers": sorted(request.headers)}

@plugin.route("POST", "/relay", callers=["admin", "key", "agent"])
async def relay(request):
    kept.append(request.api)
    return await request.api.request(*request.json())

@plugin.route("GET", "/staff", callers=["operator", "agent"])
def staff(request):
    return [request.caller.kind, request.caller.name]

@plugin.route("GET", "/stale", callers="admin")
async def stale(request):
    return await kept[0].request("GET", "/api/v1/runs")

@plugin.route("GET", "/", callers="admin")
def pid(request):
    return PluginResponse(str(os.getpid()), 201)

@plugin.route("GET", "/do", callers="admin")
async def do(request):
    return eval(request.query["this"])

@plugin.route("GET", "/hurry", callers="admin", timeout="1s")
def hurry(request):
    time.sleep(600)
"""
BROKEN = {
    "raises": ("raise RuntimeError('no database')", "RuntimeError: no database"),
    "exits": ("raise SystemExit(3)", "SystemExit: 3"),
    "dies": ("os._exit(4)", "ended with 4"),
    "lacks": ("import no_such_module", "No module named 'no_such_module'"),
    "open": ("plugin.route('GET', '/x')", "callers"),
    "other": ("plugin = 3", "is not a Plugin"),
}
AT = "/api/v1/plugins/good"


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugins")
    for name, (source, _) in {"good": (GOOD, ""), **BROKEN}.items():
        install(folder / "site", name, source)
    install(folder / "site", "tools", "", "nothing = tools_module", "felix_agents.tools")
    with Stack(folder) as stack:
        stack.env["PYTHONPATH"] = str(folder / "site")
        stack.start()
        with Desk.on(stack, folder) as opened:
            opened.stack = stack
            yield opened


async def pid(desk):
    response = await desk.request("GET", AT)
    assert response.status_code == 201, response.text
    return int(response.text)


@pytest.mark.slow
async def test_each_plugin_that_fails_to_load_is_named_and_the_rest_run(desk):
    assert await pid(desk) != desk.stack.running.broker_pid
    listed = {each["name"]: each for each in desk.stack.json("plugin", "list")}
    doctor = [each["message"] for each in json.loads(desk.stack.cli("doctor", "--json").stdout)["checks"]]

    for name, (_, why) in BROKEN.items():
        assert refusal(await desk.request("GET", f"/api/v1/plugins/{name}/x")) == (503, "unavailable")
        logged = desk.stack.home.serve_log.read_text().splitlines()
        for lines in (logged, doctor):
            assert any(f"{name}, of {name}-package 1.0" in line and why in line for line in lines), name
        assert why in listed[name]["problem"]
    assert "registers no set of tools" in listed["nothing"]["problem"]
    assert {"method": "GET", "path": f"{AT}/hurry", "callers": ["admin"], "timeout_s": 1} in listed["good"]["routes"]


async def test_a_route_gets_its_request_and_caller_and_no_credential(desk):
    key = await desk.key()
    answer = (await desk.request("POST", f"{AT}/echo/t%C3%A9?n=1", [1], key, {"x-api-key": key, "x-own": "1"})).json()

    assert (answer["params"], answer["query"], answer["body"]) == ({"word": "té"}, {"n": "1"}, [1])
    assert (answer["caller"]["kind"], answer["caller"]["tenant"]) == ("key", desk.tenant)
    assert set(answer["headers"]) & {"x-own", "authorization", "x-api-key"} == {"x-own"}
    assert refusal(await desk.request("POST", f"{AT}/echo/a")) == (400, "invalid")
    assert refusal(await desk.request("POST", f"{AT}/echo/a", "x" * 600_000)) == (413, "too_large")
    assert refusal(await desk.request("GET", f"{AT}/echo/a"))[0] == 405
    for path in (f"{AT}/nothing", "/api/v1/plugins/nobody/echo/a"):
        assert refusal(await desk.request("GET", path)) == (404, "not_found")
    until(lambda: "good: Echoing." in desk.stack.home.serve_log.read_text(), "its output is in the broker's log")


async def test_a_route_is_only_for_its_callers_and_acts_with_their_rights(desk):
    await desk.call("run_create", "till")
    key = await desk.key("gone")
    async with desk.operator("till") as operator:
        agent = (await operator.agent_add("reader", role="worker"))["token"]

        def put(token, name):
            return desk.request(
                "POST", f"{AT}/relay", ["POST", "/api/v1/runs/till/board_put", {"key": name, "value": "1"}], token
            )

        assert (await put(agent, "shared/mine")).json()["author"] == "reader"
        assert refusal(await put(agent, "prices")) == refusal(await put(key, "prices")) == (403, "denied")
        assert (await put(desk.token, "prices")).is_success
        assert [each["by"] for each in await desk.records("till", "refused")] == ["reader"]
        assert refusal(await desk.request("GET", f"{AT}/stale")) == (403, "denied")
        assert [(await desk.request("GET", AT, token=each)).status_code for each in (key, agent, "x")] == [401] * 3
        assert httpx.get(desk.url + AT).status_code == 401
        await operator.agent_revoke("reader")
    await desk.call("key_revoke", "gone")

    assert [(await desk.request("POST", f"{AT}/echo/a", 1, each)).status_code for each in (key, agent)] == [401] * 2


async def test_a_route_admits_a_role_and_those_above_it(desk):
    await desk.call("run_create", "rota")
    tokens = {
        role: (await desk.call("user_add", f"the-{role}", role))["token"] for role in ("admin", "operator", "viewer")
    }
    async with connect_admin(tokens["viewer"]) as viewer:
        for_a_run = await viewer.operator_token("rota")

    for role in ("admin", "operator"):
        assert (await desk.request("GET", f"{AT}/staff", token=tokens[role])).json() == [role, f"the-{role}"]
    for path, token in (("/staff", tokens["viewer"]), ("/staff", for_a_run), ("", tokens["operator"])):
        assert refusal(await desk.request("GET", AT + path, token=token)) == (403, "denied")
    await desk.call("user_revoke", "the-operator")
    assert (await desk.request("GET", f"{AT}/staff", token=tokens["operator"])).status_code == 401


@pytest.mark.parametrize("this", ["1/0", "__import__('sys').exit()", "os._exit(1)", "object()", "'x' * 5_000_000"])
async def test_a_route_that_fails_tells_its_caller_nothing_and_the_next_request_is_served(desk, this):
    response = await desk.request("GET", f"{AT}/do?this={this}")

    assert refusal(response) == (500, "internal") and "The plugin good failed." in response.text
    assert await pid(desk)


async def test_a_route_that_holds_its_interpreter_stalls_no_commit(desk):
    before, sign = await pid(desk), desk.folder / "spinning"
    spinning = asyncio.create_task(desk.request("GET", f"{AT}/do?this=[open('{sign}','w'),sum(range(10**11))]"))
    await eventually(lambda: asyncio.sleep(0, sign.exists()), "it spins")

    await desk.call("run_create", "meanwhile")
    assert not spinning.done()
    os.kill(before, signal.SIGKILL)
    assert refusal(await spinning) == (500, "internal")


async def test_a_route_that_runs_out_of_time_gets_a_new_process(desk):
    before = await pid(desk)

    assert refusal(await desk.request("GET", f"{AT}/hurry")) == (503, "unavailable")
    await asyncio.to_thread(until_gone, before)
    assert is_alive(await pid(desk))


@pytest.mark.parametrize(
    ("declare", "problem"),
    [
        (lambda plugin: plugin.route("GET", "/../runs", callers=["admin"]), "not a path"),
        (lambda plugin: plugin.route("GET", "/{a}/{a}", callers=["admin"]), "not a path"),
        (lambda plugin: plugin.route("GET", "/a", callers=[]), "one or more of"),
        (lambda plugin: plugin.route("GET", "/a", callers=["anybody"]), "one or more of"),
        (lambda plugin: plugin.route("FETCH", "/a", callers=["admin"]), "not a method"),
        (lambda plugin: plugin.route("GET", "/a", callers=["admin"])(lambda: 1), "one argument"),
        (lambda plugin: [plugin.route("get", path, callers="key")(id) for path in ("/{a}", "/{b}")], "twice"),
        (lambda plugin: plugin.job("a"), "either"),
        (lambda plugin: plugin.job("a", every="1s", cron="@daily"), "either"),
        (lambda plugin: plugin.job("a", every=0), "once a second"),
        (lambda plugin: plugin.job("a", cron="noon"), "not a cron line"),
        (lambda plugin: plugin.job("a", cron="@daily", timezone="Mars"), "not a time zone"),
        (lambda plugin: plugin.job("a", every="1m", timeout="2d"), "at most a day"),
    ],
)
def test_a_bad_declaration_says_what_is_wrong(declare, problem):
    with pytest.raises(ValueError, match=problem):
        declare(Plugin())


def test_entry_points_that_are_damaged_misnamed_or_shared_spoil_no_other(tmp_path, monkeypatch):
    points = {"a": "no equals sign", "b": "my shop = b:p", "c": "Twin = c:p", "d": "twin = d:p", "e": "sound = e:p"}
    for name, point in points.items():
        install(tmp_path, name, "", point)
    monkeypatch.syspath_prepend(tmp_path)

    assert [(each.name, bool(each.problem)) for each in installed()] == [
        ("a-package", True), ("my shop", True), ("sound", False), ("twin", True), ("twin", True)
    ]  # fmt: skip
