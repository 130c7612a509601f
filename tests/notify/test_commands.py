"""`agents-tool notify`, and who may use it."""

import json
import sys

import pytest

from felix_agents import Refused
from felix_broker.core import limits
from felix_broker.local.home import Home
from felix_broker.service import senders
from tests.notify.test_delivery import kill
from tests.support.waiting import until, until_gone
from tests.support.webhook import SECRET, is_signed

KEEP = "import json, os, sys; print(json.dumps([json.load(sys.stdin), dict(os.environ)]), file=open('told', 'a'))"


def told(folder):
    file = folder / "told"
    return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []


async def test_a_command_gets_the_event_on_stdin_in_its_folder_with_only_the_variables_named(run, stack, tmp_path):
    env = {"CHANNEL": "builds", "OTHER_SECRET": "not for it"}
    arguments = ["--run", run.name, "--events", "dead,budget", "--env", "CHANNEL", "--json"]
    added = stack.json("notify", "add", *arguments, "--", sys.executable, "-c", KEEP, env=env, cwd=tmp_path)

    await kill(run, "a", reason="$(touch made) <b>")
    [(event, variables)] = until(lambda: told(tmp_path), "the command has run")

    assert added["events"] == ["dead", "budget"] and event["data"]["reason"] == "$(touch made) <b>"
    assert (variables["CHANNEL"], variables["FELIX_EVENT"], variables["FELIX_TEXT"]) == (
        "builds",
        "dead",
        event["text"],
    )
    assert "<b>" in event["text"] and "OTHER_SECRET" not in variables and not (tmp_path / "made").exists()


async def test_a_webhook_is_added_with_a_new_secret_tried_listed_and_removed(tool, tenant, hook):
    mine = ("--tenant", tenant)
    added = await tool.json("notify", "add", "--url", hook.address, "--stalled-after", "30m", *mine)

    assert "took the event" in await tool.text("notify", "test", added["id"], *mine)
    assert is_signed(hook.seen[0], added["secret"]) and hook.taken[0]["event"] == "test"
    hook.status = 401
    failed = await tool("notify", "test", added["id"], *mine)
    assert failed.exit_code == 1 and "status 401" in failed.stdout
    listed = await tool.text("notify", "list", *mine)
    assert listed.splitlines()[1].split() == [added["id"], "every", "run", f"{hook.url}/…", "all", "ok"]
    await tool.text("notify", "remove", added["id"], *mine)
    assert await tool.json("notify", "list", *mine) == []


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "Give one of --url"),
        (["my-run", "--url", "http://127.0.0.1:1"], "A run is named with --run"),
        (["--url", "ftp://127.0.0.1"], "url: it must be an http"),
        (["--url", "http://[::1/hook"], "url: it must be an http"),
        (["--url", "http://127.0.0.1:port/"], "url: it must be an http"),
        (["--url-env", "UNSET_VARIABLE"], "UNSET_VARIABLE is not set"),
        (["--url", "http://127.0.0.1:1", "--secret-env", "FELIX_HOME"], "secret: it must be whsec_"),
        (["--url", "http://127.0.0.1:1", "--events", "aproval"], "Did you mean 'approval'"),
        (["--url", "http://127.0.0.1:1", "--run", "nowhere"], "There is no run 'nowhere'"),
        (["no-such-program"], "there is no such program"),
    ],
)
async def test_a_mistake_is_named(tool, tenant, arguments, words):
    assert words in (await tool.error("notify", "add", "--tenant", tenant, *arguments))["message"]


async def test_no_agent_can_set_one(run, stack, hook):
    token = await run.token("boss", "operator")

    for env in ({"FELIX_TOKEN": token}, {"FELIX_AGENT": "w1"}):
        for scope in ([], ["--run", run.name]):
            done = stack.cli("notify", "add", "--url", hook.address, *scope, env=env)
            assert done.returncode == 1 and "denied" in done.stderr
    with pytest.raises(Refused, match="no command 'notify_add'"):
        await (await run.connect(token)).call("notify_add", url=hook.address)
    assert await run.admin.notify_list(run.name) == []


async def test_an_admin_token_alone_can_add_a_webhook_and_no_command(run, stack, tenant, hook, tmp_path):
    elsewhere = Home(tmp_path / "another-home")
    env = {"FELIX_TOKEN": stack.home.admin_token("default"), "FELIX_HOME": str(elsewhere.path), "KEY": SECRET}
    program = {"tenant": "default", "command": ["true"], "folder": "/", "env": {}}
    of_another_tenant = stack.home.seal_command(stack.home.admin_token(tenant), ["true"], tmp_path, {})

    refused = stack.cli("notify", "add", "--run", run.name, "--", "true", env=env)
    assert refused.returncode == 1 and "does not hold that broker's keys" in refused.stderr
    for forged in (json.dumps(program), elsewhere.keys().seal(program), of_another_tenant):
        with pytest.raises(Refused, match="takes the keys of the broker's home"):
            await run.admin.call("notify_add", run=run.name, command=forged)
    added = stack.json("notify", "add", "--run", run.name, "--url", hook.address, "--secret-env", "KEY", env=env)
    assert "secret" not in added and [each["id"] for each in await run.admin.notify_list(run.name)] == [added["id"]]


async def test_a_command_that_fails_or_hangs_says_so_and_leaves_nothing_behind(tmp_path, monkeypatch):
    def send(line):
        program = {"command": ["/bin/sh", "-c", line], "folder": str(tmp_path), "env": {}}
        return senders.send(program, {"event": "test", "run": None, "text": "Hello."})

    assert await send("echo no such channel >&2; exit 3") == "It exited with 3: no such channel"
    monkeypatch.setattr(limits, "DELIVERY_S", 2)
    assert await send("sleep 100 & echo $! >child; wait") == "It did not finish within 2 s."
    until_gone(int((tmp_path / "child").read_text()))
