import asyncio
import json
import os
import signal
import subprocess
import time

import pytest
from fastmcp import Client
from fastmcp.client.transports import StdioTransport

from felix_mcp import calls
from felix_mcp.own_seat import OwnSeat
from felix_mcp.tools import TOOLS
from tests.mcp.host import FELIX_MCP
from tests.support.waiting import until


def test_a_claim_is_held_through_five_ttls_without_a_call(new_team):
    team = new_team(ttl_s=1)
    team.post("slow")
    host = team.host("w1")
    host.call("task_claim")

    time.sleep(5)  # the silence is what is tested

    assert team.records("task_lapsed") == team.records("task_released") == []
    assert host.call("task_complete", task="slow", result="at last")["status"] == "done"


@pytest.mark.parametrize("ending", ["SIGINT", "SIGTERM", "EOF"])
def test_a_process_that_is_told_to_stop_hands_back_its_claim_even_in_the_middle_of_a_wait(new_team, ending):
    team = new_team(ttl_s=600)
    team.post("a")
    host = team.host("w1")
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


def test_tools_say_that_the_broker_is_down_and_recover_by_themselves(new_team, own_stack):
    team = new_team(own_stack, ttl_s=2)
    team.post("a")
    team.token_file("late")
    early = team.host("early")
    early.call("task_claim")
    own_stack.kill_broker()

    completing = early.begin_call("task_complete", task="a", result="kept")
    late = team.host("late")
    assert "task_claim" in late.tools()
    assert late.refusal("status").startswith("unavailable: ")
    assert early.outcome(completing)[1].startswith("unavailable: ")

    own_stack.start()
    assert late.call("status")["name"] == "late"
    time.sleep(4)  # two TTLs, in which a claim that is no longer named would be released
    assert early.call("task_complete", task="a", result="kept")["status"] == "done"


def test_a_second_process_for_one_agent_is_refused_until_the_first_has_gone(new_team):
    team = new_team(ttl_s=1)
    first = team.host("w1")
    first.call("status")
    second = team.host("w1")

    assert "task_post" not in second.tools()
    assert second.refusal("status").startswith("held: ")
    first.process.kill()
    until(lambda: team.records("agent_lost"), "the first session lapses")
    assert second.call("status")["name"] == "w1"


def test_a_stock_client_can_work_with_the_token_in_the_environment(new_team, tmp_path):
    env = os.environ | {"FELIX_TOKEN": new_team().token_file("w1").read_text()}
    (tmp_path / ".env").write_text("FASTMCP_LOG_LEVEL=nonsense\n")

    async def status():
        transport = StdioTransport(FELIX_MCP[0], list(FELIX_MCP[1:]), env=env, cwd=str(tmp_path), keep_alive=False)
        async with Client(transport) as client:
            assert "task_post" not in [tool.name for tool in await client.list_tools()]
            return json.loads((await client.call_tool("status")).content[0].text)

    assert asyncio.run(status())["name"] == "w1"


def test_a_wait_ends_at_the_cap_however_long_was_asked(new_team, monkeypatch):
    monkeypatch.setattr(calls, "LONGEST_WAIT_S", 0.2)
    token = new_team().token_file("w1").read_text()

    async def claim():
        own = OwnSeat(token)
        try:
            return await calls.call(TOOLS["task_claim"], own, {"wait_s": 10**6})
        finally:
            await own.leave()

    assert json.loads(asyncio.run(claim()).text)["task"] is None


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
