"""`budget show` and `set`."""

import click

from agents_tool import display
from agents_tool.access import open_run
from agents_tool.options import on_broker, run_argument, usd
from agents_tool.output import print_json

_agent_option = click.option("--agent", metavar="NAME", help="This agent's budget, not the run's.")
_task_option = click.option("--task", metavar="ID", help="This task's budget, not the run's.")
_invite_option = click.option("--invite", metavar="ID", help="The budget that this invite's agents share.")


@click.group("budget")
def group() -> None:
    """See what was spent, and set limits."""


@group.command()
@run_argument
@_agent_option
@_task_option
@_invite_option
@on_broker
async def show(
    run: str, agent: str | None, task: str | None, invite: str | None, tenant: str | None, as_json: bool
) -> None:
    """Show limits and spending: of the run, its agents, and the tasks that have a limit."""
    from agents_tool.paging import gather

    async with open_run(run, tenant) as client:
        budget = await client.budget_get(agent=agent, task=task, invite=invite)
        parts = [] if agent or task or invite else await gather(client.budget_list)
    agents = [each for each in parts if each["scope"].startswith("agent/")]
    invites = [each for each in parts if each["scope"].startswith("invite/")]
    tasks = [each for each in parts if each["scope"].startswith("task/")]
    if as_json:
        print_json(
            budget if agent or task or invite else budget | {"invites": invites, "agents": agents, "tasks": tasks}
        )
    else:
        limited = [each for each in tasks if (each["limit_microusd"], each["limit_tokens"]) != (None, None)]
        display.show_budgets([budget, *invites, *agents, *limited])


@group.command("set")
@run_argument
@click.argument("microusd", metavar="[USD]", type=usd, required=False)
@click.option("--tokens", type=click.IntRange(0), metavar="N", help="A limit in tokens.")
@click.option("--unlimited", is_flag=True, help="Lift the limits for which no amount is given.")
@_agent_option
@_task_option
@_invite_option
@on_broker
async def set_budget(
    run: str,
    microusd: int | None,
    tokens: int | None,
    unlimited: bool,
    agent: str | None,
    task: str | None,
    invite: str | None,
    tenant: str | None,
    as_json: bool,
) -> None:
    """Set a limit in dollars, such as 2.50, in tokens, or both. It applies at once."""
    if microusd is None and tokens is None and not unlimited:
        raise click.UsageError("Give an amount such as 2.50, --tokens or --unlimited.")
    async with open_run(run, tenant) as client:
        budget = await client.budget_set(microusd, tokens, agent=agent, task=task, invite=invite, unlimited=unlimited)
    if as_json:
        print_json(budget)
    else:
        display.show_budgets([budget])
