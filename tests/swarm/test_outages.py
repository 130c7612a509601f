"""A swarm whose broker, disk, terminal or files fail it."""

import json
import secrets
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import pytest

from tests.broker.test_disk import small_disk  # noqa: F401
from tests.support.waiting import until

WAITS = ["sh", "-c", "touch began; until [ -e go ]; do sleep 0.1; done; echo finished"]


@contextmanager
def swarm(stack, folder, ulimit=":", **manifest):
    (folder / "s.yaml").write_text(json.dumps({"version": 1, "goal": "Work"} | manifest))
    command = [sys.executable, "-m", "agents_run", "swarm", "s.yaml", "--run", f"run-{secrets.token_hex(4)}", "--json"]
    with (folder / "stderr").open("w") as stderr:
        shell = ["sh", "-c", f'{ulimit}; exec "$@"', "sh", *command]
        with subprocess.Popen(shell, cwd=folder, env=stack.env, stdout=subprocess.PIPE, stderr=stderr) as process:
            process.said = (folder / "stderr").read_text
            try:
                yield process
            finally:
                process.kill()


def outcome(process):
    answer = json.loads(process.communicate()[0])
    assert "Traceback" not in process.said()
    return answer


@pytest.mark.slow
@pytest.mark.parametrize("killed", ["both", "the broker alone"])
def test_a_local_broker_that_is_killed_is_started_again_and_the_swarm_finishes(own_stack, tmp_path, killed):
    with swarm(own_stack, tmp_path, agents={"a": {"command": WAITS}}) as process:
        until((tmp_path / "began").exists, "the command runs")
        own_stack.kill_broker() if killed == "both" else own_stack.process.kill()
        until(lambda: "does not answer. Starting it again." in process.said(), "the swarm says so")
        (tmp_path / "go").touch()

        assert outcome(process)["output"] == "finished\n"
        assert process.said().count("does not answer") == 1


@pytest.mark.slow
def test_a_full_disk_is_told_once_and_sat_out(idle_stack, small_disk, tmp_path):  # noqa: F811
    idle_stack.start()
    with swarm(idle_stack, tmp_path, agents={"a": {"command": WAITS}}) as process:
        until((tmp_path / "began").exists, "the command runs")
        with suppress(OSError):
            (small_disk / "filler").write_bytes(bytes(64 * 2**20))
        (tmp_path / "go").touch()
        until(lambda: "The swarm waits" in process.said(), "the swarm says so")
        (small_disk / "filler").unlink()

        assert outcome(process)["output"] == "finished\n"
        assert process.said().count("disk") == 1 and "failed attempt" not in process.said()


def test_a_hang_up_hands_the_task_back_and_says_how_to_resume(stack, tmp_path):
    # As a terminal's programs have it, whatever started the tests.
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    with swarm(stack, tmp_path, agents={"a": {"command": WAITS}}) as process:
        signal.signal(signal.SIGHUP, before)
        until((tmp_path / "began").exists, "the command runs")
        process.send_signal(signal.SIGHUP)

        assert process.wait() == 130
    assert "Stopping.\n" in process.said()
    run = process.said().partition("Resume with: agents-run swarm s.yaml --run ")[2].strip()
    assert stack.json("run", "show", run)["tasks"]["ready"] == 1


def test_a_fault_in_a_pattern_says_how_to_resume_too(stack, tmp_path):
    (tmp_path / "p.py").write_text("from felix_agents import pattern\n@pattern('p')\nasync def p(swarm, _): 1 / 0")
    with swarm(stack, tmp_path, plugins=["p.py"], pattern="p", agents={"a": {"command": ["cat"]}}) as process:
        assert process.wait() == 1
    assert "Resume with: agents-run swarm s.yaml" in process.said() and "ZeroDivisionError" in process.said()


def test_a_program_that_has_gone_stops_the_swarm_and_costs_no_attempt(stack, tmp_path):
    (tmp_path / "once").write_text('#!/bin/sh\nrm "$0"\n')
    (tmp_path / "once").chmod(0o755)
    with swarm(stack, tmp_path, pattern="groupchat", agents={"a": {"command": ["./once"]}}) as process:
        error = outcome(process)["error"]

    assert "cannot be started" in error["message"] and "To resume" in error["message"]
    assert "task_failed" not in stack.cli("log", error["details"]["run"], "--json").stdout


@pytest.mark.slow
def test_130_agents_start_under_a_soft_limit_of_256_files(stack, tmp_path):
    agents = {"a": {"command": ["echo", "hi"], "count": 130}}
    with swarm(stack, tmp_path, "ulimit -Sn 256", pattern="parallel", agents=agents) as process:
        assert outcome(process)["output"].count("hi") == 130
    assert "failed" not in process.said()


def test_agents_that_cannot_fit_under_the_hard_limit_are_refused_at_once(stack, tmp_path):
    with swarm(stack, tmp_path, "ulimit -n 256", agents={"a": {"command": ["cat"], "count": 130}}) as process:
        assert "Raise `ulimit -Hn`" in outcome(process)["error"]["message"]


def test_a_result_that_may_not_be_stored_fails_its_attempts_with_the_reason(stack, tmp_path):
    agents = {"a": {"command": ["sh", "-c", '[ $FELIX_TASK_ATTEMPT = 1 ] && seq 5000 || cat "$FELIX_TASK_FILE"']}}
    agents["a"]["grants"] = {"artifact.write": []}
    with swarm(stack, tmp_path, agents=agents) as process:
        (attempt,) = json.loads(outcome(process)["output"])["previous_attempts"]

    assert "does not have artifact.write" in attempt["reason"]


def test_what_a_function_prints_stays_out_of_the_json(stack, tmp_path):
    source = "import os\nprint('loading')\ndef f(claim):\n    print('working'); os.system('echo child'); return 'ok'"
    (tmp_path / "f.py").write_text(source)
    with swarm(stack, tmp_path, agents={"a": {"function": "f.py:f"}}) as process:
        assert outcome(process)["output"] == "ok"
    assert all(word in process.said() for word in ("loading", "working", "child"))

    checked = subprocess.check_output([sys.executable, "-m", "agents_run", "check", tmp_path / "s.yaml", "--json"])
    assert json.loads(checked)["ok"]
