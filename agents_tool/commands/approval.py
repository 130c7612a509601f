"""`approval list`, `show`, `approve`, `deny` and `answer`."""

from functools import partial
from typing import Any

import click

from agents_tool import display
from agents_tool.access import open_admin, open_run
from agents_tool.options import on_broker, run_argument
from agents_tool.output import print_json, say
from felix_broker.core.errors import Refused
from felix_broker.core.wording import counted, excerpt

_id_argument = click.argument("approval", metavar="ID", type=click.IntRange(1))
_note_option = click.option(
    "--note", metavar="TEXT", help="One line for the log. With a denial or an answer, the model reads it."
)


@click.group("approval")
def group() -> None:
    """Approve tool calls, and answer agents' questions."""


@group.command("list")
@click.argument("run", required=False)
@click.option("--all", "everything", is_flag=True, help="Also those that are decided.")
@on_broker
async def list_approvals(run: str | None, everything: bool, tenant: str | None, as_json: bool) -> None:
    """List the tool calls and questions that wait for a person, in one run or in all."""
    from agents_tool.paging import gather

    found: list[dict[str, Any]] = []
    elsewhere = []
    for name in await _runs_to_ask(tenant, everything) if run is None else [run]:
        async with open_run(name, tenant) as client:
            listed = await gather(partial(client.approval_list, pending=not everything))
            asked = sum(each.tool is None and each.answer is None for each in listed)
            if (by_mail := (await client.run_show())["waiting"]["questions"] - asked) > 0:
                report = display.command_line(client.identity, "run report")
                elsewhere.append(f"Run {client.identity.run} has {counted(by_mail, 'question')} by mail: {report}")
        found += [{"run": client.identity.run} | vars(each) for each in listed]
    if as_json:
        print_json(found)
        return
    if found:
        display.show_approvals(found, with_runs=run is None)
    else:
        say("Nobody has asked for a decision." if everything else "Nothing waits for a decision.")
    for line in elsewhere:
        say(line)


async def _runs_to_ask(tenant: str | None, everything: bool) -> list[str]:
    from felix_broker.client.admin import runs_and_waiting_threads

    async with open_admin(tenant) as admin:
        runs = await runs_and_waiting_threads(admin)
    return [run["run"] for run in runs if everything or run["waiting"]["approvals"] or run["waiting"]["questions"]]


@group.command()
@run_argument
@_id_argument
@on_broker
async def show(run: str, approval: int, tenant: str | None, as_json: bool) -> None:
    """Show a call's arguments or a question in full."""
    async with open_run(run, tenant) as client:
        found = vars(await client.approval_get(approval))
    if as_json:
        print_json(found)
    else:
        display.show_approval(found, client.identity)


@group.command()
@run_argument
@_id_argument
@_note_option
@on_broker
async def approve(run: str, approval: int, note: str | None, tenant: str | None, as_json: bool) -> None:
    """Let a tool call go ahead."""
    await _decide(run, approval, "approve", note, tenant, as_json, is_verdict=True)


@group.command()
@run_argument
@_id_argument
@_note_option
@on_broker
async def deny(run: str, approval: int, note: str | None, tenant: str | None, as_json: bool) -> None:
    """Refuse a tool call. The agent carries on without it."""
    await _decide(run, approval, "deny", note, tenant, as_json, is_verdict=True)


@group.command()
@run_argument
@_id_argument
@click.argument("text")
@_note_option
@on_broker
async def answer(run: str, approval: int, text: str, note: str | None, tenant: str | None, as_json: bool) -> None:
    """Answer a question: with one of its options, if it has any."""
    await _decide(run, approval, text, note, tenant, as_json, is_verdict=False)


async def _decide(
    run: str, approval: int, text: str, note: str | None, tenant: str | None, as_json: bool, *, is_verdict: bool
) -> None:
    async with open_run(run, tenant) as client:
        if is_verdict and (await client.approval_get(approval)).tool is None:
            command = display.command_line(client.identity, "approval answer", str(approval), "TEXT")
            raise Refused("invalid", f"{approval} is a question, not a tool call. Answer it with `{command}`.")
        decided = await client.approval_decide(approval, text, note)
    if as_json:
        print_json(decided)
    else:
        say(f"Decided {approval}: {excerpt(decided['answer'])}")
