import json
import shlex
import subprocess
import sys

import pytest

from felix_agents import Refused
from tests.support.provider import Reply

GPT = {"model": "openai:gpt-4.1-mini"}
DIME = {"dime": {"input": 0, "output": 100}}
CALLER = """
import os, sys, openai
client = openai.OpenAI(max_retries=0)
for _ in range(int(sys.argv[1])):
    client.chat.completions.create(model="dime", max_tokens=300, messages=[{"role": "user", "content": "Hi."}])
print(*(value[::-1] for value in os.environ.values() if "scripted-key" in value), "done")
"""
THREE_TASKS = """
from felix_agents import pattern

@pattern("three")
async def three(swarm, options):
    await swarm.client.task_post([{"id": "dear", "title": "Dear", "queue": "a", "budget_microusd": 1}])
    others = [await swarm.ask(f"other-{n}", "a", "Other") for n in range(2)]
    return " ".join([*others, await swarm.result("dear")])
"""


@pytest.fixture
def provider(bench, monkeypatch):
    provider = bench.provider(lambda _: Reply("paid", output_tokens=300))
    monkeypatch.setenv("FELIX_PROXY_OPENAI_URL", provider.url)
    return provider


def caller(calls):
    return {"command": [sys.executable, "-c", CALLER, str(calls)], "proxy": True}


@pytest.mark.slow
async def test_a_command_behind_the_proxy_is_charged_to_its_task_and_stops_at_the_budget(bench, provider):
    bench.write(budget="0.10", prices=DIME, agents={"a": caller(5)})

    with pytest.raises(Refused, match="budget_exhausted") as out:
        await bench.go("Work")
    operator = await bench.operator()
    assert (await operator.budget_get(task="answer"))["spent_microusd"] == 100 * provider.tally.output_tokens == 90_000
    assert "scripted-key" in provider.requests[0].headers["authorization"]

    bench.stack.json(*shlex.split(out.value.details["raise"][0])[1:])
    assert await bench.go() == "done\n"
    assert {each["attempt"] for each in await bench.records("task_claimed")} == {1}


@pytest.mark.parametrize(
    ("budget", "spec", "warned"),
    [("0.10", {}, True), (None, {"budget": {"tokens": 5}}, True), ("0.10", {"proxy": True}, False), (None, {}, False)],
)
def test_check_and_swarm_warn_when_a_budget_cannot_bind_a_command(bench, budget, spec, warned):
    bench.write(budget=budget, agents={"a": {"command": ["cat"], **spec}})
    check = [sys.executable, "-m", "agents_run", "check", bench.file, "--json"]

    checked, ran = (subprocess.run(each, capture_output=True, text=True) for each in (check, bench.command()))

    assert (checked.returncode, ran.returncode) == (0, 0)
    told = [checked.stderr, ran.stderr, str(json.loads(checked.stdout)["warnings"])]
    assert ["cannot bind a" in each for each in told] == [warned] * 3


@pytest.mark.slow
@pytest.mark.parametrize("agent", [GPT, caller(1)], ids=["model", "command"])
async def test_a_task_whose_own_budget_is_out_waits_while_the_rest_go_on_and_the_advice_names_it(
    bench, provider, agent
):
    bench.file.with_name("three.py").write_text(THREE_TASKS)
    bench.write(budget="5", prices=DIME, plugins=["three.py"], pattern="three", agents={"a": agent})

    with pytest.raises(Refused, match="budget_exhausted") as out:
        await bench.go("Work")

    assert await bench.done() == ["other-0", "other-1"]
    assert out.value.details["raise"] == [f"agents-tool budget set {bench.run} 1.00 --task dear"]
    bench.stack.json(*shlex.split(out.value.details["raise"][0])[1:])
    assert len((await bench.go()).split()) == 3
    assert {each["attempt"] for each in await bench.records("task_claimed")} == {1}


async def test_the_advice_names_every_budget_that_is_too_small(bench, provider):
    bench.write(budget="0.0001", agents={"a": GPT | {"budget": {"tokens": 5}}})
    with pytest.raises(Refused, match="budget_exhausted") as out:
        await bench.go("Work")

    for command in out.value.details["raise"]:
        bench.stack.json(*shlex.split(command)[1:])

    assert await bench.go() == "paid"
