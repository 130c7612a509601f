"""Whom `agents-tool` acts as when a task's command calls it."""

import json

import pytest

from felix_broker.core.errors import Refused


@pytest.fixture
async def other(stack, new_run):
    return (await new_run(stack)).name


async def test_without_a_token_an_agents_command_says_once_that_it_is_the_operator(tool, run, monkeypatch):
    quiet = await tool("task", "list", run)
    monkeypatch.setenv("FELIX_AGENT", "w1")

    for command in (("task", "list", run), ("view", run, "--json"), ("run", "list"), ("admin-token",)):
        done = await tool(*command)
        assert (done.exit_code, done.stderr) == (
            0,
            "Acting as this machine's operator, not as w1: FELIX_AGENT is set, but FELIX_TOKEN holds no token.\n",
        )
    assert (quiet.stderr, quiet.stdout) == ("", await tool.text("task", "list", run))


async def test_an_agents_command_that_inherits_an_admins_token_says_so(tool, run, stack, monkeypatch):
    monkeypatch.setenv("FELIX_AGENT", "w1")

    done = await tool("task", "list", run, token=stack.home.admin_token("default"))

    assert (done.exit_code, done.stderr) == (
        0,
        "Acting as the operator, not as w1: FELIX_TOKEN holds an admin's token.\n",
    )


async def test_a_token_for_another_run_or_tenant_is_passed_over_aloud(tool, run, other, stack, worker_token):
    done = await tool("board", "put", other, "k", "v", "--json", token=worker_token)
    assert json.loads(done.stdout)["author"] == "operator"
    assert done.stderr == (
        f"Acting as this machine's operator: "
        f"FELIX_TOKEN holds the token of w1 in run {run}, which does not cover this.\n"
    )

    done = await tool("task", "list", run, "--tenant", "default", token=stack.home.admin_token("acme"))
    assert (done.exit_code, done.stderr.count("\n")) == (0, 1) and "another tenant, acme" in done.stderr
    assert (await tool("task", "list", run, token=worker_token)).stderr == ""
    assert (await tool("admin-token", token="damaged")).exit_code == 0


async def test_with_its_token_an_agents_command_is_never_the_operator(own_stack, new_run, tool, tmp_path, monkeypatch):
    mine, other = await new_run(own_stack), await new_run(own_stack)
    tool, token, run = type(tool)(own_stack), await mine.token("w1"), mine.name
    await tool.text("backup", tmp_path / "saved")
    await tool.text("run", "export", run, tmp_path / "run.zip")
    monkeypatch.setenv("FELIX_AGENT", "w1")
    monkeypatch.chdir(tmp_path)
    commands = [
        *("admin-token", "up", "serve", "down", "demo --headless", "view", "backup new", "restore saved"),
        *("run create new", "run list", "run prune --older-than 1s", "run import run.zip --as new"),
        *(f"run {verb} {run}" for verb in ("verify", "rebuild", "views", "delete")),
        *(f"run export {run} new.zip", f"task list {run} --tenant acme", f"view {other.name}"),
        *(f"task post {other.name} x", f"join {other.name} --host codex"),
    ]

    for command in commands:
        done = await tool(*command.split(), token=token)
        assert (done.exit_code, done.stdout) == (1, ""), command
        assert done.stderr.startswith(f"Error (denied): This command runs as w1 in run {run}, because"), command

    leasing = own_stack.cli(
        "lease", "run", other.name, "k", "--", "true", env={"FELIX_AGENT": "w1", "FELIX_TOKEN": token}
    )
    assert leasing.returncode == 1 and "This command runs as w1" in leasing.stderr
    assert (await tool.json("board", "put", run, "shared/k", "v", token=token))["author"] == "w1"
    assert (await tool("admin-token", token="damaged")).exit_code == 1
    assert (await tool("down", "--help", token=token)).exit_code == 0
    assert not await other.operator.task_list()
    with pytest.raises(Refused):
        await mine.admin.operator_token("new")
