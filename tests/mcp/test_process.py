import asyncio
import json
import os
import signal
import subprocess
import time

import pytest
from fastmcp import Client
from fastmcp.client.transports import StdioTransport

from felix_mcp import calls, stdio_caller
from tests.mcp.host import FELIX_MCP

ENDINGS = ("SIGINT", "SIGTERM", "EOF")


@pytest.fixture(scope="module")
def silent(new_team):
    """A process that claims early in this module, and then makes no call until its last test."""
    team = new_team(ttl_s=1)
    team.post("slow")
    host = team.host("w1")
    host.call("task_claim")
    return team, host, time.monotonic()


@pytest.fixture(scope="module")
def doomed(new_team):
    """Started together, which is quicker than one by one."""
    teams = {ending: new_team(ttl_s=600) for ending in ENDINGS}
    return {ending: (team, team.host("w1")) for ending, team in teams.items()}


@pytest.mark.slow
@pytest.mark.usefixtures("silent")
@pytest.mark.parametrize("ending", ENDINGS)
def test_a_process_that_is_told_to_stop_hands_back_what_it_holds_even_in_the_middle_of_a_wait(doomed, ending):
    team, host = doomed[ending]
    team.post("a")
    host.call("lease_take", keys="a.py")
    host.call("task_claim")
    host.begin_call("task_claim", wait_s=50)
    host.call("status")

    if ending == "EOF":
        host.process.stdin.close()
    else:
        host.process.send_signal(signal.Signals[ending])

    assert host.process.wait(timeout=30) == 0
    assert team.task("a")["status"] == "ready"
    assert [record["cause"] for record in team.records("task_released")] == ["left"]
    assert [record["cause"] for record in team.records("lease_released")] == ["left"]


@pytest.mark.slow
async def test_tools_say_that_the_broker_is_down_and_recover_by_themselves(own_stack, new_run, new_model, monkeypatch):
    monkeypatch.setattr(stdio_caller, "_PATIENCE_S", 1.5)
    run = await new_run(own_stack, ttl_s=1)
    await run.operator.task_post([{"id": "a", "title": "a"}])
    early, late = new_model(await run.token("early")), new_model(await run.token("late"))
    await early.call("task_claim")
    await asyncio.to_thread(own_stack.kill_broker)

    refusals = await asyncio.gather(early.refusal("task_complete", task="a", result="kept"), late.refusal("status"))
    assert all(refusal.startswith("unavailable: ") for refusal in refusals)
    assert await late.callers.grants() is None

    await asyncio.to_thread(own_stack.start)
    await asyncio.sleep(2)  # two TTLs, in which a claim that is no longer named would be released
    assert (await late.call("status"))["name"] == "late"
    assert (await early.call("task_complete", task="a", result="kept"))["status"] == "done"


async def test_a_second_caller_for_one_agent_is_refused_until_the_first_has_gone(stack, new_run, new_model):
    token = await (await new_run(stack, ttl_s=1)).token("w1")
    first, second = new_model(token), new_model(token)
    await first.call("status")

    assert "task.post" not in await second.callers.grants()
    assert (await second.refusal("status")).startswith("held: ")
    await first.callers.leave()
    assert (await second.call("status"))["name"] == "w1"


def test_a_stock_client_can_work_with_the_token_in_the_environment(new_team, tmp_path):
    env = os.environ | {"FELIX_TOKEN": new_team().token_file("w1").read_text()}
    (tmp_path / ".env").write_text("FASTMCP_LOG_LEVEL=nonsense\n")

    async def status():
        transport = StdioTransport(FELIX_MCP[0], list(FELIX_MCP[1:]), env=env, cwd=str(tmp_path), keep_alive=False)
        async with Client(transport) as client:
            assert "task_post" not in [tool.name for tool in await client.list_tools()]
            return json.loads((await client.call_tool("status")).content[0].text)

    assert asyncio.run(status())["name"] == "w1"


async def test_a_wait_ends_at_the_cap_however_long_was_asked(run, new_model, monkeypatch):
    monkeypatch.setattr(calls, "LONGEST_WAIT_S", 0.1)
    model = new_model(await run.token("w1"))

    assert (await model.call("task_claim", wait_s=10**6))["task"] is None
    assert (await model.call("message_ask", to="operator", body="Well?", wait_s=10**6))["reply"] is None


@pytest.mark.parametrize(
    ("arguments", "env", "clue"),
    [
        ([], {}, "No token was given"),
        (["--token-file", "missing.token"], {}, "cannot be read"),
        (["--token-file", "${HOME}/w1.token"], {}, "did not expand ${HOME}"),
        ([], {"FELIX_TOKEN": "${FELIX_TOKEN}"}, "did not expand ${FELIX_TOKEN}"),
        ([], {"FELIX_TOKEN": "hello"}, "not a Felix token"),
    ],
)
def test_without_a_usable_token_it_says_why_and_exits(arguments, env, clue):
    done = subprocess.run([*FELIX_MCP, *arguments], env=os.environ | env, input="", capture_output=True, text=True)

    assert (done.returncode, done.stdout) == (1, "")
    assert clue in done.stderr and "Traceback" not in done.stderr


@pytest.mark.slow
def test_a_claim_is_held_through_five_ttls_without_a_call(silent):
    team, host, claimed_at = silent
    time.sleep(max(claimed_at + 5 - time.monotonic(), 0))  # the silence is what is tested

    assert team.records("task_lapsed") == team.records("task_released") == []
    assert host.call("task_complete", task="slow", result="at last")["status"] == "done"
