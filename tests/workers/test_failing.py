"""Workers that fail, run short of files or run out of money, and what the next attempt is told."""

import asyncio
import json
import shlex
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import pytest

from felix_agents import Worker
from tests.proxy.conftest import _shared, provider, run  # noqa: F401
from tests.support.provider import Reply
from tests.support.run import eventually

CALLER = """
import json, os, sys, urllib.request
body = {"model": "dime", "max_tokens": 1000, "messages": [{"role": "user", "content": "Hi."}]}
url, headers = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", {"x-api-key": os.environ["ANTHROPIC_API_KEY"]}
reply = json.load(urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)))
print(reply["content"][0]["text"])
"""


@pytest.fixture
def launch(run, tmp_path):  # noqa: F811
    with ExitStack() as parts:

        def launch(token, *arguments, ulimit=":"):
            command = [sys.executable, "-m", "agents_run", "exec", "--until-idle", *arguments]
            log = tmp_path / f"{len(list(tmp_path.iterdir()))}.log"
            process = subprocess.Popen(
                ["sh", "-c", f'{ulimit}; exec "$@"', "sh", *command],
                env=run.stack.env | {"FELIX_TOKEN": token},
                stderr=parts.enter_context(log.open("w")),
            )
            parts.enter_context(process)
            parts.callback(process.kill)
            process.log = log
            return process

        yield launch


async def ended(process):
    assert await asyncio.to_thread(process.wait) == 0, process.log.read_text()
    assert "Traceback" not in process.log.read_text()
    return process.log.read_text()


async def post(run, count, **fields):  # noqa: F811
    return await run.operator.task_post([{"title": f"Job {n}", **fields} for n in range(count)])


async def statuses(run):  # noqa: F811
    return Counter([task.status async for task in run.operator.all_tasks()])


@pytest.mark.slow
async def test_a_worker_that_fails_at_once_kills_no_task_while_another_is_healthy(run, launch):  # noqa: F811
    await post(run, 40)
    healthy = launch(await run.token("healthy"), "--", "sleep", "0.2")
    await run.record("task_claimed")
    broken = launch(await run.token("broken"), "--", "sh", "-c", "echo out of quota; exit 1")

    assert "slows down" in await ended(broken)
    await ended(healthy)

    failures = await run.records("task_failed")
    assert await statuses(run) == {"done": 40}
    assert 3 <= len(failures) == len({each["task"] for each in failures}) < 20


@pytest.mark.slow
async def test_a_lone_worker_that_keeps_failing_still_reaches_idle(run, launch):  # noqa: F811
    await post(run, 5)

    assert "slows down" in await ended(launch(await run.token("w"), "--", "false"))
    assert await statuses(run) == {"dead": 5}


@pytest.mark.parametrize("ulimit", ["ulimit -Sn 64", "ulimit -n 48"])
async def test_a_low_limit_on_open_files_costs_no_attempt(run, launch, ulimit):  # noqa: F811
    await post(run, 40, max_attempts=1)

    said = await ended(launch(await run.token("w"), "--jobs", "30", "--", "sleep", "0.5", ulimit=ulimit))

    assert await statuses(run) == {"done": 40}
    assert ("fewer tasks at once" in said) == ("-n" in ulimit.split())


async def test_the_next_attempt_is_told_the_end_of_both_streams(run, launch):  # noqa: F811
    (task,) = await post(run, 1, meta={"k": 1})
    script = """
        [ "$FELIX_TASK_ATTEMPT" = 2 ] && { echo "$FELIX_RUN $FELIX_TASK_FILE"; cat "$FELIX_TASK_FILE"; exit; }
        seq 99999; echo FAILED test_tax; seq 99999 >&2; echo a warning >&2; exit 1"""

    await ended(launch(await run.token("w"), "--", "sh", "-c", script))

    first_line, claim = (await run.operator.task_list(tasks=[task]))[0].result.split("\n", 1)
    (attempt,) = (claim := json.loads(claim))["previous_attempts"]
    assert (claim["task"], claim["title"], claim["meta"], claim["attempt"]) == (task, "Job 0", {"k": 1}, 2)
    assert (attempt["agent"], attempt["note"]) == ("w", None)
    assert (await run.operator.task_list(tasks=[task]))[0].attempts[0]["reason"] == attempt["reason"]
    assert (await run.operator.task_list())[0].attempts[0]["reason"].endswith("a warning")
    assert "99999\nFAILED test_tax\n" in attempt["reason"] and attempt["reason"].endswith("99999\na warning")
    assert first_line.split()[0] == run.name and not Path(first_line.split()[1]).parent.exists()


