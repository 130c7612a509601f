"""`login` and `logout`."""

import re
import sys
from contextlib import suppress
from typing import Any

import click

from agents_tool import display
from agents_tool.access import local_home, require_a_person, token_on_stdin, variable
from agents_tool.output import json_option, print_json, say, warn
from felix_broker.core.errors import Refused, Unavailable
from felix_broker.core.passes import read_pass
from felix_broker.wire.tokens import expiry_s, find_token, read_token, unchecked_identity

_PATIENCE_S = 5


@click.command()
@click.argument("url", required=False)
@click.option("--with-token", is_flag=True, help="Read a user's token from stdin, and go to no provider.")
@click.option("--no-open", is_flag=True, help="Print the provider's address, and open no browser.")
@json_option
def login(url: str | None, with_token: bool, no_open: bool, as_json: bool) -> None:
    """Sign in at the gateway at URL, by default the one of last time.

    From then on agents-tool and agents-run act on that broker, under your name, unless FELIX_TOKEN is set.
    """
    import asyncio

    from felix_broker.local.files import write_private

    require_a_person()
    home = local_home()
    if with_token:
        token = click.prompt("Token", hide_input=True, err=True) if sys.stdin.isatty() else token_on_stdin()
        asyncio.run(_try(token := token.strip()))
    else:
        token = asyncio.run(_at_the_provider(_gateway(url), no_open))
    home.prepare()
    with home.explaining_errors():
        write_private(home.login_file, token + "\n")
    _show(token, as_json)
    if name := variable():
        warn(f"{name} is set, and counts instead for as long as it is.")


@click.command()
@json_option
def logout(as_json: bool) -> None:
    """Forget the sign-in, and revoke its token if the provider vouched for it."""
    import asyncio

    require_a_person()
    file = local_home().login_file
    if was_in := file.exists():
        try:
            asyncio.run(_end_session(find_token(file)))
        except Unavailable:
            warn("The broker does not answer, so the token is forgotten but not revoked.")
        except Refused:
            pass  # it has ended already
        file.unlink()
    if as_json:
        print_json({"signed_out": was_in})
    else:
        say("Signed out." if was_in else "You were not signed in.")


def _gateway(url: str | None) -> str:
    if url is None:
        with suppress(Refused):
            url = unchecked_identity(find_token(local_home().login_file)).http_url
    if url is None:
        raise click.UsageError("Give the gateway's address, such as https://felix.example.org.")
    if not re.fullmatch(r"https?://[^/\s]+\S*", url := (url if "://" in url else f"https://{url}").partition("#")[0]):
        raise click.BadParameter("it must be an address such as https://felix.example.org.", param_hint="URL")
    return url


async def _at_the_provider(url: str, no_open: bool) -> str:
    from agents_tool.signing_in import sign_in
    from agents_tool.viewing import open_in_browser

    def show(address: str) -> None:
        opened = not no_open and open_in_browser(local_home(), address)
        warn("Sign in with the browser that has opened, or at:" if opened else "Sign in with a browser, at:")
        warn(f"  {address}")
        warn("If that browser is on another machine, it will end on a page that does not load. Paste its address here.")

    return str((await sign_in(url, show))["token"])


async def _try(token: str) -> None:
    from felix_broker.client.admin import connect_admin

    if read_token(token).kind != "admin":
        raise Refused("invalid", "That token is for one run. Give one from `agents-tool user add`.")
    async with connect_admin(token, patience_s=_PATIENCE_S) as admin:
        await admin.service_list()


async def _end_session(token: str) -> None:
    """A token that an admin gave out may be in use elsewhere."""
    from felix_broker.client.admin import connect_admin

    async with connect_admin(token, patience_s=_PATIENCE_S) as admin:
        own, name = admin.identity.token_id, admin.identity.name
        if name and any(each["id"] == own and each["kind"] == "login" for each in await admin.token_list(name)):
            await admin.token_revoke(str(own))


def _show(token: str, as_json: bool) -> None:
    identity, ends_s = read_token(token), expiry_s(token)
    held = read_pass(identity.credential)
    about: dict[str, Any] = {"user": held.name, "role": held.role, "tenant": identity.tenant, "url": identity.http_url}
    if as_json:
        print_json(about | {"token_id": held.token, "expires_ms": ends_s and round(ends_s * 1000)})
    else:
        until = f", until {display.moment(round(ends_s * 1000))}" if ends_s else ""
        say(f"Signed in to {identity.http_url} as {held.name}, {held.role} of the tenant {identity.tenant}{until}.")
