"""`key create`, `list` and `revoke`."""

import time
from typing import TYPE_CHECKING

import click

from agents_tool import display
from agents_tool.access import open_admin
from agents_tool.commands.service import PATIENCE_S
from agents_tool.options import duration, on_broker, scope_option, usd
from agents_tool.output import Part, Styled, print_json, print_table, say, warn
from felix_broker.core.money import dollars

if TYPE_CHECKING:
    from felix_broker.client.service_dicts import KeySummary


@click.group("key")
def group() -> None:
    """Make and revoke the keys with which apps call services."""


@group.command()
@click.argument("name")
@click.option("--service", "services", multiple=True, metavar="S", help="One that it may call.  [default: all]")
@scope_option
@click.option(
    "--daily-budget", "daily_microusd", type=usd, help="The most it may spend from midnight to midnight, in UTC."
)
@click.option("--rate", type=click.IntRange(1), metavar="N", help="Turns a minute.  [default: no limit]")
@click.option("--expires", "expires_s", type=duration, help="How long it lasts, such as 90d.  [default: for ever]")
@on_broker
async def create(
    name: str,
    services: tuple[str, ...],
    scopes: tuple[str, ...],
    daily_microusd: int | None,
    rate: int | None,
    expires_s: float | None,
    tenant: str | None,
    as_json: bool,
) -> None:
    """Make a key, and print it. It is not shown again."""
    async with open_admin(tenant, patience_s=PATIENCE_S) as admin:
        made = await admin.key_create(
            name,
            services=services or None,
            daily_microusd=daily_microusd,
            rate=rate,
            expires_s=expires_s,
            scopes=scopes,
        )
        deployed = {each["service"] for each in await admin.service_list()}
    for missing in sorted(set(made["services"] or ()) - deployed):
        warn(f"Warning: there is no service {missing!r} yet.")
    if as_json:
        print_json(made)
    else:
        until = f" It expires at {display.moment(made['expires_ms'])}." if made["expires_ms"] else ""
        warn(f"The key {made['name']}, which is not shown again. Treat it as a password.{until}")
        click.echo(made["key"])


@group.command("list")
@on_broker
async def list_keys(tenant: str | None, as_json: bool) -> None:
    """List the keys, with what each has spent today."""
    async with open_admin(tenant, patience_s=PATIENCE_S) as admin:
        found = await admin.key_list()
    if as_json:
        print_json(found)
    elif found:
        print_table(["NAME", "SERVICES", "SPENT TODAY", "TURNS A MINUTE", "STATE"], [*map(_row, found)])
    else:
        say("No keys yet. Make one with `agents-tool key create NAME`.")


def _row(key: "KeySummary") -> list[Part]:
    spent = dollars(key["spent_microusd"]) + (
        "" if key["daily_microusd"] is None else f" of {dollars(key['daily_microusd'])}"
    )
    state = Styled(f"until {display.moment(key['expires_ms'])}" if key["expires_ms"] else "valid", "green")
    if key["revoked"] or (key["expires_ms"] or float("inf")) <= time.time() * 1000:
        state = Styled("revoked" if key["revoked"] else "expired", "dim")
    return [key["name"], ", ".join(key["services"] or ["all"]), spent, str(key["rate"] or "any"), state]


@group.command()
@click.argument("name")
@on_broker
async def revoke(name: str, tenant: str | None, as_json: bool) -> None:
    """Revoke a key at once, and cancel its turns under way. Its threads are kept."""
    async with open_admin(tenant, patience_s=PATIENCE_S) as admin:
        revoked = await admin.key_revoke(name)
    if as_json:
        print_json(revoked)
    else:
        say(f"Revoked {revoked['name']}.")