async def test_a_key_that_the_end_of_a_stream_would_cut_in_half_is_masked_whole(run, launch):  # noqa: F811
    await post(run, 1, max_attempts=1)
    script = 'for n in $(seq 500); do printf %s "$ANTHROPIC_API_KEY" >&2; done; printf 12345 >&2; exit 1'

    await ended(launch(await run.token("w"), "--", "sh", "-c", script))

    assert (await run.record("task_failed"))["reason"].partition(": ")[2].lstrip("*") == "12345"


async def test_a_result_that_the_agent_may_not_store_fails_that_attempt_and_not_the_worker(run):  # noqa: F811
    ids, token = await post(run, 2, max_attempts=1), await run.token("w")
    await run.operator.grant_remove("w", "artifact.write")

    await Worker(token, lambda claim: "x" * (5_000 if claim.task == ids[0] else 5), until_idle=True).run()

    assert await statuses(run) == {"dead": 1, "done": 1}
    assert "artifact.write" in (await run.record("task_failed"))["reason"]


async def test_under_the_proxy_each_call_is_charged_to_its_own_task(run, provider, launch):  # noqa: F811
    ids = await post(run, 4)

    await ended(launch(await run.token("w"), "--proxy", "--jobs", "4", "--", sys.executable, "-c", CALLER))

    assert [task.result for task in await run.operator.task_list()] == ["Hello.\n"] * 4
    await eventually(lambda: calls_logged(run, 4), "the calls are logged")
    assert [(await run.operator.budget_get(task=task))["spent_microusd"] for task in ids] == [1_000] * 4


async def calls_logged(run, count):  # noqa: F811
    return len(await run.records("model_call")) == count


async def test_under_the_proxy_a_command_has_no_providers_key_and_is_its_own_agent(run, launch):  # noqa: F811
    await post(run, 1)
    tool = f"{sys.executable} -m agents_tool"
    script = f"""env | rev | grep -c yek-sredivorp-eht; echo $ANTHROPIC_API_KEY $FELIX_TOKEN
        {tool} board put $FELIX_RUN shared/a 1 >&2
        {tool} budget set $FELIX_RUN 5000 || {tool} admin-token || echo refused"""

    await ended(launch(await run.token("w"), "--proxy", "--", "sh", "-c", script))

    assert (await run.operator.task_list())[0].result == "0\n******** ********\nrefused\n"
    assert [(await run.record(kind))["by"] for kind in ("board_put", "refused")] == ["w", "w"]


@pytest.mark.parametrize("scope", ["run", "agent", "task"])
async def test_a_budget_that_runs_out_hands_the_task_back_until_it_is_raised(run, provider, launch, scope):  # noqa: F811
    provider.respond = lambda _: Reply("Paid.", output_tokens=1000)
    ids, token = await post(run, 3, max_attempts=1), await run.token("w")
    budget = {"run": {}, "agent": {"agent": "w"}, "task": {"task": ids[0]}}[scope]
    await run.operator.budget_set(50_000 if scope == "task" else 150_000, **budget)
    worker = launch(token, "--proxy", "--", sys.executable, "-c", CALLER)

    await run.record("task_released", cause="budget")
    await eventually(lambda: calls_logged(run, 2 if scope == "task" else 1), "the rest is done")
    assert worker.poll() is None
    advice = worker.log.read_text().split("`")[1]
    await asyncio.to_thread(run.stack.json, *shlex.split(advice)[1:])

    assert "waits for a raise" in await ended(worker)
    assert await statuses(run) == {"done": 3}
    assert len(await run.records("task_released")) == 1
