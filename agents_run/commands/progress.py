"""A swarm at a terminal: what a person is told while it works, and when it stops."""

import logging
import shlex
from contextlib import suppress

import click

from agents_run.runner.advice import raise_command, tool_command
from agents_run.runner.api import start_swarm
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
_KINDS_TOLD = ("task_claimed", "task_done", "task_failed", "task_lapsed", "approval_decided")


def tell(line: str) -> None:
    # After a hang-up, or on a full disk, there is nowhere left to tell it.
    with suppress(OSError):
        click.echo(inert(line), err=True)


class _Told(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tell(record.getMessage())


async def run_and_tell(file: str, text: str | None, run: str | None) -> SwarmResult:
    log.addHandler(_Told())
    log.setLevel(logging.INFO)
    log.propagate = False
    logging.getLogger("felix_agents").addHandler(logging.StreamHandler())
    # A failed attempt is told from the log already.
    logging.getLogger("felix_agents.worker").setLevel(logging.ERROR)
    resume = None
    try:
        async with start_swarm(file, text, run, isolate=False) as swarm:
            resume = shlex.join(["agents-run", "swarm", file, "--run", swarm.run])
            async for event in swarm.events():
                await _tell_event(swarm.client, event)
            result = await swarm.result()
    except BaseException as error:
        if resume and can_resume(error):
            if isinstance(error, Refused):
                raise Refused(error.code, f"{error.message}\nTo resume:\n  {resume}", error.details) from None
            if isinstance(error, Unavailable):
                raise Unavailable(f"{error}\nTo resume:\n  {resume}") from None
            tell(f"Stopped. Resume with: {resume}")
        raise
    spent = f", for {dollars(result.spent_microusd)} and {result.spent_tokens:,} tokens"
    tell(f"{result.run} is finished{spent if result.spent_tokens else ''}.")
    return result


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
    elif event.kind in _KINDS_TOLD or (record["kind"] == "refused" and record.get("command") == "sandbox_connect"):
        tell(f"  {event.sentence}")


def _tell_approval(operator: Agent, approval: Approval) -> None:
    question = approval.question[:_QUESTION_CHARS]
    if len(approval.question) > _QUESTION_CHARS:
        question += "... (cut short: read it all in the viewer)"
    if approval.tool:
        tell(f"{approval.agent} waits for approval to call {approval.tool} with {question}")
        for verdict in ("approve", "deny"):
            tell(f"    {tool_command(operator, f'approval {verdict}', str(approval.id))}")
    else:
        tell(f"{approval.agent} asks: {question}" + (f" ({' / '.join(approval.options)})" if approval.options else ""))
        tell(f"    {tool_command(operator, 'approval answer', str(approval.id), 'ANSWER')}")
