"""Deploying, canaries, and what a version carries."""

import asyncio
import shutil
import sys
from collections import Counter

import pytest

from agents_run.services import deploying
from felix_agents import Refused, connect
from felix_broker.core.services import Service
from tests.services.desk import refusal, unique


def says(word):
    return f"def work(claim):\n    return {word!r}\n"


@pytest.mark.slow
async def test_a_deploy_under_load_drops_no_request_and_a_rollback_brings_the_old_version_back(desk):
    service, answers = await desk.deploy_function(says("one")), []

    async def call():
        while answers[-20:] != ["two"] * 20:
            answers.append((await desk.turn(service, "Which?"))["output"])

    await desk.turn(service, "Which?", thread="old")
    async with asyncio.TaskGroup() as callers:
        for _ in range(4):
            callers.create_task(call())
        await desk.deploy_function(says("two"), service)

    assert (await desk.turn(service, "Which?", thread="old"))["output"] == "two"
    assert desk.json("service", "rollback", service)["stable"] == 1
    assert (await desk.turn(service, "Which?", thread="old"))["output"] == "one"


@pytest.mark.slow
async def test_a_canary_gets_its_share_of_the_threads_until_it_is_promoted(desk):
    service = await desk.deploy_function(says("stable"))
    file = desk.write(service, {"work.py": says("canary")}, agents={"a": {"function": "work.py:work"}})
    assert desk.json("deploy", file, "--canary", "50%", program="agents_run")["version"] == 2

    async def sides():
        responses = await asyncio.gather(*(desk.post_turn(service, "Which?", thread=str(n)) for n in range(30)))
        assert all(each.json()["output"] == each.headers["x-manifest-variant"] for each in responses)
        return [each.json()["output"] for each in responses]

    first = await sides()
    assert set(first) == {"stable", "canary"} and await sides() == first
    shown = desk.json("service", "show", service)
    assert (shown["stable"], shown["canary"], shown["weight"]) == (1, 2, 50)
    assert [each["today"]["done"] for each in shown["versions"]] == [2 * first.count(x) for x in ("stable", "canary")]

    desk.json("service", "promote", service)
    turn = await desk.turn(service, "Which?", thread=str(first.index("stable")))
    assert (turn["output"], turn["variant"], turn["version"]) == ("canary", "stable", 2)


def test_raising_a_canarys_weight_moves_threads_only_towards_it():
    def canaries(weight):
        service = Service(name="s", id="1", created_ms=0, stable=1, canary=2, weight=weight)
        return {n for n in range(10_000) if service.choose("default", f"thread {n}")[1] == "canary"}

    none, tenth, half, whole = map(canaries, (0, 10, 50, 100))
    assert not none and 900 <= len(tenth) <= 1_100 and tenth < half and len(whole) == 10_000


async def test_a_paused_service_refuses_new_turns_until_it_is_resumed(desk):
    service = await desk.deploy_function()

    assert desk.json("service", "pause", service)["paused"]
    assert refusal(await desk.post_turn(service, "Hello")) == (409, "paused")
    desk.json("service", "resume", service)
    assert (await desk.turn(service, "Hello"))["output"] == "Hello"


@pytest.mark.slow
async def test_a_version_carries_its_files_and_no_secret_beside_them(own_desk):
    files = {
        "work.py": "import helper\n\ndef work(claim):\n    return helper.read()\n",
        "helper.py": "from pathlib import Path\n\ndef read():\n    return Path('data/faq.txt').read_text()\n",
        "data/faq.txt": "Open at nine.",
        "data/.env": "KEY=secret",
        "notes.txt": "Not named.",
    }
    file = own_desk.write("shop", files, agents={"a": {"function": "work.py:work"}}, service={"files": ["data"]})

    deployed = own_desk.json("deploy", file, program="agents_run")
    shutil.rmtree(file.parent)
    runner = await own_desk.runner("--service", "shop", env={"FELIX_HOME": str(own_desk.folder / "elsewhere")})

    assert deployed["files"] == ["data/faq.txt", "helper.py", "shop.yaml", "work.py"]
    assert (runner.announced["services"], runner.announced["http_url"]) == (["shop"], own_desk.url)
    assert (await own_desk.turn("shop", "When?"))["output"] == "Open at nine."


