import json
import signal
import subprocess
from contextlib import contextmanager

import pytest

from felix_broker.client.agent import connect
from tests.support.stack import AGENTS_TOOL


@contextmanager
def started(stack, *args):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # A shell that runs the suite in the background has told its children to ignore Ctrl-C.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen([*AGENTS_TOOL, *args], env=stack.env, **pipes) as process:
        signal.signal(signal.SIGINT, previous)
        try:
            yield process
        finally:
            process.kill()


async def test_every_option_of_post_reaches_the_task(stack, operator, run):
    await operator.task_post([{"id": "first", "title": "First"}])
    body = "é" * 10_000
    options = ["--id", "x", "--queue", "q", "--priority", "HIGH", "--after", "first", "--max-attempts", 5]
    posted = stack.json("task", "post", run, "X", *options, "--timeout", "5m", "--body-file", "-", input=body)

    task = stack.json("task", "show", run, "x")
    assert posted["tasks"] == ["x"]
    assert (task["queue"], task["priority"], task["after"], task["max_attempts"]) == ("q", "high", ["first"], 5)
    assert task["body"] == body
    assert [each["timeout_ms"] async for each in operator.log() if each.get("task") == "x"] == [300_000]


def test_a_long_list_from_stdin_is_posted_and_listed_whole(stack, run):
    titles = [f"Task {number}" for number in range(1_200)]
    stack.json("task", "post", run, "--file", "-", "--queue", "q", input="\ufeff" + "\r\n\r\n".join(titles))
    assert [(task["title"], task["queue"]) for task in stack.json("task", "list", run)] == [(t, "q") for t in titles]


@pytest.mark.parametrize("mistake", ["after: nowhere", "id: a", "id: old"])
async def test_what_only_the_broker_can_refuse_names_the_line_too(stack, operator, run, mistake):
    await operator.task_post([{"id": "old", "title": "Old"}])
    done = stack.cli("task", "post", run, "-f", "-", input=f"- {{id: a, title: A}}\n\n- {{title: B, {mistake}}}\n")
    assert done.returncode == 1
    assert "stdin, line 3: " in done.stderr
    assert len(await operator.task_list()) == 1


@pytest.mark.slow
async def test_wait_succeeds_only_once_all_is_done(stack, operator, run, worker_token):
    await operator.task_post([{"id": "a", "title": "A"}])
    assert stack.cli("task", "wait", run, "a", "--timeout", "0.1").returncode == 1
    async with connect(worker_token) as worker:
        await worker.task_fail(await worker.task_claim(wait_s=30), "no", retry=False)
        assert stack.cli("task", "wait", run).returncode == 1
        assert stack.json("task", "requeue", run, "--dead") == [{"id": "a", "status": "ready"}]
        with started(stack, "task", "wait", run, "--json") as waiting:
            await worker.task_complete(await worker.task_claim(wait_s=30), "42")
            assert [task["result"] for task in json.load(waiting.stdout)] == ["42"]
            assert waiting.wait() == 0


async def test_wait_returns_when_the_run_has_ended(stack, operator, run):
    await operator.task_post([{"title": "A"}])
    await operator.run_end()
    assert "Not done: 1 of 1" in stack.cli("task", "wait", run).stderr


async def test_a_refusal_among_several_tasks_says_which_were_changed(stack, operator, run):
    await operator.task_post([{"id": "a", "title": "A"}])
    error = json.loads(stack.cli("task", "cancel", run, "a", "missing", "--json").stdout)["error"]
    assert (error["code"], error["details"]["changed"]) == ("not_found", [{"id": "a", "status": "cancelled"}])


async def test_the_log_reads_as_sentences_and_can_be_filtered(stack, operator, run, worker_token):
    await operator.task_post([{"id": "a", "title": "A"}, {"id": "b", "title": "B"}])
    async with connect(worker_token) as worker:
        claim = await worker.task_claim(task="a", wait_s=30)
        await worker.task_complete(claim, "two\nlines")

    said = [line.split(None, 2)[2] for line in stack.cli("log", run, "--task", "a").stdout.splitlines() if " " in line]
    assert said == ['operator posted a: "A"', "w1 claimed a.", 'w1 finished a: "two lines"']
    filters = ["--agent", "W1", "--kind", "task_posted", "--kind", "task_done", "--kind", "agent_joined"]
    assert stack.json("log", run, "--from", claim.fence, *filters)["kind"] == "task_done"


async def test_follow_shows_new_records_and_ends_with_the_run(stack, operator, run):
    with started(stack, "log", run, "--follow", "--json") as following:
        assert json.loads(following.stdout.readline())["kind"] == "run_created"
        await operator.task_post([{"title": "A"}])
        await operator.run_end()
        assert [json.loads(line)["kind"] for line in following.stdout][-2:] == ["task_posted", "run_ended"]
        assert following.wait() == 0


@pytest.mark.parametrize(
    ("stop", "code"),
    [(lambda process: process.stdout.close(), 0), (lambda process: process.send_signal(signal.SIGINT), 130)],
    ids=["closed pipe", "ctrl-c"],
)
def test_follow_ends_quietly(stack, run, stop, code):
    with started(stack, "log", run, "--follow", "--kind", "run_created") as following:
        following.stdout.readline()
        stop(following)
        assert (following.wait(), following.stderr.read().strip()) == (code, "")


def test_output_that_nobody_reads_is_no_error(stack, run):
    with started(stack, "run", "show", run) as showing:
        showing.stdout.close()
        assert (showing.wait(), showing.stderr.read()) == (0, "")
