import json
import os
import signal
import subprocess
import sys

import click
import pytest

from agents_tool.cli import main


def commands(group):
    for command in group.commands.values():
        yield from commands(command) if isinstance(command, click.Group) else [command]


def error_of(done):
    assert "Traceback" not in done.stderr
    return done.returncode, json.loads(done.stdout)["error"]["code"]


def test_every_command_takes_json():
    assert [each.name for each in commands(main) if not any("--json" in param.opts for param in each.params)] == []


def test_help_loads_no_heavy_library():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "agents_tool", "--help"], capture_output=True, text=True, check=True
    )
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in loaded
    assert not loaded & {"asyncio", "jwt", "nats", "pydantic", "rich", "yaml"}


def test_wrong_usage_exits_with_2_and_is_json_too(idle_stack):
    done = idle_stack.cli("run", "create", "r", "--ttl", "soon", "--json")
    assert error_of(done) == (2, "usage")
    assert "--ttl" in done.stderr
    assert "5m" in done.stderr


def test_without_a_broker_the_error_says_how_to_start_one(idle_stack):
    done = idle_stack.cli("run", "list", "--json")
    assert error_of(done) == (1, "unavailable")
    assert "agents-tool up" in done.stderr


@pytest.mark.slow
def test_a_frozen_broker_is_reported(own_stack):
    pid = own_stack.running.broker_pid
    os.kill(pid, signal.SIGSTOP)
    try:
        assert error_of(own_stack.cli("run", "list", "--json")) == (1, "unavailable")
    finally:
        os.kill(pid, signal.SIGCONT)


def test_a_mistyped_run_gets_the_nearest_name(stack, run):
    done = stack.cli("run", "show", run + "x", "--json")
    assert error_of(done) == (1, "not_found")
    assert f"Did you mean '{run}'" in done.stderr


def test_finding_nothing_says_where_it_was_looked_for(stack, run):
    log = stack.cli("log", run, "--agent", "nobody")

    assert (log.returncode, log.stdout, log.stderr) == (0, "", "No record fits these filters.\n")
    assert "No runs in tenant defualt" in stack.cli("run", "list", "--tenant", "defualt").stdout


def test_a_workers_shell_acts_as_the_worker(stack, run, worker_token, tmp_path):
    as_worker = {"FELIX_TOKEN": worker_token}
    post = stack.cli("task", "post", run.upper(), "a", "--json", env=as_worker)
    assert error_of(post) == (1, "denied")
    assert "because FELIX_TOKEN holds its token" in post.stderr
    assert error_of(stack.cli("run", "delete", run, "--json", env=as_worker)) == (1, "denied")
    assert stack.json("task", "list", run, env=as_worker | {"FELIX_HOME": str(tmp_path)}) == []


def test_an_admin_token_works_from_another_home(stack, run, tmp_path):
    (tmp_path / "admin").write_text(stack.home.admin_token("default"))
    elsewhere = {"FELIX_HOME": str(tmp_path / "home"), "FELIX_TOKEN_FILE": str(tmp_path / "admin")}
    added = stack.json("agent", "add", run, "w2", "--role", "worker", env=elsewhere)
    assert added["token_file"].startswith(str(tmp_path / "home"))


def test_a_damaged_token_does_not_fall_back_to_the_operator(stack, run):
    done = stack.cli("run", "end", run, "--json", env={"FELIX_TOKEN": "damaged"})
    assert error_of(done) == (1, "invalid")
    assert "FELIX_TOKEN" in done.stderr
