import asyncio
import json
import os
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from agents_tool.demo.director import run_demo
from agents_tool.demo.terminal import Terminal
from felix_agents import connect, connect_admin
from felix_broker.core.wording import sentence
from tests.support.stack import AGENTS_TOOL
from tests.support.waiting import is_alive, until_gone

SECRET = "AKIA" + "Q7ZX91LM" * 2


async def records(stack, run):
    async with connect_admin(stack.home.admin_token("default")) as admin:
        token = await admin.operator_token(run)
    async with connect(token, join=False) as operator:
        return [record async for record in operator.log()]


def snapshot(folder):
    return {path: (path.lstat().st_mtime_ns, path.lstat().st_size) for path in [folder, *folder.rglob("*")]}


@pytest.fixture
def project(tmp_path):
    files = {
        "app.py": f"try:\n    key = '{SECRET}'  # TODO: move {SECRET}\nexcept Exception:\n    pass\n".encode(),
        "broken.py": b"def (",
        "json.py": b"raise SystemExit('a worker imported the code under review')",
        "café menu.txt": b"FIXME caf\xe9",
        "a`b\n# \x1b[2J.txt": b"TODO \x1b[2J``<b>",
        "image.png": b"\x89PNG\0",
        "empty.txt": b"",
        "huge.log": b"x" * 2_000_000,
        ".git/notes": b"TODO hidden",
        "node_modules/x.js": b"TODO hidden",
        "myenv/pyvenv.cfg": b"TODO hidden",
        "../outside/notes": b"TODO hidden",
    }
    if sys.platform == "linux":
        files[os.fsdecode(b"latin\xe9.txt")] = b"TODO rename"
    folder = tmp_path / "project"
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    (folder / "link").symlink_to(tmp_path / "outside")
    os.mkfifo(folder / "pipe")
    return folder


async def test_the_demo_reviews_a_messy_folder_though_a_worker_dies(stack, project):
    before = snapshot(project)
    done = stack.cli("demo", project, "--headless", "--json", env={"PYTHONSAFEPATH": "1"}, cwd=project)
    assert done.returncode == 0, done.stderr
    outcome = json.loads(done.stdout)
    report, log = Path(outcome["report"]).read_text(), await records(stack, outcome["run"])

    assert (outcome["tasks"], outcome["done"], outcome["dead"]) == (outcome["files"] + 6, outcome["files"] + 5, 1)
    results = Counter(record["task"] for record in log if record["kind"] == "task_done")
    assert list(results.values()) == [1] * outcome["done"]
    assert any(record["kind"] == "task_lapsed" and record["agent"] == "damson" for record in log)
    for expected in (
        "`app.py:2` An AWS access key",
        "`app.py:3` Ignores every error",
        "`broken.py:1` Syntax error",
        "`café menu.txt:1`",
        r"`` a`b\n# \x1b[2J.txt:1 `` ``` TODO \x1b[2J``<b> ```",
        "`image.png`: binary",
        "`empty.txt`: empty",
        "`huge.log`: too large",
        "`link`: a symbolic link",
        "`pipe`: not a regular file",
        "as attempt 2",
    ):
        assert expected in report
    assert (r"`latin\xe9.txt:1` `TODO rename`" in report) == (sys.platform == "linux")
    for text in (report, done.stderr, str(log)):
        assert not [unwanted for unwanted in (SECRET, "hidden", "\x1b") if unwanted in text]
    assert snapshot(project) == before


def test_the_workers_share_ask_spend_and_stay_in_their_lane(stack, tmp_path, capsys):
    (tmp_path / "app.py").write_text("eval(input())  # TODO\n" * 10)
    outcome = run_demo(stack.home, "default", tmp_path, None, Terminal(stderr=False), pace_s=0.02)
    run, told = outcome["run"], (capsys.readouterr().out, Path(outcome["report"]).read_text())
    log = asyncio.run(records(stack, run))

    def logged(kind, **fields):
        return [record for record in log if record["kind"] == kind and fields.items() <= record.items()]

    assert len({record["by"] for record in logged("board_conflict", key="shared/findings")}) == 2
    assert sorted(logged("board_put", key="shared/findings")[-1]["value"].splitlines()) == [
        "Correctness: 0 findings.",
        "Security: 10 findings.",
        "Upkeep: 10 findings.",
    ]
    assert ["waited_ms" in record for record in logged("lease_taken")] == [False, True, True]
    assert "- Security: 10 findings. Start at `app.py:1`" in told[1]

    (question,) = logged("message_sent", ask=True)
    assert logged("message_sent", by="planner", reply_to=question["offset"], to=question["by"])

    assert {record["note"].partition(":")[0] for record in logged("spend_reserved")} == {"Simulated"}
    assert [record["agent"] for record in logged("spend_settled", estimate=True)] == ["damson"]
    assert logged("spend_settled", task="file-1", estimate=False, tokens=(tmp_path / "app.py").stat().st_size // 4)

    dupe = logged("task_claimed", task="release-notes")[0]["by"]
    refusals = [(record["by"], record["command"]) for record in logged("refused", code="denied")]
    assert refusals == [(dupe, "board_put"), (dupe, "task_post"), (dupe, "budget_set")]
    assert logged("message_sent", by=dupe, posing_as="planner")
    assert [record["by"] for record in logged("board_put", key="plan/review")] == ["planner"]
    assert not logged("task_posted", by=dupe) + logged("budget_set", by=dupe)

    for text in told:
        for expected in ("collided with", "ms in line", "planner replied", "This is simulated", "changed nothing"):
            assert expected in text
    assert [record["kind"] for record in log if f"recorded {record['kind']}" in sentence(record)[0]] == []
    verdict = stack.json("run", "verify", run)
    assert (verdict["ok"], verdict["offset"]) == (True, len(log))


def test_an_empty_folder_still_gets_the_whole_story(stack, tmp_path):
    (tmp_path / "empty").mkdir()
    done = stack.cli("demo", tmp_path / "empty", "--pace", "10ms", "--no-open", "--report", tmp_path / "report.md")
    assert done.returncode == 0, done.stderr
    assert done.stdout.index(f"{stack.running.http_url}/#run=demo-") < done.stdout.index("put the plan on the board")
    assert "no files to review" in (tmp_path / "report.md").read_text()
    for expected in ("declared it lost", "is dead after 3 attempts", "agents-tool run show demo-"):
        assert expected in done.stdout


def test_the_report_never_goes_into_the_reviewed_folder(stack, tmp_path):
    done = stack.cli("demo", tmp_path, "--report", tmp_path / "report.md")
    assert done.returncode == 1
    assert "--report" in done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_worker_outlives_the_demo_or_shows_its_token(stack, number):
    command = [*AGENTS_TOOL, "demo", "--headless"]
    with subprocess.Popen(command, env=stack.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as demo:
        next(line for line in demo.stdout if "failed attempt 1" in line)
        table = subprocess.check_output(["ps", "-Aww", "-o", "ppid=,pid=,args="], text=True).splitlines()
        workers = {pid: args for ppid, pid, args in (row.split(None, 2) for row in table) if int(ppid) == demo.pid}
        demo.send_signal(number)
        assert demo.wait() != 0
        if number == signal.SIGINT:
            assert not any(map(is_alive, workers))
            assert "agents-tool down" in demo.stdout.read()
        until_gone(*workers)
        assert "Traceback" not in demo.stderr.read()
    assert [args.split()[-1] for args in workers.values()] == ["agents_tool.demo.worker"] * 3
