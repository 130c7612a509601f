import codecs
import json
import os
import tomllib
from pathlib import Path

import pytest

from felix_mcp.hosts.table import HOSTS
from tests.hosts.conftest import git, snapshot, write


@pytest.mark.parametrize("host", HOSTS)
def test_joining_from_a_subfolder_is_unseen_by_git_safe_to_repeat_and_undone_exactly(join, repository, host):
    before = snapshot(repository)

    first = join(host, folder=repository / "src")

    text = (repository / HOSTS[host].file).read_text()
    server = (tomllib if host == "codex" else json).loads(text)[HOSTS[host].servers_key]["felix"]
    assert Path(server["command"]).is_absolute() and os.access(server["command"], os.X_OK)
    assert server["args"][-2:] == ["--token-file", first["token_file"]]
    assert Path(first["token_file"]).read_text().strip() not in str(snapshot(repository))
    assert git(repository, "status", "--porcelain").stdout == ""
    joined = snapshot(repository)
    again = join(host)
    assert (again["invite"], again["changed"], snapshot(repository)) == (first["invite"], [], joined)
    join(host, "--undo")
    assert snapshot(repository) == before


def test_a_tracked_file_from_windows_keeps_its_form_and_its_owner_is_warned(join, repository):
    text = '\ufeff{\r\n\t// ours\r\n\t"servers": {\r\n\t\t"db": {"command": "café"},\r\n\t},\r\n}'
    file = write(repository / ".vscode/mcp.json", text, 0o640)
    git(repository, "add", ".")
    before = snapshot(repository)

    assert "leave it out of your commits" in join("vscode")["notes"][0]

    data = file.read_bytes()
    assert data.startswith(codecs.BOM_UTF8 + b"{\r\n\t// ours") and b'\r\n\t\t"felix": {\r\n\t\t\t"command"' in data
    assert data.count(b"\n") == data.count(b"\r\n")
    join("vscode", "--undo")
    assert snapshot(repository) == before


