"""`run create`, `list`, `show`, `verify`, `rebuild`, `end` and `delete`."""

import time

import click

from agents_tool import display
from agents_tool.access import local_home, may_mend, open_admin, open_run
from agents_tool.commands.export_import import export, import_run
from agents_tool.commands.prune import prune
from agents_tool.commands.report import report
from agents_tool.commands.views import views
from agents_tool.options import (
    asynchronous,
    budget_option,
    budget_tokens_option,
    confirm,
    duration,
    on_broker,
    run_argument,
    tenant_option,
    yes_option,
)
from agents_tool.output import Styled, json_option, print_json, say
from felix_broker.core.wording import counted

# Deleting a large run's views and artifacts takes the broker a while.
_DELETE_PATIENCE_S = 30


@click.group("run", commands=[report, views, export, import_run, prune])
def group() -> None:
    """Create, inspect, verify, export, import, end and delete runs."""


@group.command()
@run_argument
@click.option("--goal", help="What the run is for. Every agent can read it.")
@budget_option
@budget_tokens_option
@click.option("--ttl", "ttl_s", type=duration, help="How long a silent agent keeps what it holds.  [default: 15s]")
@click.option(
    "--rate",
    type=click.IntRange(0),
    metavar="N",
    help="Commands a second per agent; 0 lifts the limit.  [default: 2000]",
)
@on_broker
async def create(
    run: str,
    goal: str | None,
    budget_microusd: int | None,
    budget_tokens: int | None,
    ttl_s: float | None,
    rate: int | None,
    tenant: str | None,
    as_json: bool,
) -> None:
    """Create a run."""
    import dataclasses

    async with open_admin(tenant) as admin:
        created = await admin.run_create(
            run, goal=goal, ttl_s=ttl_s, rate=rate, budget_microusd=budget_microusd, budget_tokens=budget_tokens
        )
    if as_json:
        print_json(created)
        return
    identity = dataclasses.replace(admin.identity, run=created["run"])
    say(f"Created run {created['run']}. Next:")
    say("  ", display.command_line(identity, "agent add", "w1", options="--role worker"))
    say("  ", display.command_line(identity, "task post", "A first task"))


@group.command("list")
@click.option("--open", "only_open", is_flag=True, help="Only those that have not ended.")
@click.option("--since", "since_s", type=duration, help="Only those with a record in this time, such as 12h.")
@click.option("--attention", is_flag=True, help="Only those that need a person.")
@click.option(
    "--stalled-after",
    "stalled_after_s",
    type=duration,
    help="How long nothing must move for `stalled`.  [default: 10m]",
)
@on_broker
async def list_runs(
    only_open: bool,
    since_s: float | None,
    attention: bool,
    stalled_after_s: float | None,
    tenant: str | None,
    as_json: bool,
) -> None:
    """List the runs, oldest first, with what each has spent and whether it needs you."""
    async with open_admin(tenant) as admin:
        every = await admin.run_list(stalled_after_s=stalled_after_s)
    since_ms = 0 if since_s is None else (time.time() - since_s) * 1000
    runs = [run for run in every if run["time_ms"] >= since_ms and not (only_open and run["ended"])]
    runs = [run for run in runs if run.get("attention") or not attention]
    if as_json:
        print_json(runs)
    elif runs:
        # An eval makes a run for each case, which would bury the rest.
        shown = [run for run in runs if "is_case" not in run] or runs
        display.show_runs(shown)
        if len(shown) < len(runs):
            say(f"Left out: {len(runs) - len(shown):,} of evals' cases. `agents-tool eval show EVAL` names them.")
    elif every:
        say("No run needs you." if attention else "No run fits.")
    else:
        where, option = (f" in tenant {tenant}", f" --tenant {tenant}") if tenant else ("", "")
        say(f"No runs{where} yet. Create one with `agents-tool run create RUN{option}`.")


@group.command()
@run_argument
@click.option("--at", type=click.IntRange(1), metavar="OFFSET", help="Show the run as it was after this record.")
@on_broker
async def show(run: str, at: int | None, tenant: str | None, as_json: bool) -> None:
    """Show a run's progress, its spending, agents and leases, and what needs mending."""
    from agents_tool.overview import overview, overview_at

    async with open_run(run, tenant) as client:
        found = await (overview(client) if at is None else overview_at(client, at))
        advises = not as_json and await may_mend(client)
    if as_json:
        print_json(found)
    else:
        if at is not None:
            say(Styled(f"As it was at offset {at:,}:", "yellow"))
        display.show_run(found, client.identity, may_mend=advises)


@group.command()
@run_argument
@on_broker
async def verify(run: str, tenant: str | None, as_json: bool) -> None:
    """Check the log's hash chain, its promises, and every view against it. Exits with 1 on a mismatch."""
    await _verify(run, tenant, as_json, rebuild=False)


@group.command()
@run_argument
@on_broker
async def rebuild(run: str, tenant: str | None, as_json: bool) -> None:
    """Make a run's views again from its log, and verify it."""
    await _verify(run, tenant, as_json, rebuild=True)


async def _verify(run: str, tenant: str | None, as_json: bool, *, rebuild: bool) -> None:
    import dataclasses

    async with open_admin(tenant, about_run=run) as admin:
        # The check itself may take an hour, so a quick call first finds out whether the broker is there.
        await admin.run_list()
        verdict = await (admin.run_rebuild if rebuild else admin.run_verify)(run)
    if as_json:
        print_json(verdict)
    elif verdict["ok"]:
        news = f"Rebuilt the views of {verdict['run']}." if rebuild else f"Run {verdict['run']} is sound."
        say(Styled(news, "green"), f" Its {counted(verdict['offset'], 'record')} are intact, and every view agrees.")
    else:
        say(Styled(f"Run {verdict['run']} has {counted(len(verdict['problems']), 'problem')}:", "bold red"))
        for problem in verdict["problems"]:
            say("  ", problem)
        if not rebuild:
            command = display.command_line(dataclasses.replace(admin.identity, run=verdict["run"]), "run rebuild")
            say("A view that differs can be made again from the log: ", Styled(command, "bold"))
    if not verdict["ok"]:
        raise SystemExit(1)


@group.command()
@run_argument
@on_broker
async def end(run: str, tenant: str | None, as_json: bool) -> None:
    """End a run for good. It can still be read."""
    async with open_run(run, tenant) as client:
        ended = await client.run_end()
    if as_json:
        print_json(ended)
    else:
        say(f"Run {ended['run']} has ended. Its log and results can still be read.")


@group.command()
@run_argument
@yes_option
@tenant_option
@json_option
def delete(run: str, yes: bool, tenant: str | None, as_json: bool) -> None:
    """Delete a run with its log, results and token files."""
    confirm(yes, lambda: _question(run, tenant), "The run was kept.")
    _delete(run, tenant, as_json)


def _question(run: str, tenant: str | None) -> str:
    import asyncio

    async def look() -> str:
        async with open_run(run, tenant) as client:
            found = await client.run_show()
        tasks = counted(sum(found["tasks"].values()), "task")
        return f"Delete {found['run']} for good, with its {tasks} and {counted(found['offset'], 'record')}?"

    return asyncio.run(look())


@asynchronous
async def _delete(run: str, tenant: str | None, as_json: bool) -> None:
    async with open_admin(tenant, about_run=run, patience_s=_DELETE_PATIENCE_S) as admin:
        deleted = await admin.run_delete(run)
    local_home().forget_tokens(admin.identity.tenant, run)
    if as_json:
        print_json(deleted)
    else:
        say(f"Deleted run {run.lower()}.")
