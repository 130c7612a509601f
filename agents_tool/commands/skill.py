"""`skill disable`, `restore` and `list`."""

import click

from agents_tool.access import open_admin
from agents_tool.commands.service import PATIENCE_S
from agents_tool.options import on_broker
from agents_tool.output import print_json, say, say_block


@click.group("skill")
def group() -> None:
    """Switch skills off for all of a tenant's agents, whatever their manifests say."""


@group.command()
@click.argument("name")
@on_broker
async def disable(name: str, tenant: str | None, as_json: bool) -> None:
    """Switch off a skill, or all that fit a glob, from each swarm's next start and each service's next turn."""
    async with open_admin(tenant, patience_s=PATIENCE_S) as admin:
        _show(await admin.skill_disable(name), as_json)


@group.command()
@click.argument("name")
@on_broker
async def restore(name: str, tenant: str | None, as_json: bool) -> None:
    """Undo a `disable`. Only the agents whose manifests name the skill have it again."""
    async with open_admin(tenant, patience_s=PATIENCE_S) as admin:
        _show(await admin.skill_restore(name), as_json)


# Without it, click would answer `enable` with "Did you mean 'disable'?"
group.add_command(click.Command("enable", callback=restore.callback, params=restore.params, hidden=True))


@group.command("list")
@on_broker
async def list_skills(tenant: str | None, as_json: bool) -> None:
    """List what is switched off."""
    async with open_admin(tenant, patience_s=PATIENCE_S) as admin:
        _show(await admin.skill_list(), as_json)


def _show(disabled: list[str], as_json: bool) -> None:
    if as_json:
        print_json({"disabled": disabled})
    elif disabled:
        say("Switched off:")
        say_block("\n".join(disabled))
    else:
        say("No skill is switched off.")
