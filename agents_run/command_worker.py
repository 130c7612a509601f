"""Any program as a worker."""

import asyncio
import errno
import os
import shutil
import signal
from collections.abc import Sequence
from pathlib import Path

from agents_run.process import Exit, run_process
from agents_run.reaper import Reaper
from agents_run.worker import AttemptError, Worker
from broker.client.answers import Claim
from broker.core import limits
from broker.core.errors import Refused

_NOT_INHERITED = ("FELIX_TOKEN", "FELIX_TOKEN_FILE")
_SHEBANG_BYTES = 256
_NO_FAULT_OF_THE_TASK = (errno.ENOENT, errno.EACCES, errno.ENOEXEC)


async def work(token: str, command: Sequence[str], *, jobs: int, queue: str | None, until_idle: bool) -> None:
    """Runs `command` for each task. SIGINT, SIGTERM and SIGHUP hand the tasks back, and then it returns."""
    if problem := start_problem(command[0]):
        raise _cannot_start(command[0], problem)
    broken: Refused | None = None

    async def handle(claim: Claim) -> str:
        nonlocal broken
        env = environment(claim, worker.agent.name)
        try:
            return result_of(await run_process(command, claim.body.encode(), env, reaper))
        except OSError as error:
            if error.errno not in _NO_FAULT_OF_THE_TASK:
                raise AttemptError(f"The command could not be started: {error.strerror}.") from None
            # Every other task would fail the same way, so none of them should pay with an attempt.
            broken = _cannot_start(command[0], f"{error.strerror}.")
            worker.stop()
            await worker.agent.task_release(claim)
            return ""

    worker = Worker(token, handle, jobs, queue, until_idle)
    with Reaper() as reaper:
        running = asyncio.create_task(worker.run())
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # ignored under nohup
                asyncio.get_running_loop().add_signal_handler(number, running.cancel)
        await asyncio.wait([running])
    if not running.cancelled():
        running.result()
    if broken:
        raise broken


def environment(claim: Claim, agent: str) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}
    return inherited | {
        "FELIX_AGENT": agent,
        "FELIX_TASK_ID": claim.task,
        "FELIX_TASK_TITLE": claim.title.replace("\0", "\N{REPLACEMENT CHARACTER}"),
        "FELIX_TASK_ATTEMPT": str(claim.attempt),
        "FELIX_TASK_FENCE": str(claim.fence),
    }


def result_of(ended: Exit) -> str:
    if ended.overflowed:
        raise AttemptError(f"The command wrote more than a result may hold ({limits.ARTIFACT_BYTES:,} bytes).")
    if ended.code == 0:
        return ended.stdout.decode(errors="replace")
    how = f"exited with code {ended.code}" if ended.code > 0 else f"was killed by signal {-ended.code}"
    said = ended.stderr_tail.decode(errors="ignore").strip()
    raise AttemptError(f"The command {how}: {said}" if said else f"The command {how}.")


def start_problem(program: str) -> str | None:
    path = shutil.which(program)
    if path is None:
        if Path(program).is_file():
            return "it must be executable (`chmod +x`), and on PATH or given with its folder, as in ./NAME."
        if " " in program:
            return "there is no such program. No shell is used: give each argument separately, or use `sh -c`."
        return "there is no such program. Check its name and PATH."
    try:
        with Path(path).open("rb") as file:
            head = file.read(_SHEBANG_BYTES)
    except OSError:
        return None  # a program may be executable without being readable
    if not head.startswith(b"#!"):
        return None if b"\0" in head else "a script must begin with a line such as #!/bin/sh, with no BOM before it."
    line = os.fsdecode(head[2:].partition(b"\n")[0])
    if line.endswith("\r"):
        return "its #! line ends in CRLF. Save it with LF line endings."
    words = line.split()
    through_env = len(words) == 2 and words[0].endswith("/env") and not words[1].startswith("-")
    missing = next((word for word in words[: 1 + through_env] if shutil.which(word) is None), None)
    return missing and f"its #! line names {missing!r}, which is not installed."


def _cannot_start(program: str, problem: str) -> Refused:
    return Refused("invalid", f"{program!r} cannot be started: {problem}")
