import re
import shlex
import stat
from pathlib import Path

import jwt
import pytest

from felix_broker.client.agent import connect
from felix_broker.core.errors import Refused
from tests.cli.terminal import on_terminal


@pytest.mark.slow
def test_a_run_lives_and_is_deleted_with_its_tokens_within_its_tenant(stack):
    tenant = ("--tenant", "cli-acme")
    assert stack.json("run", "create", "Life", "--goal", "Ship", "--ttl", "2m", "--rate", 0, *tenant)["run"] == "life"
    token_file = Path(stack.json("agent", "add", "life", "w1", "--role", "worker", *tenant)["token_file"])
    assert stack.cli("run", "show", "life").returncode == 1
    stack.json("run", "end", "life", *tenant)

    shown = stack.json("run", "show", "life", *tenant)
    assert (shown["goal"], shown["ttl_ms"], shown["rate_per_s"], shown["ended"]) == ("Ship", 120_000, 0, True)
    assert re.search(r"life +ended .*Ship", stack.cli("run", "list", *tenant).stdout)

    stack.json("run", "delete", "life", *tenant)
    assert not token_file.exists()
    assert stack.json("run", "list", *tenant) == []


def test_on_a_terminal_delete_asks_first(stack, run):
    assert on_terminal(stack, "run", "delete", run, typed="n\n")[0] == 1
    code, shown = on_terminal(stack, "run", "delete", run, typed="y\n")
    assert code == 0
    assert "Deleted" in shown


async def test_tokens_are_saved_privately_and_can_be_rotated_and_revoked(stack, run):
    added = stack.json("agent", "add", run, "W1", "--role", "Worker", "--expires", "1h")
    path = Path(added["token_file"])
    assert (path.read_text().strip(), stat.S_IMODE(path.stat().st_mode)) == (added["token"], 0o600)
    assert "exp" in jwt.decode(added["token"], options={"verify_signature": False})

    said = stack.cli("agent", "rotate", run, "w1").stdout
    token = path.read_text().strip()
    assert str(path) in said
    assert token not in said
    async with connect(token, join=False) as agent:
        assert (await agent.status())["name"] == "w1"
        stack.json("agent", "revoke", run, "w1")
        with pytest.raises(Refused):
            await agent.status()
    assert re.search(r"w1 +worker +revoked", stack.cli("agent", "list", run).stdout)


async def test_show_gives_the_causes_and_a_command_that_mends_them(stack, operator, run, worker_token):
    first = "-it's $odd"
    chain = [{"id": first, "title": "A"}, {"id": "b", "title": "B", "after": first}]
    await operator.task_post([*chain, {"id": "c", "title": "C", "after": "b"}])
    async with connect(worker_token) as worker:
        await worker.task_fail(await worker.task_claim(wait_s=30), "disk full", retry=False)
    await operator.task_wait()

    shown = stack.cli("run", "show", run).stdout
    assert "w1 failed: disk full" in shown
    assert "stuck behind" in shown
    _, *mend = shlex.split(re.search(r"To free them: (.*)", shown)[1])
    assert stack.cli(*mend).returncode == 0
    assert (await operator.task_list(tasks=[first]))[0].status == "ready"


async def test_an_agents_text_cannot_drive_the_terminal(stack, operator, run, worker_token):
    text = "[blink]x[/nope] \x1b]0;title\x07 \x1b[2J \x9b2J \u202e"
    await operator.task_post([{"id": "[red]a", "title": text, "body": text, "meta": {text: text}}])
    async with connect(worker_token) as worker:
        await worker.task_fail(await worker.task_claim(wait_s=30), text, retry=False)

    for command in (["run", "show", run], ["task", "list", run], ["task", "show", run, "[red]a"], ["log", run]):
        code, shown = on_terminal(stack, *command)
        without_colours = re.sub(r"\x1b\[[0-9;]*m", "", shown)
        assert code == 0
        assert without_colours != shown
        assert r"[blink]x[/nope] \x1b]0;title\x07" in without_colours
        assert without_colours.replace("\r\n", "").isprintable()