def test_undo_keeps_what_was_edited_meanwhile_even_across_a_change_of_role(join, repository):
    own = {"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "say done"}]}]}}
    file = write(repository / ".claude/settings.local.json", json.dumps(own))
    join("claude-code")
    settings = json.loads(file.read_text())
    settings["permissions"]["allow"].append("Bash(ls)")
    file.write_text(json.dumps(settings, indent=4))

    join("claude-code", "--role", "planner")
    assert len(json.loads(file.read_text())["hooks"]["Stop"]) == 2
    assert "join.worker" not in file.read_text()
    join("claude-code", "--undo")

    assert json.loads(file.read_text()) == own | {"permissions": {"allow": ["Bash(ls)"]}}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{\n"a": 1\n"b": 2}', "line 3"),
        ("[]", "top level"),
        ('{"permissions": {"allow": "Bash"}}', "permissions.allow is not a list"),
        ('{"hooks": {}, "hooks": {}}', "repeated"),
        ("{\0}\0", "UTF-8"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_before_anything_changes(tool, name, repository, text, cause):
    write(repository / ".claude/settings.local.json", text)
    before = snapshot(repository)

    message = tool("join", name, "--host", "claude-code")["error"]["message"]

    assert "settings.local.json" in message and cause in message
    assert snapshot(repository) == before
    assert name not in [each["run"] for each in tool("run", "list")]


def test_a_file_that_cannot_be_written_leaves_the_others_as_they_were(tool, name, repository):
    write(repository / ".claude", "a file where a folder belongs")
    before = snapshot(repository)

    assert "cannot be written" in tool("join", name, "--host", "claude-code")["error"]["message"]
    assert snapshot(repository) == before


def test_an_invite_is_replaced_only_when_it_is_revoked_or_its_terms_change(join, tool, name):
    first = join("codex", "--max", "3", "--expires", "1h")["invite"]
    assert join("codex", "--max", "3", "--expires", "1h")["invite"] == join("gemini")["invite"] == first

    larger = join("codex", "--max", "9")
    assert (larger["max_agents"], first in larger["notes"][0]) == (9, True)
    tool("agent", "uninvite", name, larger["invite"])
    assert join("codex")["invite"] not in (first, larger["invite"])


def test_an_ended_run_cannot_be_joined(join, tool, name):
    join("codex")
    tool("run", "end", name)

    assert "ended" in tool("join", name, "--host", "codex")["error"]["message"]


@pytest.mark.slow
def test_join_starts_the_broker_and_needs_no_repository(idle_stack, tmp_path):
    idle_stack.start()  # so that the home has free ports of its own
    idle_stack.stop()

    done = idle_stack.cli("join", "fresh", "--host", "codex", cwd=tmp_path)

    assert "Created run fresh" in done.stdout and "trust the project" in done.stdout
    assert "no pre-commit guard" in done.stderr
    idle_stack.stop()
    idle_stack.json("join", "fresh", "--host", "codex", "--undo", cwd=tmp_path)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("kind", ["shell", "other language", "link", "disabled", "hooksPath", "shared hooksPath"])
def test_an_existing_hook_runs_as_it_did_and_comes_back(join, repository, kind):
    script = '#!/bin/sh\necho "mine says no" >&2\nexit 1\n'
    hooks = {"hooksPath": repository / ".githooks", "shared hooksPath": repository.with_name("hooks")}.get(kind)
    if hooks:
        git(repository, "config", "core.hooksPath", os.path.relpath(hooks, repository))
    hook = (hooks or repository / ".git/hooks") / "pre-commit"
    if kind == "link":
        hook.symlink_to(os.path.relpath(write(repository / "check", script, 0o755), hook.parent))
    elif kind == "other language":
        write(hook, '#!/usr/bin/env python3\nraise SystemExit("mine says no")\n', 0o755)
    else:
        write(hook, script, 0o644 if kind == "disabled" else 0o755)
    before = snapshot(repository.parent)

    join("cursor", folder=repository / "src")

    assert join("cursor")["changed"] == []
    assert "felix" in hook.read_text()
    assert ("mine says no" in git(repository, "hook", "run", "pre-commit", check=False).stderr) == (kind != "disabled")
    join("cursor", "--undo")
    assert snapshot(repository.parent) == before


@pytest.mark.slow
async def test_the_guard_covers_every_worktree_until_the_last_host_is_undone(stack, new_run, repository):
    # The commands below block the loop on which the rival heartbeats.
    run = await new_run(ttl_s=600)

    def join(folder, host, *options):
        stack.json("join", run.name, "--host", host, *options, cwd=folder, env={"GIT_CONFIG_GLOBAL": os.devnull})

    annex = repository.with_name("annex")
    git(repository, "worktree", "add", annex)
    rival = await run.agent("rival")
    await rival.lease_take([str(repository / "till.py")])
    write(annex / "till.py", "")
    git(annex, "add", ".")
    join(repository, "codex")
    join(annex, "gemini", "--role", "planner")
    assert (annex / ".gemini/settings.json").exists()

    assert "rival" in git(annex, "commit", "-m", "Take it", check=False).stderr
    join(annex, "gemini", "--undo")
    assert git(annex, "commit", "-m", "Take it", check=False).returncode == 1
    join(repository, "codex", "--undo")
    git(annex, "commit", "-m", "Take it")


def test_a_budget_sends_claude_code_through_the_proxy_outlives_new_terms_and_is_undone(join, tool, name, repository):
    file = repository / ".claude/settings.local.json"
    write(file, own := '{"env": {"ANTHROPIC_BASE_URL": "http://127.0.0.1:1"}}')

    first = join("claude-code", "--budget", "2.50")
    second = join("claude-code", "--max", "5")

    settings = json.loads(file.read_text())
    assert settings["env"] == {"ANTHROPIC_BASE_URL": f"{first['proxy_url']}/anthropic"}
    assert second["token_file"] in settings["apiKeyHelper"]
    assert Path(second["token_file"]).read_text().strip() not in file.read_text()
    limits = {each["scope"]: each["limit_microusd"] for each in tool("budget", "show", name)["invites"]}
    assert limits[f"invite/{first['invite']}"] == limits[f"invite/{second['invite']}"] == 2_500_000
    join("claude-code", "--undo")
    assert file.read_text() == own
    assert "no budget would hold" in tool("join", name, "--host", "cursor", "--budget", "1")["error"]["message"]
