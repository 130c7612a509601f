"""Real Claude Code and Codex, with nothing but what `join` wrote, a scripted model and a network of loopback alone."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from felix_broker.local.install import ensure_server
from tests.hosts.conftest import git
from tests.support.hosts import installed_hosts

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]

SEALED = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
CLAIM = ("mcp__felix__task_claim", {})
FINISH = [
    ("mcp__felix__board_put", {"key": "shared/cart", "value": "It adds up now."}),
    ("mcp__felix__task_complete", {"task": "cart", "result": "Mended."}),
]


@pytest.fixture(scope="session")
def programs():
    if not all(map(shutil.which, ("npm", "unshare", "ip"))) or subprocess.run([*SEALED, "true"]).returncode:
        pytest.skip("needs npm, and permission to make a network namespace with unshare and ip")
    return installed_hosts()


@pytest.fixture(params=["root", "subfolder", "worktree"])
def window(request, repository):
    """The folder in which the user types both `join` and the host's name."""
    if request.param == "worktree":
        git(repository, "worktree", "add", repository.with_name("annex"))
    return {"root": repository, "subfolder": repository / "src", "worktree": repository.with_name("annex")}[
        request.param
    ]


@pytest.fixture
def play(programs, repository, window, tmp_path, monkeypatch):
    monkeypatch.setenv("FELIX_NATS_SERVER", str(ensure_server().path))

    def play(host, script):
        scene = {"host": host, "script": script, "programs": programs, "repository": repository, "window": window}
        scene["path"] = f"{Path(shutil.which('node')).parent}:/usr/bin:/bin"
        done = subprocess.run(
            [*SEALED, sys.executable, "-m", "tests.hosts.sealed", tmp_path],
            input=json.dumps(scene, default=str),
            cwd=Path(__file__).parents[2],
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        report = json.loads(done.stdout)
        assert report["interfaces"] == ["lo"]
        assert report["exit"] == 0, report["output"]
        return report

    return play


def assert_the_work_was_recorded(report):
    assert "task_claim" in json.dumps(report["tools"]), report["output"]
    assert (report["task"]["status"], report["task"].get("result")) == ("done", "Mended."), report["results"]
    assert (report["entry"]["value"], report["entry"]["author"]) == ("It adds up now.", "worker-1"), report["results"]


def test_claude_code_does_a_task_and_writes_only_what_no_other_agent_has_leased(play, window):
    writes = [("Write", {"file_path": window / name, "content": "mended\n"}) for name in ("till.py", "cart.py")]

    report = play("claude-code", [CLAIM, *writes, *FINISH])

    assert_the_work_was_recorded(report)
    assert "cart.py" in report["results"][0]
    assert "rival" in report["results"][1]
    assert not (window / "till.py").exists()
    assert (window / "cart.py").read_text() == "mended\n"


def test_codex_does_a_task(play):
    assert_the_work_was_recorded(play("codex", [CLAIM, *FINISH]))


@pytest.mark.parametrize("folder", [".", "src"])
def test_a_planner_in_another_worktree_has_its_own_spending_and_hooks(programs, repository, folder, monkeypatch):
    monkeypatch.setenv("FELIX_NATS_SERVER", str(ensure_server().path))
    git(repository, "worktree", "add", repository.with_name("annex"))
    command = [*SEALED, sys.executable, "-m", "tests.hosts.sealed_worktrees", repository, folder, programs]

    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert report["interfaces"] == ["lo"]
    for role in ("planner", "worker"):
        assert f'"name":"{role}-' in report[role]["results"][0], report[role]
        assert report[role]["results"][1].count("rival has leased this file") == 1, report[role]
        assert "no running felix-mcp" not in report[role]["output"]
    assert report["planner"]["spent"] == {"planner": 300, "worker": 0}
    assert report["worker"]["spent"] == {"planner": 300, "worker": 300}


@pytest.mark.parametrize("host", ["claude-code", "codex"])
def test_a_host_that_would_never_stop_is_stopped_by_its_budget(programs, host, tmp_path, monkeypatch):
    monkeypatch.setenv("FELIX_NATS_SERVER", str(ensure_server().path))
    command = [*SEALED, sys.executable, "-m", "tests.proxy.sealed", tmp_path.resolve(), host, programs]

    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert "has a limit of $0.30" in report["output"], report["output"]
    assert report["requests"] == 3
    assert [call["microusd"] for call in report["calls"]] == [50_000] * 3
    assert [call.get("follows") for call in report["calls"][1:]] == [call["offset"] for call in report["calls"][:-1]]
