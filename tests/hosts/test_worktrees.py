"""Claude Code runs the main checkout's key helper and hooks in every worktree. `test_real_hosts` shows that it does."""

import json
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.hosts.conftest import git, snapshot
from tests.mcp.window import Window


@pytest.fixture
def annex(repository):
    git(repository, "worktree", "add", repository.with_name("annex"))
    return repository.with_name("annex")


def settings(root):
    return json.loads((root / ".claude/settings.local.json").read_text())


def payer(repository, folder):
    return subprocess.check_output(settings(repository)["apiKeyHelper"], shell=True, cwd=folder, text=True)


def invite(joined):
    return Path(joined["token_file"]).read_text()


@pytest.mark.parametrize("order", [1, -1])
def test_a_planner_in_another_worktree_is_not_charged_to_the_workers(join, repository, annex, order):
    before = snapshot(repository.parent)
    options = {repository: ["--budget", "2"], annex: ["--role", "planner"]}

    joined = {root: join("claude-code", *options[root], folder=root) for root in [*options][::order]}

    for root in options:
        assert payer(repository, root) == payer(repository, root / "src") == invite(joined[root])
        assert join("claude-code", *options[root], folder=root)["changed"] == []
    assert "through the broker" in [*joined.values()][-1]["notes"][0]
    join("claude-code", "--undo", folder=annex)
    assert payer(repository, annex) == invite(joined[repository])
    join("claude-code", "--undo")
    assert snapshot(repository.parent) == before


@pytest.mark.parametrize("options", [["--role", "viewer"], ["--role", "planner", "--max", "1"]])
def test_the_main_checkout_pays_for_an_invite_that_cannot_spend_and_join_says_so(join, repository, annex, options):
    workers = join("claude-code", "--budget", "2")
    join("claude-code", "--role", "planner", folder=annex)

    assert "charged to the main checkout's budget" in join("claude-code", *options, folder=annex)["notes"][0]
    assert payer(repository, annex) == invite(workers)


def test_a_budget_that_holds_only_at_a_worktrees_root_says_so(join, annex):
    assert "no budget" in join("claude-code", "--budget", "2", folder=annex)["notes"][0]


@pytest.mark.slow
async def test_of_the_hooks_that_a_planners_window_runs_exactly_one_answers(stack, run, repository, annex):
    stack.json("join", run.name, "--host", "claude-code", cwd=repository)
    planner = stack.json("join", run.name, "--host", "claude-code", "--role", "planner", cwd=annex)
    await (await run.agent("rival")).lease_take([str(repository / "till.py")])
    edit = {"hook_event_name": "PreToolUse", "tool_name": "Write", "tool_input": {"file_path": str(annex / "till.py")}}

    with Window(planner["token_file"], annex) as window:

        def decision(root, started_in):
            command = settings(root)["hooks"]["PreToolUse"][0]["hooks"][0]["command"]
            said = window.shell(f"CLAUDE_PROJECT_DIR={shlex.quote(str(started_in))} {command}", json.dumps(edit)).stdout
            return said and json.loads(said).get("hookSpecificOutput", {}).get("permissionDecision", said)

        assert [decision(repository, annex), decision(annex, annex)] == ["", "deny"]
        assert decision(repository, annex / "src") == "deny"
        assert "no running felix-mcp" in decision(repository, repository)
