"""The set `delegate`."""

import asyncio
import os
import re
import subprocess
import sys

import pytest

from agents_run.tools.delegate import DEPTH
from felix_agents import connect_admin
from tests.sandbox.conftest import MODEL
from tests.support.provider import Reply

UPPER = {"command": ["tr", "a-z", "A-Z"], "description": "Shouts."}


def team(shop, tools=("delegate",), **others):
    ada = {"model": MODEL, "tools": list(tools)} | others.pop("ada", {})
    (shop.folder / "first.py").write_text(
        "from felix_agents import pattern\n@pattern('first')\nasync def first(swarm, options):\n"
        "    return await swarm.ask('job', 'ada', 'Job', swarm.input)\n"
    )
    shop.write(plugins=["first.py"], pattern="first", agents={"ada": ada} | others)


def give(to, task, **more):
    return "delegate", {"to": to, "task": task} | more


async def test_a_task_is_given_to_another_agent_and_waited_for_or_collected_later(shop):
    team(shop, loud=UPPER)

    now, _, later, other = await shop.play(
        give("loud", "now"),
        give("Loud", "later", wait=False),
        lambda said: ("delegate_collect", {"id": re.search(r"d1-\w+", said[1])[0]}),
        ("delegate_collect", {"id": "job"}),
    )

    assert (now, later) == ("NOW\n", "LATER\n") and "no such task" in other
    assert "loud (Shouts.)" in str(shop.model.requests[0].body["tools"])
    assert [(each["by"], each["queue"]) for each in await shop.records("task_posted")][1:] == [("ada", "loud")] * 2


async def test_a_failure_comes_back_with_its_reason_and_grants_say_to_whom(shop):
    failing = {"command": ["sh", "-c", "echo No ink. >&2; exit 1"]}
    team(shop, ada={"grants": {"task.post": ["press"]}}, press=failing, loud=UPPER)

    failed, denied = await shop.play(give("press", "print"), give("loud", "shout"))

    assert (
        "is dead" in failed
        and "No ink." in failed
        and denied == "permission_denied: You may delegate to press, not to 'loud'."
    )
    assert [each["command"] for each in await shop.records("refused")] == ["task_post"]


@pytest.mark.parametrize("tools", [["delegate"], ["delegate", "shell"]])
@pytest.mark.parametrize("partner", ["ada", "bob"])
async def test_agents_that_pass_work_to_each_other_reach_the_limit_and_never_deadlock(shop, tools, partner):
    team(shop, tools, ada={"prompt": f"Ask {partner}."}, bob={"model": MODEL, "tools": tools, "prompt": "Ask ada."})
    touch = [("exec", {"command": "echo >>turns"})] * ("shell" in tools)

    def respond(request):
        call = give(re.search(r"Ask (\w+)\.", request.system)[1], "Pass it on.")
        return Reply(f"<{request.tool_results[len(touch)]}>") if request.turn else Reply(calls=[*touch, call, *touch])

    shop.provider(respond)

    said = await shop.go("Pass it on.")

    assert said.startswith("<" * (DEPTH + 1) + "permission_denied") and "Do it yourself" in said
    assert len(await shop.records("task_claimed")) == len(await shop.done()) == DEPTH + 1
    if touch:
        assert (shop.project / "turns").read_text() == "\n" * 2 * (DEPTH + 1)


async def test_while_an_agent_waits_its_jobs_are_stopped_and_its_delegate_may_write(shop):
    team(shop, ["delegate", "shell"], bob={"model": MODEL, "tools": ["shell"], "prompt": "You are Bob."})
    scribble = ("exec", {"command": "while :; do echo >>ticks; sleep .005; done", "background": True})
    grows = ("exec", {"command": "touch ticks; n=$(wc -l <ticks); until [ $(wc -l <ticks) -gt $n ]; do :; done"})
    watch = ("exec", {"command": "n=$(wc -l <ticks); sleep .3; echo $(($(wc -l <ticks) - n)) new"})

    def respond(request):
        script = [watch] if "You are Bob." in request.system else [scribble, grows, give("bob", "Watch."), grows]
        return Reply("|".join(request.tool_results)) if request.turn else Reply(calls=script)

    shop.provider(respond)

    assert (await shop.go("Go.")).split("|")[2:] == ["0 new\n[Exit code 0.]", "[Exit code 0.]"]
    assert [each["by"] for each in await shop.records("lease_taken")] == ["ada", "bob", "ada"]


async def test_any_exec_worker_can_serve_a_queue_and_one_that_nobody_serves_is_not_waited_for_forever(shop):
    team(shop, ada={"grants": {"task.post": ["gpu", "empty"]}, "limits": {"tool_seconds": 1}})
    async with connect_admin(shop.stack.home.admin_token("default")) as admin:
        await admin.run_create(shop.run)
    token = (await (await shop.operator()).agent_add("far", "worker"))["token"]
    command = [sys.executable, "-m", "agents_run", "exec", "--queue", "gpu", "--", "rev"]

    with subprocess.Popen(command, env=os.environ | {"FELIX_TOKEN": token}) as worker:
        try:
            _, served, unserved = await shop.play(
                give("gpu", "noreh", wait=False),
                lambda said: ("delegate_collect", {"id": re.search(r"d1-\w+", said[0])[0], "wait_s": 60}),
                give("empty", "Anybody?"),
            )
        finally:
            worker.terminate()
            await asyncio.to_thread(worker.wait)

    assert served.strip() == "heron" and "Nobody has taken it yet" in unserved
