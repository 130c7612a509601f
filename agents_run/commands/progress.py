"""A swarm at a terminal: what a person is told while it works, and when it stops."""

import asyncio
import logging
import os
import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress

import click

from agents_run.backlog.options import BACKLOG
from agents_run.backlog.outcome import BacklogOutcome
from agents_run.backlog.states import read_states
from agents_run.runner.advice import raise_command, tool_command
from agents_run.runner.api import RunningSwarm, start_swarm
from agents_run.runner.events import Event
from agents_run.runner.notices import log
from agents_run.runner.running import SwarmResult, can_resume
from agents_run.tools.attachments import attachment_in
from felix_broker.client.agent import Agent
from felix_broker.client.answers import Approval
from felix_broker.core.errors import Refused, Unavailable
from felix_broker.core.inert import inert
from felix_broker.core.money import dollars

_QUESTION_CHARS = 500
_QUESTION_LINES = 200
_LAST_LOOK_S = 60
_STEPS_KINDS = ("task_claimed", "task_done", "task_failed")
"""A backlog tells of its changes instead."""
_REFUSALS_TOLD = ("sandbox_connect", "backlog_change")
_KINDS_TOLD = ("task_claimed", "task_done", "task_failed", "task_lapsed", "approval_decided")


def tell(line: str) -> None:
    # After a hang-up, or on a full disk, there is nowhere left to tell it.
    with suppress(OSError):
        click.echo(inert(line), err=True)


class _Told(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tell(record.getMessage())


class Teller:
    def __init__(self) -> None:
        self.backlog: BacklogOutcome | None = None
        """How it stood when it stopped, if the swarm was one."""
        self._report = self._retry = ""
        log.addHandler(_Told())
        log.setLevel(logging.INFO)
        log.propagate = False
        logging.getLogger("felix_agents").addHandler(logging.StreamHandler())
        # A failed attempt is told from the log already.
        logging.getLogger("felix_agents.worker").setLevel(logging.ERROR)

    async def follow(
        self,
        file: str | os.PathLike[str],
        text: str | None,
        run: str | None,
        again: str | None = None,
        started: Callable[[str], None] = lambda _: None,
    ) -> SwarmResult:
        """`again` is the command that resumes it, and `started` is told the run's name."""
        resume, has_flags = None, False
        try:
            async with start_swarm(file, text, run, isolate=False) as swarm:
                resume = again or shlex.join(["agents-run", "swarm", os.fspath(file), "--run", swarm.run])
                has_flags = bool(again) and swarm.is_backlog
                started(swarm.run)
                self._retry = (
                    "add --retry." if again else f"run: {tool_command(swarm.client, 'task requeue', '--dead')}"
                )
                await (self._follow_backlog(swarm) if swarm.is_backlog else _tell_events(swarm))
                result = await swarm.result()
        except BaseException as error:
            if resume and can_resume(error):
                if isinstance(error, Refused):
                    message = error.message.replace("in the manifest", "with --budget") if has_flags else error.message
                    raise Refused(error.code, f"{message}\nTo resume:\n  {resume}", error.details) from None
                if isinstance(error, Unavailable):
                    raise Unavailable(f"{error}\nTo resume:\n  {resume}") from None
                tell(f"Stopped. Resume with: {resume}")
            raise
        spent = f", for {dollars(result.spent_microusd)} and {result.spent_tokens:,} tokens"
        tell(f"{result.run} is finished{spent if result.spent_tokens else ''}.")
        return result

    def summary(self) -> Iterator[str]:
        if self.backlog and any(change["rounds"] or change["commit"] for change in self.backlog["changes"]):
            from agents_run.commands.backlog_progress import summary

            yield from summary(self.backlog)
            if any(change["status"] == "failed" for change in self.backlog["changes"]):
                yield f"A resume tries a failed change again if you reword it, or {self._retry}"
            yield f"The whole report: {self._report}"

    async def _follow_backlog(self, swarm: RunningSwarm) -> None:
        from agents_run.commands.backlog_progress import BacklogProgress

        operator, self._report = swarm.client, tool_command(swarm.client, "run report")
        spent = (await operator.run_show())["spent_microusd"]
        progress = BacklogProgress(operator, await read_states(operator), spent, tell)
        with progress.shown():
            async for event in swarm.events():
                if event.record is not None and event.kind not in _STEPS_KINDS:
                    await _tell_event(operator, event)
                await progress.read(dict(event.record or {"kind": event.kind}))
        try:
            async with asyncio.timeout(_LAST_LOOK_S):
                self.backlog = await swarm.backlog()
        except (Refused, Unavailable, TimeoutError):
            await swarm.result()  # whose error, if it has one, says why
            raise Unavailable("The backlog has finished, but the broker did not say how its changes stand.") from None


async def _tell_events(swarm: RunningSwarm) -> None:
    async for event in swarm.events():
        await _tell_event(swarm.client, event)


async def _tell_event(operator: Agent, event: Event) -> None:
    if (record := event.record) is None:
        return
    if event.kind == "approval_asked":
        _tell_approval(operator, await operator.approval_get(record["offset"]))
    elif record["kind"] == "task_unfunded":
        tell(f"{event.task} needs more than its own budget has left, and waits while the rest go on.")
        needs = {"microusd": record.get("microusd", 0), "tokens": record.get("tokens", 0)}
        if command := await raise_command(operator, f"task/{event.task}", needs):
            tell(f"    {command}")
    elif (
        record["kind"] == "tool_call" and record["tool"] == "attach" and (file := attachment_in(record.get("meta", {})))
    ):
        command = tool_command(operator, "attachment get", str(record["offset"]))
        tell(f"  {event.agent} attached {file['name']}: {command}")
    elif event.kind in _KINDS_TOLD or (record["kind"] == "refused" and record.get("command") in _REFUSALS_TOLD):
        tell(f"  {event.sentence}")


def _tell_approval(operator: Agent, approval: Approval) -> None:
    question = approval.question[:_QUESTION_CHARS]
    if len(approval.question) > _QUESTION_CHARS:
        question += "... (cut short: read it all in the viewer)"
    if approval.tool:
        is_a_gate = approval.agent == BACKLOG and approval.tool in ("plan", "merge")
        if is_a_gate:
            tell(f"The {approval.tool}{f' of {approval.task}' * bool(approval.task)} waits for your approval:")
            lines = approval.question.split("\n")
            for line in lines[:_QUESTION_LINES] + ["... (read it all in the viewer)"] * (len(lines) > _QUESTION_LINES):
                tell(f"  {line}")
        else:
            tell(f"{approval.agent} waits for approval to call {approval.tool} with {question}")
        if approval.why:
            tell(f"    {approval.why}")
        for verdict in ("approve", "deny"):
            tell(f"    {tool_command(operator, f'approval {verdict}', str(approval.id))}")
        if is_a_gate:
            tell("    Denied with --note TEXT, it goes back for another try. Denied without, it ends there.")
    else:
        tell(f"{approval.agent} asks: {question}" + (f" ({' / '.join(approval.options)})" if approval.options else ""))
        tell(f"    {tool_command(operator, 'approval answer', str(approval.id), 'ANSWER')}")