@pytest.mark.slow
async def test_serve_deploys_a_file_only_if_it_has_changed(own_desk):
    file = own_desk.write("shop", {"work.py": says("one")}, agents={"a": {"function": "work.py:work"}})
    await own_desk.runner(file)
    await own_desk.runner(file)
    assert (await own_desk.call("service_show", "shop"))["stable"] == 1

    file.with_name("work.py").write_text(says("two"))
    await own_desk.runner(file)
    turns = await asyncio.gather(*(own_desk.turn("shop", "Which?") for _ in range(6)))
    assert Counter(each["output"] for each in turns) == {"two": 6}


async def test_only_an_admin_deploys_or_serves(desk):
    file, run = desk.write("sly", agents={"a": {"command": ["cat"]}}), unique("run")
    await desk.call("run_create", run)
    async with desk.operator(run) as operator:
        with pytest.raises(Refused):
            await deploying.deploy(operator, deploying.prepare(file))
    await desk.call("run_delete", run)

    key = await desk.key()
    for action in ("promote", "rollback", "pause"):
        assert refusal(await desk.request("POST", f"/api/v1/services/echo/{action}", token=key)) == (401, "denied")
    with pytest.raises(Refused):
        async with connect(key):
            pass


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        ({"service": {"daily_budget": 5}}, "give the manifest a `budget`"),
        ({"daily_budget": 5}, "belongs under `service:`"),
        ({"service": {"files": ["nothing/*"]}}, "nothing/"),
        ({"schedules": [{"name": "a", "cron": "at nine"}]}, "not a cron line"),
        ({"schedules": [{"name": "a", "cron": "0 0 30 2 *"}]}, "not a cron line"),
        ({"schedules": [{"name": "a", "cron": "@daily", "timezone": "Europe/Berln"}]}, "Europe/Berlin"),
        ({"schedules": [{"name": "a", "cron": "@daily", "input": "Go"}] * 2}, "another schedule"),
        ({"schedules": [{"name": "a", "cron": "@daily"}]}, "`input`"),
    ],
)
def test_a_manifest_that_could_not_be_served_is_refused_with_the_cause(own_desk, manifest, message):
    with pytest.raises(Refused, match=message):
        deploying.prepare(own_desk.write("bad", agents={"a": {"command": ["cat"]}}, **manifest))


@pytest.mark.slow
async def test_a_version_that_a_runner_cannot_serve_shows_why(own_desk):
    await own_desk.deploy_model("keyless")

    runner = await own_desk.runner(env={"OPENAI_API_KEY": "", "OPENAI_BASE_URL": ""})

    [known] = (await own_desk.call("service_show", "keyless"))["runners"]
    assert runner.announced["services"] == [] and "OPENAI_API_KEY" in known["problems"][0]
    deployed = own_desk.cli("deploy", own_desk.folder / "keyless" / "keyless.yaml", program="agents_run")
    assert "OPENAI_API_KEY" in deployed.stderr and "service rollback keyless" in deployed.stderr
    assert "cannot start" in own_desk.cli("service", "list").stdout


async def test_a_sandbox_hides_the_runners_token_file_and_the_command_has_no_admin_token(own_desk):
    (shared := own_desk.folder / "shared").mkdir()
    (shared / "token").write_text(own_desk.token)
    (shared / "note").write_text("Readable.")
    script = f"cat {shared}/note; wc -c < {shared}/token; {sys.executable} -m agents_tool service list --json; true"
    agent = {"command": ["sh", "-c", script], "sandbox": {"read": [str(shared)]}}
    service = await own_desk.deploy(agents={"a": agent})

    await own_desk.runner(env={"FELIX_TOKEN": "", "FELIX_TOKEN_FILE": str(shared / "token")})

    output = (await own_desk.turn(service, "Look"))["output"]
    assert "Readable." in output and str(len(own_desk.token)) not in output and '"denied"' in output


@pytest.mark.parametrize(("retention", "is_warned"), [(30, True), ("30d", False), (None, False)])
def test_a_retention_that_may_have_been_meant_in_days_is_warned_of(own_desk, retention, is_warned):
    file = own_desk.write("brief", agents={"a": {"command": ["cat"]}}, service={"retention": retention})

    assert any("30 seconds" in each for each in deploying.prepare(file).warnings) == is_warned
