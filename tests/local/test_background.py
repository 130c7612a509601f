import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.stack import FREE_PORTS
from tests.support.waiting import is_alive, until_gone


@pytest.mark.slow
def test_ups_that_race_start_one_stack_and_down_stops_it(idle_stack):
    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(lambda _: idle_stack.json("up", *FREE_PORTS), range(3))
    assert others == [first, first]

    assert idle_stack.json("down") == {"stopped": True, "broker_pid": first["broker_pid"]}
    assert not is_alive(first["nats_pid"])
    until_gone(first["broker_pid"])
    assert idle_stack.json("down")["stopped"] is False


def test_two_homes_run_side_by_side(stack, idle_stack):
    ours, theirs = idle_stack.json("up", *FREE_PORTS), stack.json("up")
    idle_stack.json("down")

    assert not set(ours.values()) & set(theirs.values())
    assert stack.json("up") == theirs


def test_up_does_not_pretend_to_have_changed_a_running_stacks_port(stack):
    done = stack.cli("up", "--port", stack.home.saved_ports()["nats"])

    assert done.returncode == 1
    assert "agents-tool down" in done.stderr


def test_up_says_why_the_server_did_not_start(idle_stack, tmp_path):
    server = tmp_path / "nats-server"
    server.write_text(
        '#!/bin/sh\n[ "$1" = --version ] && echo "nats-server: v2.9.10" || { echo "[FTL] the disk is odd"; exit 1; }\n'
    )
    server.chmod(0o755)

    done = idle_stack.cli("up", *FREE_PORTS, env={"FELIX_NATS_SERVER": "./nats-server"}, cwd=tmp_path)

    assert done.returncode == 1
    assert "power cut" in done.stderr and "the disk is odd" in done.stderr
    assert "Traceback" not in done.stderr


def test_a_home_that_cannot_be_made_is_a_plain_error(idle_stack):
    idle_stack.home.path.touch()
    done = idle_stack.cli("up", *FREE_PORTS)

    assert done.returncode == 1
    assert "FELIX_HOME" in done.stderr and "Traceback" not in done.stderr


def test_down_stops_a_suspended_stack_cleanly(own_stack):
    running = own_stack.running
    os.kill(running.broker_pid, signal.SIGSTOP)

    own_stack.json("down")

    assert own_stack.process.wait() == 0
    assert not is_alive(running.nats_pid)


def test_down_stops_a_server_whose_watchdog_was_killed_too(own_stack):
    running = own_stack.running
    watchdog = os.getpgid(running.nats_pid)
    for pid in (watchdog, running.broker_pid):
        os.kill(pid, signal.SIGKILL)
        until_gone(pid)
    assert is_alive(running.nats_pid)

    own_stack.json("down")

    until_gone(running.nats_pid)
