"""`grant add`, `remove` and `list`."""

from typing import TYPE_CHECKING

import click

from agents_tool.access import open_run
from agents_tool.options import on_broker, run_argument
from agents_tool.output import print_json, print_table, say
from felix_broker.core.roles import ACTIONS

if TYPE_CHECKING:
    from felix_broker.client.dicts import Grant

_ACTIONS_HELP = f"ACTION is one of: {', '.join(ACTIONS)}."


@click.group("grant")
def group() -> None:
    """See and change what each agent may do."""


@group.command(epilog=_ACTIONS_HELP)
@run_argument
@click.argument("agent")
@click.argument("action")
@click.argument("pattern", required=False)
@on_broker
async def add(run: str, agent: str, action: str, pattern: str | None, tenant: str | None, as_json: bool) -> None:
    """Allow an action, everywhere or on a PATTERN in quotes, such as 'docs/**'."""
    async with open_run(run, tenant) as client:
        granted = await client.grant_add(agent, action, pattern)
    _show(granted, as_json)
    if not as_json and "**" in granted["patterns"] and len(granted["patterns"]) > 1:
        say("Grants only allow, and `**` allows everything. To narrow this one, remove `**`.")


@group.command(epilog=_ACTIONS_HELP)
@run_argument
@click.argument("agent")
@click.argument("action")
@click.argument("pattern", required=False)
@on_broker
async def remove(run: str, agent: str, action: str, pattern: str | None, tenant: str | None, as_json: bool) -> None:
    """Take away one PATTERN, or the whole action."""
    async with open_run(run, tenant) as client:
        _show(await client.grant_remove(agent, action, pattern), as_json)


@group.command("list")
@run_argument
@click.argument("agent", required=False)
@on_broker
async def list_grants(run: str, agent: str | None, tenant: str | None, as_json: bool) -> None:
    """List the grants of every agent, or of one."""
    async with open_run(run, tenant) as client:
        grants = [each for each in await client.grant_list() if not agent or each["agent"] == agent.lower()]
    if as_json:
        print_json(grants)
    elif grants:
        rows = [[each["agent"], each["action"], ", ".join(each["patterns"])] for each in grants]
        print_table(["AGENT", "ACTION", "ON"], rows)
    else:
        say(f"No agent called {agent} has a grant." if agent else "No agent has a grant.")


def _show(grant: "Grant", as_json: bool) -> None:
    if as_json:
        print_json(grant)
    elif grant["patterns"]:
        say(f"{grant['agent']} has {grant['action']} on {', '.join(grant['patterns'])}.")
    else:
        say(f"{grant['agent']} does not have {grant['action']}.")
