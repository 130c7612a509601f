import fcntl
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from urllib.parse import urlsplit

import pytest

from felix_broker.local import ports
from felix_broker.local.background import health
from felix_broker.local.ports import PortChoice
from tests.support.stack import FREE_PORTS
from tests.support.waiting import is_alive, until, until_gone


def port_of(url):
    return urlsplit(url).port


def test_the_server_demands_a_token_and_listens_only_on_loopback(stack):
    address = (ports.LOOPBACK, port_of(stack.running.nats_url))
    with socket.create_connection(address) as connection, connection.makefile() as lines:
        info = json.loads(lines.readline().removeprefix("INFO"))

    assert (info["auth_required"], info["jetstream"], info["host"]) == (True, True, "127.0.0.1")


def test_a_second_serve_on_one_home_is_refused_with_the_first_ones_pid(stack):
    before = stack.running
    second = stack.cli("serve", *FREE_PORTS)

    assert second.returncode == 1
    assert f"pid {before.broker_pid}" in second.stderr
    assert stack.running == before


def test_a_probe_that_is_stuck_cannot_keep_serve_from_starting(own_stack):
    own_stack.stop()
    with own_stack.home.status_file.open() as probe:
        fcntl.flock(probe, fcntl.LOCK_SH)
        assert own_stack.start() == own_stack.running


def test_the_stack_never_seems_gone_while_its_status_changes(own_stack):
    seen, done = set(), threading.Event()

    def watch():
        while not done.is_set():
            seen.add(own_stack.home.serve_pid())

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        own_stack.kill_nats()
    finally:
        done.set()
        watcher.join()

    assert seen == {own_stack.process.pid}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_to_the_terminals_group_stops_everything_in_order(idle_stack, number):
    if signal.getsignal(number) == signal.SIG_IGN and number == signal.SIGHUP:
        pytest.skip("under nohup, serve ignores SIGHUP too")
    running = idle_stack.start()
    assert os.getpgid(running.nats_pid) != os.getpgid(running.broker_pid)

    os.killpg(running.broker_pid, number)

    assert idle_stack.process.wait() == 0
    assert not is_alive(running.nats_pid)
    assert idle_stack.running is None
    assert "started again" not in idle_stack.stderr and "Traceback" not in idle_stack.stderr


def test_a_killed_serve_leaves_no_process_and_its_successor_gets_its_ports(own_stack):
    first = own_stack.running
    watchdog = os.getpgid(first.nats_pid)

    own_stack.process.kill()
    second = own_stack.start()

    until_gone(first.nats_pid, watchdog)
    assert (second.nats_url, second.http_url) == (first.nats_url, first.http_url)


def test_a_killed_serve_s_server_closes_its_store_in_order(own_stack):
    server = own_stack.running.nats_pid

    own_stack.process.kill()

    until_gone(server)
    assert "JetStream Shutdown" in own_stack.home.nats_log.read_text()


def test_a_child_that_will_not_stop_is_killed_after_its_parent():
    parent = """
import asyncio, os
from felix_broker.local.child import Child
async def main():
    ready, output = os.pipe()
    child = Child(["sh", "-c", "trap '' TERM; echo; exec sleep 90"], cwd=".", output=output, inherit=ready)
    os.read(ready, 1)
    print(child.pid, os.getpgid(child.pid), flush=True)
    os.kill(os.getpid(), 9)
asyncio.run(main())
"""
    child, watchdog = map(int, subprocess.run([sys.executable, "-c", parent], stdout=subprocess.PIPE).stdout.split())

    until_gone(child, watchdog)


def test_a_killed_server_comes_back_on_its_port_each_time(own_stack):
    first = own_stack.running
    for _ in range(3):
        own_stack.kill_nats()
    now = own_stack.json("up")

    assert (now["nats_url"], now["broker_pid"]) == (first.nats_url, first.broker_pid)
    assert now["nats_pid"] != first.nats_pid and is_alive(now["nats_pid"])


def test_a_server_that_cannot_come_back_is_reported_and_tried_until_it_can(own_stack):
    first = own_stack.running
    os.kill(first.broker_pid, signal.SIGSTOP)
    own_stack.kill_nats(wait=False)

    def squat():
        try:
            return ports.listen(port_of(first.nats_url))
        except ports.PortTakenError:
            return None

    with until(squat, "the port is free"):
        os.kill(first.broker_pid, signal.SIGCONT)
        until(lambda: "cannot start again" in own_stack.stderr, "serve says so")
        assert health(first) == 503

    until(lambda: health(first) == 200, "the stack is healthy again")


def test_a_saved_port_that_is_taken_moves_and_says_what_tokens_need(own_stack):
    first = own_stack.running
    own_stack.stop()

    with ports.listen(port_of(first.nats_url)), ports.listen(port_of(first.http_url)):
        moved = own_stack.start()

    assert moved.nats_url != first.nats_url and moved.http_url != first.http_url
    assert f"FELIX_URL={moved.nats_url}" in own_stack.stderr
    assert own_stack.home.saved_ports() == {"nats": port_of(moved.nats_url), "http": port_of(moved.http_url)}


@pytest.mark.parametrize(("option", "other"), [("--port", "--nats-port"), ("--nats-port", "--port")])
def test_a_named_port_that_is_taken_is_an_error_that_names_it(idle_stack, option, other):
    with ports.listen(0) as squatter:
        port = squatter.getsockname()[1]
        done = idle_stack.cli("serve", option, port, other, 0)

    assert done.returncode == 1
    assert f"Port {port} is in use" in done.stderr and option in done.stderr


def test_the_default_port_is_for_a_home_that_asks_for_nothing_and_has_none_saved():
    def first_choice(asked, saved):
        return next(PortChoice("--port", asked, saved, default=4621).candidates())

    assert [first_choice(None, None), first_choice(None, 5000), first_choice(6000, 5000)] == [4621, 5000, 6000]
    assert first_choice(0, None) != 4621


@pytest.mark.long
def test_a_frozen_server_is_replaced(own_stack):
    own_stack.json("run", "create", "kept")
    frozen = own_stack.running.nats_pid

    os.kill(frozen, signal.SIGSTOP)

    until(lambda: own_stack.running.nats_pid != frozen and health(own_stack.running) == 200, "it is replaced")
    assert own_stack.json("run", "verify", "kept")["ok"]
