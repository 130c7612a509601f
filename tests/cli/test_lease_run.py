import asyncio
import os
import pty
import signal
import subprocess
import sys
from contextlib import ExitStack

import pytest

from felix_broker.client.agent import connect
from tests.support.stack import AGENTS_TOOL
from tests.support.waiting import until_gone

HOLD = ("--", "sh", "-c", "echo $FELIX_AGENT; read line")
STUBBORN = ("--", "sh", "-c", "trap '' TERM; sleep 600 & echo $!; wait")
# Makes its stdin the controlling terminal, as a login does.
AT_A_TERMINAL = (sys.executable, "-c", "import os, sys; os.login_tty(os.dup(0)); os.execv(sys.argv[1], sys.argv[1:])")


@pytest.fixture
def start(stack, run, tmp_path):
    with ExitStack() as started:

        def start(*words, env=None, before=(), stdin=subprocess.PIPE):
            process = subprocess.Popen(
                [*before, *AGENTS_TOOL, "lease", "run", run, *words],
                env=stack.env | (env or {}),
                cwd=tmp_path,
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                start_new_session=not before,
            )
            started.enter_context(process)
            started.callback(process.kill)
            return process

        yield start


async def line(stream):
    return (await asyncio.to_thread(stream.readline)).strip()


async def test_the_leases_last_as_long_as_the_command_whose_exit_code_is_passed_on(start, operator):
    process = start("src/**", "db:users", "--", "sh", "-c", 'echo "$@"; read code; exit $code', "sh", "--json", "--")

    assert await line(process.stdout) == "--json --"
    (lease,) = await operator.lease_list()
    assert (lease.agent, lease.keys, lease.reason) == ("cli-1", ["src/**", "db:users"], "running sh")
    assert process.communicate("7\n") == ("", "") and process.returncode == 7
    assert not await operator.lease_list()


@pytest.mark.slow
async def test_many_at_once_take_turns(start, operator, tmp_path):
    holder = start("count", *HOLD)
    others = [start("other", "--shared", *HOLD) for _ in range(2)]
    assert {await line(each.stdout) for each in (holder, *others)} == {"cli-1", "cli-2", "cli-3"}
    waiters = [start("count", "--", "sh", "-c", "mkdir inside && echo >> count && rmdir inside") for _ in range(3)]
    for waiter in waiters:
        assert (await line(waiter.stderr)).startswith("Waiting for cli-")
    assert not (tmp_path / "count").exists()

    holder.communicate("\n")

    assert [waiter.wait() for waiter in waiters] == [0, 0, 0]
    assert (tmp_path / "count").read_text() == "\n\n\n"
    assert len(await operator.invite_list()) == 1


async def test_a_wait_that_ends_runs_nothing(start, worker_token, tool, run, tmp_path):
    async with connect(worker_token) as worker:
        await worker.lease_take("db:users", reason="Migrating")
        brief, stopped = (start("db:users", *wait, "--", "touch", "ran") for wait in (["--wait", "50ms"], []))
        assert "w1" in await line(stopped.stderr)
        stopped.terminate()

        assert (brief.wait(), stopped.wait()) == (1, 128 + signal.SIGTERM)
        assert "w1 holds 'db:users' (its reason: 'Migrating')" in brief.stderr.read()
        assert not (tmp_path / "ran").exists()
        checked = await tool("lease", "check", run, "db:users", "free")
        assert checked.exit_code == 1 and "Migrating" in checked.stdout and "free" not in checked.stdout
        assert await tool.json("lease", "check", run, "db:users", "--as", "w1") == []


async def test_a_signal_reaches_the_command_which_keeps_the_leases_while_it_cleans_up(start, operator, worker_token):
    script = "trap 'echo cleaning; read line; kill -USR1 $$' TERM; (echo ready; exec sleep 600) & wait"
    process = start("a", "--", "sh", "-c", script, env={"FELIX_TOKEN": worker_token})
    assert await line(process.stdout) == "ready"

    process.terminate()

    assert await line(process.stdout) == "cleaning"
    assert [lease.agent for lease in await operator.lease_list()] == ["w1"]
    process.communicate("\n")
    assert process.returncode == 128 + signal.SIGUSR1


async def test_at_a_terminal_the_command_reads_the_keyboard_and_gets_ctrl_c(start):
    ours, theirs = pty.openpty()
    script = "trap 'exit 5' INT; read line; echo got-$line; while :; do sleep 0.05; done"
    process = start("a", "--", "sh", "-c", script, before=AT_A_TERMINAL, stdin=theirs)
    with os.fdopen(ours, "r+b", buffering=0) as terminal, os.fdopen(theirs):
        terminal.write(b"typed\n")
        while b"got-typed" not in terminal.readline():
            pass
        terminal.write(b"\x03")

        assert process.wait() == 5


@pytest.mark.slow
async def test_a_command_is_stopped_with_all_it_started_when_its_lease_is_broken(start, operator):
    process = start("a", *STUBBORN)
    grandchild = int(await line(process.stdout))

    await operator.lease_break((await operator.lease_list())[0].fence)

    assert process.wait() == 1 and "lease_lost" in process.stderr.read()
    until_gone(grandchild)


async def test_a_command_does_not_outlive_a_killed_holder(start):
    process = start("a", *STUBBORN)
    grandchild = int(await line(process.stdout))

    process.kill()

    until_gone(grandchild)


async def test_a_command_that_is_missing_is_explained(start, tool, run):
    missing = start("a", "--", "no-such-program")

    assert "after --" in (await tool.error("lease", "run", run, "a", "make"))["message"]
    assert missing.wait() == 127 and "'no-such-program' cannot be run" in missing.stderr.read()
