"""`token create`, `list` and `revoke`."""

import re
from collections.abc import Mapping
from typing import Any

import click

from agents_tool import display
from agents_tool.access import open_admin, token_on_stdin
from agents_tool.commands.service import PATIENCE_S
from agents_tool.options import asynchronous, expires_option, note_option, on_broker, tenant_option
from agents_tool.output import Part, Styled, json_option, print_json, print_table, say, warn
from felix_broker.core.errors import Refused

_TOKEN = re.compile(r"eyJ[\w-]+\.[\w-]+\.[\w-]+")


@click.group("token")
def group() -> None:
    """List and revoke tokens of every kind."""


@group.command()
@click.option("--user", metavar="NAME", help="Whose.  [default: yours, and it is revoked with the one that you use]")
@note_option
@expires_option
@on_broker
async def create(
    user: str | None, note: str | None, expires_s: float | None, tenant: str | None, as_json: bool
) -> None:
    """Make a further token, and print it. It is not shown again."""
    async with open_admin(tenant, patience_s=PATIENCE_S) as admin:
        made = await admin.token_create(user, note=note, expires_s=expires_s)
    if as_json:
        print_json(made)
    else:
        warn(f"The token {made['id']}, which is not shown again. Treat it as a password.")
        click.echo(made["token"])


@group.command("list")
@click.option("--user", metavar="NAME", help="Only this user's.")
@click.option("--run", metavar="RUN", help="Only those for this run, with its agents' and invites'.")
@click.option("--all", "with_revoked", is_flag=True, help="Also those that were revoked.")
@on_broker
async def list_tokens(user: str | None, run: str | None, with_revoked: bool, tenant: str | None, as_json: bool) -> None:
    """List the tokens and keys that have not expired. All but an admin see only their own."""
    from agents_tool.tokens import every_token

    async with open_admin(tenant, patience_s=PATIENCE_S) as admin:
        found = [each for each in await every_token(admin, user, run) if with_revoked or not each["revoked"]]
    if as_json:
        print_json(found)
    elif found:
        print_table(["ID", "KIND", "USER", "ROLE", "FOR", "MADE", "STATE"], [*map(_row, found)])
    else:
        say("No tokens. `agents-tool user add` and `agents-tool admin-token` make them.")


def _row(token: Mapping[str, Any]) -> list[Part]:
    state = Styled(f"until {display.moment(token['expires_ms'])}" if token["expires_ms"] else "valid", "green")
    made = display.moment(token["created_ms"]) if token["created_ms"] else ""
    whose = [token[name] or "" for name in ("id", "kind", "user", "role")]
    return [*whose, token["note"] or token["run"] or "", made, Styled("revoked", "dim") if token["revoked"] else state]


@group.command()
@click.argument("token", metavar="ID")
@tenant_option
@json_option
def revoke(token: str, tenant: str | None, as_json: bool) -> None:
    """Revoke a token, close its connections, and revoke what was made from it.

    In place of its ID give the token itself, or - to read from stdin a text that holds it, such as a viewer's address
    or a .creds file. That is the only way for one that was never recorded.
    """
    given = token_on_stdin() if token == "-" else token
    if not (found := held[0] if (held := _TOKEN.search(given)) else given.strip()):
        raise Refused("invalid", "No token was given.")
    _revoke(found, tenant, as_json)


@asynchronous
async def _revoke(token: str, tenant: str | None, as_json: bool) -> None:
    from agents_tool.tokens import revoke_any

    async with open_admin(tenant, patience_s=PATIENCE_S) as admin:
        revoked = await revoke_any(admin, token)
    if as_json:
        print_json(revoked)
    elif revoked["kind"] == "unrecorded" and revoked["run"]:
        say(f"Revoked all the unrecorded operator tokens of the run {revoked['run']}.")
    else:
        say(
            f"Revoked the {revoked['kind']} token {revoked['id']}"
            + (f" of {revoked['user']}." if revoked["user"] else ".")
        )
