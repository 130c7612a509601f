import asyncio
import json
import shlex
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from felix_agents import Refused
from tests.support.provider import Hold, Reply
from tests.support.run import eventually

GPT = {"model": "openai:gpt-4.1-mini"}


@pytest.mark.slow
def test_the_command_example_starts_a_stack_and_runs_from_any_folder(idle_stack, tmp_path):
    idle_stack.start()  # so that the home remembers free ports
    idle_stack.stop()
    example = Path(__file__).parents[2] / "examples/commands.yaml"
    command = [sys.executable, "-m", "agents_run", "swarm", example, "--input", "a quick fox", "--json"]

    done = subprocess.run(command, env=idle_stack.env, cwd=tmp_path, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    outcome = json.loads(done.stdout)
    assert outcome["output"] == "## shout\nA QUICK FOX\n\n## count\n3 words\n\n## longest\nquick"
    assert f"agents-tool view {outcome['run']}" in done.stderr


@pytest.mark.slow
async def test_after_sigkill_no_finished_call_is_made_again_and_no_attempt_is_used(bench):
    bench.write(pattern="reflect", agents={"writer": GPT, "critic": GPT | {"tools": ["felix"]}})
    verdict = Reply('{"score": 9, "feedback": ""}')
    hold = Hold(verdict, threading.Event())
    replies = [Reply("draft"), Reply(calls=[("status", {})]), hold, verdict]
    provider = bench.provider(lambda request: replies.pop(0))
    with subprocess.Popen(bench.command("--input", "Write")) as process:
        try:
            assert await asyncio.to_thread(hold.reached.wait, 90)
        finally:
            process.kill()

    assert await bench.go() == "draft"
    assert [request.turn for request in provider.requests] == [0, 0, 1, 1]
    assert {each["attempt"] for each in await bench.records("task_claimed")} == {1}
    hold.event.set()


async def test_ctrl_c_hands_the_task_back_and_says_how_to_resume(bench):
    bench.write(agents={"a": {"command": ["sh", "-c", "touch began; sleep 100"]}})
    with subprocess.Popen(bench.command("--input", "hi"), stderr=subprocess.PIPE, text=True) as process:
        try:
            await eventually(lambda: asyncio.to_thread(bench.file.with_name("began").exists), "the command runs")
        finally:
            process.send_signal(signal.SIGINT)
        assert f"--run {bench.run}" in process.communicate()[1]
    assert process.returncode == 130
    assert len(await bench.records("task_released")) == 1

    bench.write(agents={"a": {"command": ["cat"]}})
    assert await bench.go() == "hi\n"


@pytest.mark.parametrize("raised_in", ["manifest", "terminal"])
async def test_a_run_that_is_out_of_budget_resumes_after_a_raise(bench, raised_in):
    agents = {"a": GPT | {"count": 2}}
    bench.write(budget="0.0001", agents=agents)
    provider = bench.provider(lambda request: Reply("paid"))
    with pytest.raises(Refused, match="budget_exhausted") as out:
        await bench.go("Work")
    assert provider.requests == []

    if raised_in == "manifest":
        bench.write(budget="$1", agents=agents)
    else:
        bench.stack.json(*shlex.split(out.value.details["raise"][0])[1:])

    assert await bench.go() == "paid"
    assert {each["attempt"] for each in await bench.records("task_claimed")} == {1}


async def test_a_dead_task_ends_the_swarm_with_its_cause_and_a_resume_tries_it_again(bench):
    bench.write(agents={"a": {"command": ["sh", "-c", "seq 500 >&2; cat needed.txt"]}})
    with pytest.raises(Refused, match=r"(?s)'answer' is dead.*needed\.txt"):
        await bench.go()

    bench.file.with_name("needed.txt").write_text("here")
    assert await bench.go() == "here"


async def test_a_finished_run_gives_its_output_again_but_not_for_another_input(bench):
    bench.write(agents={"a": {"command": ["cat"], "grants": {"lease.take": [], "board.write": ["notes/**"]}}})

    assert [await bench.go("one"), await bench.go()] == ["one\n", "one\n"]
    assert await bench.done() == ["answer"]
    grants = {each["action"]: each["patterns"] for each in await (await bench.operator()).grant_list()}
    assert (grants["task.claim"], grants["board.write"], grants.get("lease.take")) == (["a"], ["notes/**"], None)
    with pytest.raises(Refused, match="another input"):
        await bench.go("two")
