"""`run create`, `list`, `show`, `end` and `delete`."""

import sys

import click

from agents_tool import display
from agents_tool.commands.views import views
from agents_tool.options import asynchronous, duration, run_argument, tenant_option
from agents_tool.output import json_option, print_json, say
from agents_tool.sentences import counted

# Deleting a large run's views and artifacts takes the broker a while.
_DELETE_PATIENCE_S = 30


@click.group("run", commands=[views])
def group() -> None:
    """Create, inspect, end and delete runs."""


@group.command()
@run_argument
@click.option("--goal", help="What the run is for. Every agent can read it.")
@click.option("--ttl", "ttl_s", type=duration, help="How long a silent agent keeps what it holds.  [default: 15s]")
@click.option(
    "--rate",
    type=click.IntRange(0),
    metavar="N",
    help="Commands a second per agent; 0 lifts the limit.  [default: 2000]",
)
@tenant_option
@json_option
@asynchronous
async def create(
    run: str, goal: str | None, ttl_s: float | None, rate: int | None, tenant: str | None, as_json: bool
) -> None:
    """Create a run."""
    import dataclasses

    from agents_tool.access import open_admin

    async with open_admin(tenant) as admin:
        created = await admin.run_create(run, goal=goal, ttl_s=ttl_s, rate=rate)
    if as_json:
        print_json(created)
        return
    identity = dataclasses.replace(admin.identity, run=created["run"])
    say(f"Created run {created['run']}. Next:")
    say("  ", display.command_line(identity, "agent add", "w1", options="--role worker"))
    say("  ", display.command_line(identity, "task post", "A first task"))


@group.command("list")
@tenant_option
@json_option
@asynchronous
async def list_runs(tenant: str | None, as_json: bool) -> None:
    """List the runs, oldest first."""
    from agents_tool.access import open_admin

    async with open_admin(tenant) as admin:
        runs = await admin.run_list()
    if as_json:
        print_json(runs)
    elif runs:
        display.show_runs(runs)
    else:
        say("No runs yet. Create one with `agents-tool run create RUN`.")


@group.command()
@run_argument
@tenant_option
@json_option
@asynchronous
async def show(run: str, tenant: str | None, as_json: bool) -> None:
    """Show a run's progress, its agents, and what needs mending."""
    from agents_tool.access import open_run
    from agents_tool.overview import overview

    async with open_run(run, tenant) as client:
        found = await overview(client)
    if as_json:
        print_json(found)
    else:
        display.show_run(found, client.identity)


@group.command()
@run_argument
@tenant_option
@json_option
@asynchronous
async def end(run: str, tenant: str | None, as_json: bool) -> None:
    """End a run for good. It can still be read."""
    from agents_tool.access import open_run

    async with open_run(run, tenant) as client:
        ended = await client.run_end()
    if as_json:
        print_json(ended)
    else:
        say(f"Run {ended['run']} has ended. Its log and results can still be read.")


@group.command()
@run_argument
@click.option("--yes", "-y", is_flag=True, help="Do not ask first. Only a terminal is ever asked.")
@tenant_option
@json_option
def delete(run: str, yes: bool, tenant: str | None, as_json: bool) -> None:
    """Delete a run with its log, results and token files."""
    from broker.core.errors import Refused

    # Asked outside the event loop, where Ctrl-C would not interrupt the prompt.
    if not yes and sys.stdin.isatty() and sys.stderr.isatty() and not click.confirm(_question(run, tenant), err=True):
        raise Refused("cancelled", "The run was kept.")
    _delete(run, tenant, as_json)


def _question(run: str, tenant: str | None) -> str:
    import asyncio

    from agents_tool.access import open_run

    async def look() -> str:
        async with open_run(run, tenant) as client:
            found = await client.run_show()
        tasks = counted(sum(found["tasks"].values()), "task")
        return f"Delete {found['run']} for good, with its {tasks} and {counted(found['offset'], 'record')}?"

    return asyncio.run(look())


@asynchronous
async def _delete(run: str, tenant: str | None, as_json: bool) -> None:
    from agents_tool.access import local_home, open_admin

    async with open_admin(tenant, about_run=run, patience_s=_DELETE_PATIENCE_S) as admin:
        deleted = await admin.run_delete(run)
    local_home().forget_tokens(admin.identity.tenant, run)
    if as_json:
        print_json(deleted)
    else:
        say(f"Deleted run {run.lower()}.")
