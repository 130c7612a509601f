"""`user add`, `list` and `revoke`."""

from typing import TYPE_CHECKING

import click

from agents_tool import display
from agents_tool.access import open_admin
from agents_tool.commands.service import PATIENCE_S
from agents_tool.options import expires_option, on_broker, scope_option
from agents_tool.output import Part, Styled, print_json, print_table, say, warn

if TYPE_CHECKING:
    from felix_broker.client.people_dicts import UserSummary


@click.group("user")
def group() -> None:
    """Add and revoke the people who act under their own names."""


@group.command()
@click.argument("name")
@click.option(
    "--role",
    required=True,
    type=click.Choice(["admin", "operator", "viewer"], case_sensitive=False),
    help="A viewer reads, an operator also runs swarms and approves, and an admin also deploys and manages access.",
)
@scope_option
@expires_option
@on_broker
async def add(
    name: str, role: str, scopes: tuple[str, ...], expires_s: float | None, tenant: str | None, as_json: bool
) -> None:
    """Add a user, and print their token. It is not shown again."""
    async with open_admin(tenant, patience_s=PATIENCE_S) as admin:
        made = await admin.user_add(name, role, scopes=scopes, expires_s=expires_s)
    if as_json:
        print_json(made)
    else:
        warn(f"The token of {made['name']}, for `agents-tool login --with-token`. Treat it as a password.")
        click.echo(made["token"])


@group.command("list")
@on_broker
async def list_users(tenant: str | None, as_json: bool) -> None:
    """List the users, with those who have signed in at the provider."""
    async with open_admin(tenant, patience_s=PATIENCE_S) as admin:
        found = await admin.user_list()
    if as_json:
        print_json(found)
    elif found:
        print_table(["NAME", "ROLE", "SCOPES", "SINCE", "STATE"], [*map(_row, found)])
    else:
        say("No users yet. Add one with `agents-tool user add NAME --role operator`.")


def _row(user: "UserSummary") -> list[Part]:
    scopes = "all" if user["role"] == "admin" else "by sign-in" if user["signs_in"] else " ".join(user["scopes"])
    state = (
        Styled("revoked", "dim") if user["revoked"] else Styled("signs in" if user["signs_in"] else "valid", "green")
    )
    return [user["name"], user["role"], scopes or "none", display.moment(user["created_ms"]), state]


@group.command()
@click.argument("name")
@on_broker
async def revoke(name: str, tenant: str | None, as_json: bool) -> None:
    """Revoke all of a user's tokens, close their connections, and refuse their sign-in."""
    async with open_admin(tenant, patience_s=PATIENCE_S) as admin:
        revoked = await admin.user_revoke(name)
    if as_json:
        print_json(revoked)
    else:
        say(f"Revoked {revoked['name']}, with all their tokens.")
        say(f"Users, keys and agents that they added stay. See `agents-tool audit --by {revoked['name']}`.")
