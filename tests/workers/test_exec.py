import os
import signal
import subprocess
import sys

import pytest

from tests.support.waiting import until, until_gone


@pytest.fixture
def launch(run):
    processes = []

    def launch(*arguments):
        command = [sys.executable, "-m", "agents_run", "exec", *map(str, arguments)]
        env = os.environ | {"FELIX_TOKEN": run.token, "FELIX_TOKEN_FILE": "unused"}
        processes.append(subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True))
        return processes[-1]

    yield launch
    for process in processes:
        process.kill()
        process.wait()
        process.stderr.close()


def ended(process):
    stderr = process.communicate()[1]
    assert "Traceback" not in stderr
    return process.returncode, stderr


def launch_sleepers(launch, folder):
    """A worker whose command has a child, with the pids of both."""
    file = folder / "pids"
    worker = launch("--", "sh", "-c", 'sleep 300 & echo $$ $! > "$0"; wait', file)
    return worker, until(lambda: file.exists() and file.read_text().split(), "the command runs")


async def test_the_command_gets_the_task_as_plain_text_and_no_token(run, launch):
    (task_id,) = await run.post("$(echo no); a\0b", body="héllo\n" * 50_000)
    script = 'echo "$FELIX_TASK_ID|$FELIX_TASK_TITLE|$FELIX_TOKEN$FELIX_TOKEN_FILE|$0"; cat'
    assert ended(launch("--until-idle", "--", "sh", "-c", script, "$HOME *")) == (0, "")
    assert (await run.task(task_id)).result == f"{task_id}|$(echo no); a\ufffdb||$HOME *\n" + "héllo\n" * 50_000


async def test_a_command_need_not_read_a_big_body_and_leaves_nothing_behind(run, launch):
    (task_id,) = await run.post("a", body="x" * 2_000_000)
    assert ended(launch("--until-idle", "--", "sh", "-c", "exec 3<&0; sleep 300 <&3 & echo $!")) == (0, "")
    until_gone(int((await run.task(task_id)).result))


async def test_a_failure_gives_the_exit_code_and_the_end_of_stderr(run, launch):
    (task_id,) = await run.post("a", max_attempts=1)
    code, stderr = ended(launch("--until-idle", "--", "sh", "-c", r"seq 99999 >&2; printf '\033[2Jlast' >&2; exit 7"))
    (failure,) = [record async for record in run.operator.log() if record["kind"] == "task_failed"]
    assert failure["task"] == task_id
    assert failure["reason"].startswith("The command exited with code 7")
    assert failure["reason"].endswith("last")
    assert code == 0
    assert "\033" not in stderr


async def test_endless_output_fails_the_attempt(run, launch):
    (task_id,) = await run.post("a", max_attempts=1)
    ended(launch("--until-idle", "--", "yes"))
    assert "67,108,864 bytes" in (await run.task(task_id)).attempts[0]["reason"]


@pytest.mark.parametrize(
    ("script", "advice"),
    [(None, "no such program"), (b"echo hi\n", "#!/bin/sh"), (b"#!/bin/sh\r\n", "CRLF"), (b"#!/no/sh\n", "/no/sh")],
)
async def test_a_program_that_cannot_start_claims_nothing(run, launch, tmp_path, script, advice):
    await run.post("a")
    program = tmp_path / "program"
    if script:
        program.write_bytes(script)
        program.chmod(0o755)
    code, stderr = ended(launch("--", program))
    assert code == 1
    assert advice in stderr
    assert "task_claimed" not in await run.kinds()


async def test_a_program_that_only_the_kernel_turns_down_costs_no_attempt(run, launch, tmp_path):
    (task_id,) = await run.post("a", max_attempts=1)
    program = tmp_path / "program"
    program.write_bytes(b"\0\1\2")
    program.chmod(0o755)
    assert ended(launch("--", program))[0] == 1
    assert (await run.task(task_id)).status == "ready"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
async def test_a_signal_ends_the_commands_and_hands_their_tasks_back(run, launch, tmp_path, number):
    (task_id,) = await run.post("a", max_attempts=1)
    worker, pids = launch_sleepers(launch, tmp_path)
    worker.send_signal(number)
    assert ended(worker) == (0, "")
    until_gone(*pids)
    assert (await run.task(task_id)).status == "ready"


async def test_commands_do_not_outlive_a_killed_worker(run, launch, tmp_path):
    await run.post("a")
    worker, pids = launch_sleepers(launch, tmp_path)
    worker.kill()
    until_gone(*pids)


async def test_a_lost_claim_ends_its_command_but_not_the_worker(run, launch, tmp_path):
    (task_id,) = await run.post("a")
    worker, pids = launch_sleepers(launch, tmp_path)
    await run.operator.task_cancel(task_id)
    until_gone(*pids)
    assert worker.poll() is None
