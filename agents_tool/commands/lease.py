"""`lease list` and `break`. Taking one needs a session, which the command line never opens."""

import click

from agents_tool import display
from agents_tool.options import asynchronous, run_argument, tenant_option
from agents_tool.output import json_option, print_json, say


@click.group("lease")
def group() -> None:
    """See who holds which paths, and take a lease away."""


@group.command("list")
@run_argument
@click.option("--agent", metavar="NAME", help="Only this agent's.")
@tenant_option
@json_option
@asynchronous
async def list_leases(run: str, agent: str | None, tenant: str | None, as_json: bool) -> None:
    """List the leases that are held, oldest first."""
    from agents_tool.access import open_run
    from agents_tool.paging import gather

    async with open_run(run, tenant) as client:
        leases = [vars(each) for each in await gather(client.lease_list) if not agent or each.agent == agent.lower()]
    if as_json:
        print_json(leases)
    elif leases:
        display.show_leases(leases)
    else:
        say(f"{agent or 'Nobody'} holds {'no' if agent else 'a'} lease.")


@group.command("break")
@run_argument
@click.argument("fence", type=click.IntRange(1))
@tenant_option
@json_option
@asynchronous
async def break_lease(run: str, fence: int, tenant: str | None, as_json: bool) -> None:
    """Take a lease from its holder. FENCE is the number that `lease list` shows."""
    from agents_tool.access import open_run

    async with open_run(run, tenant) as client:
        lease = await client.lease_break(fence)
    if as_json:
        print_json(vars(lease))
    else:
        say(f"{lease.agent} no longer holds {', '.join(lease.keys)}.")
