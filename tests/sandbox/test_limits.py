"""A call returns, its output is bounded, and nothing outlives the attempt."""

import asyncio
import signal
import subprocess

import pytest

from felix_agents import Refused
from tests.sandbox.conftest import running
from tests.support.waiting import until

HOG = "python -c 'import mmap, time\nm = mmap.mmap(-1, 300 << 20)\n{}'".format(
    "for _ in range(300): m.write(bytes(1 << 20))\ntime.sleep(60)"
)


@pytest.mark.parametrize("sandbox", [True, False])
async def test_a_child_left_in_the_background_lasts_for_the_attempt_and_no_longer(shop, sleeper, sandbox):
    shop.hire("shell", sandbox=sandbox)
    during = []

    [said, _] = await shop.play(
        ("exec", {"command": f"{sleeper} & (setsid nohup {sleeper} &) ; echo left"}),
        ("exec", {"command": sleeper, "background": True}),
        lambda _: during.append(until(lambda: len(running(sleeper)) == 3, "all three run")),
    )

    assert said == "left\n[Exit code 0.]" and during == [True]
    assert not running(sleeper)


async def test_nothing_outlives_a_command(shop, sleeper):
    assert await shop.command_says(f"(setsid {sleeper} &); {sleeper} & echo left") == "left\n"
    assert not running(sleeper)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
async def test_nothing_outlives_the_runner(shop, sleeper, number):
    shop.write(agents={"ada": {"command": ["sh", "-c", f"setsid {sleeper} & {sleeper}"]}})
    with subprocess.Popen(shop.command("--input", "Go.")) as runner:
        try:
            until(lambda: len(running(sleeper)) == 2, "both run")
            assert list(shop.project.iterdir())
        finally:
            runner.send_signal(number)

    until(lambda: not running(sleeper) and not list(shop.project.iterdir()), "its programs and placeholders are gone")


@pytest.mark.parametrize(
    "flood", ["yes", "cat /dev/zero", "trap '' PIPE TERM; while :; do head -c 9999999 /dev/urandom; done"]
)
async def test_a_command_that_prints_without_end_is_killed_and_its_output_is_bounded(shop, flood):
    [said] = await shop.bash(flood)

    assert len(said) < 13_000 and said.endswith("[Killed: it printed more than 64 MiB.]")
    assert sum(each["bytes"] for each in await shop.records("artifact_stored")) < 2 * 1024 * 1024


async def test_a_command_agent_that_prints_without_end_fails(shop):
    with pytest.raises(Refused, match="wrote more than a result may hold"):
        await shop.command_says("yes")


async def test_a_command_that_waits_on_stdin_or_a_terminal_returns(shop):
    said = await shop.bash("cat; read line; echo read $?", "python", "head -1 /dev/tty")

    assert said[:2] == ["read 1\n[Exit code 0.]", "[Exit code 0.]"] and "No such device" in said[2]


async def test_a_command_that_takes_too_long_is_killed_with_its_children_and_shows_how_far_it_got(shop, sleeper):
    shop.hire("shell", limits={"tool_seconds": 1})

    [said] = await shop.play(
        ("exec", {"command": f"trap '' TERM; echo begun; {sleeper} & {sleeper}", "timeout_s": 600}),
        lambda _: until(lambda: not running(sleeper), "both are dead") and None,
    )

    assert said.startswith("timeout: The command was killed after 1 s.") and "begun" in said


async def test_memory_is_limited_and_the_sandbox_goes_on(shop):
    private, shared, after = await shop.bash(
        "python -c 'bytearray(300 << 20)'", HOG, "echo alive", sandbox={"memory": "128M"}
    )

    assert "MemoryError" in private
    assert "went over `sandbox.memory` (128 MiB)" in shared and after.startswith("alive")


async def test_processes_are_limited_and_the_sandbox_goes_on(shop, sleeper):
    crowd, after = await shop.bash(
        f"for n in $(seq 40); do {sleeper} & done; wait", "echo alive", sandbox={"processes": 20}
    )

    assert "went over `sandbox.processes` (20)" in crowd and after.startswith("alive")


async def test_a_program_cannot_stop_the_one_that_holds_it_to_its_limits(shop):
    only_in_a_sandbox = '[ "$PPID" = 1 ] || exit'
    trials = "kill -KILL 1; kill -STOP 1; kill -INT 1; kill -TERM 1; cat /proc/1/mem"

    said = await shop.bash(f"{only_in_a_sandbox}; {trials}", "echo alive")

    assert "Permission denied" in said[0] and said[1].startswith("alive")


async def test_a_cancelled_task_takes_its_programs_with_it(shop, sleeper):
    shop.hire("shell")
    shop.script(("exec", {"command": sleeper}))

    async with shop.start("Do it.") as swarm:
        await asyncio.to_thread(until, lambda: running(sleeper), "it runs")
        await swarm.cancel()

    assert not running(sleeper)
