"""The set `shell`: commands in the attempt's sandbox, waited for or left as jobs."""

import asyncio
from typing import Annotated

from pydantic import Field

from agents_run.sandbox.environment import shell
from agents_run.tools.programs import NoNul, ProgramSet, Running
from agents_run.tools.registry import TaskContext, ToolContext, tool_set
from agents_run.tools.tool import Call, Tool, ToolError, typed_tool
from agents_run.worker.process import TERMINATE_S
from felix_mcp.arguments import Arguments, Seconds

JOBS = 16
"""That run at once."""
_LINGERING = 32
"""Finished commands whose children still hold their output open. Past that, the oldest's get SIGPIPE."""


class _Exec(Arguments):
    """Run a bash command in the workspace, and get its output and exit code. Each call is a new shell with no stdin.
    It is killed after timeout_s. For a server or a long job set background, and get a job id at once."""

    command: Annotated[NoNul, Field(min_length=1)]
    background: bool = False
    timeout_s: Annotated[float, Field(gt=0)] | None = None


class _JobOutput(Arguments):
    """Get what a background job has printed since you last asked, and whether it still runs. With wait_s, first wait up
    to that long for it to end."""

    job: int
    wait_s: Seconds = 0


class _JobKill(Arguments):
    """Stop a background job and all that it started."""

    job: int


@tool_set("shell")
class ShellTools(ProgramSet):
    names = ("exec", "job_output", "job_kill")

    def tools(self, task: TaskContext) -> list[Tool]:
        jobs = _Shell(self.context, task)
        traits = {"times_itself": True, "end_matters": True}
        return [
            typed_tool("exec", _Exec, jobs.exec, **traits),
            typed_tool("job_output", _JobOutput, jobs.output, repeatable=True, **traits),
            typed_tool("job_kill", _JobKill, jobs.kill, repeatable=True, **traits),
        ]


class _Shell:
    def __init__(self, context: ToolContext, task: TaskContext) -> None:
        self._context, self._task = context, task
        self._most_s = context.spec.limits.tool_seconds
        self._jobs: dict[int, Running] = {}
        self._finished: list[Running] = []
        # Numbers go on after a resume, so that an old one never means a new job.
        self._last = max(
            (each.get("meta", {}).get("job", 0) for each in task.calls if each["tool"] == "exec"), default=0
        )
        task.cleanup.callback(self._close)

    async def exec(self, asked: _Exec, call: Call) -> str:
        if asked.background and sum(not job.process.exited.done() for job in self._jobs.values()) >= JOBS:
            raise ToolError("rate_limited", f"At most {JOBS} jobs may run at once. Kill one first.")
        running = await Running.start(self._task, [shell(), "-c", asked.command])
        if asked.background:
            self._last = call.meta["job"] = self._last + 1
            self._jobs[self._last] = running
            return f"Started job {self._last}."
        self._keep_draining(running)
        seconds = min(asked.timeout_s or self._most_s, self._most_s)
        if not (await asyncio.wait([running.process.exited], timeout=seconds))[0]:
            await running.kill("timeout", TERMINATE_S)
            advice = f"No call may take over {self._most_s:,} s: run a longer one with background."
            raise ToolError("timeout", f"The command was killed after {seconds:g} s. {advice}\n{running.unread()}")
        return f"{running.unread()}[{running.state()}]"

    async def output(self, asked: _JobOutput, _: Call) -> str:
        job = self._job(asked.job)
        await asyncio.wait([job.process.exited], timeout=min(asked.wait_s, self._most_s))
        return f"{job.unread()}[{job.state()}]"

    async def kill(self, asked: _JobKill, _: Call) -> str:
        job = self._job(asked.job)
        await job.kill("you stopped it", TERMINATE_S)
        return f"{job.unread()}[{job.state()}]"

    def _job(self, number: int) -> Running:
        if number not in self._jobs:
            gone = "It ended when your work was interrupted." if 0 < number <= self._last else "Start one with exec."
            raise ToolError("invalid_arguments", f"job: there is no job {number}. {gone}")
        return self._jobs[number]

    def _keep_draining(self, running: Running) -> None:
        """A server that was started with `&` would die at its next line of output if nobody read it."""
        open_still = [each for each in self._finished if not each.tap.closed.done()][-_LINGERING:]
        for each in self._finished:
            if each not in open_still:
                each.close()
        self._finished = [*open_still, running]

    def _close(self) -> None:
        for each in [*self._jobs.values(), *self._finished]:
            each.close()
