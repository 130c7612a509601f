"""`agents-tool view`."""

import click

from agents_tool.access import DEFAULT_TENANT, given_token, local_home
from agents_tool.options import duration, no_open_option, tenant_option
from agents_tool.output import json_option, print_json, say, warn


@click.command(short_help="Watch a run in the browser, or scrub back through it.")
@click.argument("run", required=False)
@click.option("--expires", "expires_s", type=duration, help="How long the address works.  [default: 12h]")
@no_open_option
@tenant_option
@json_option
def view(run: str | None, expires_s: float | None, no_open: bool, tenant: str | None, as_json: bool) -> None:
    """Open the viewer on RUN, or on the list of runs. It starts the broker if need be.

    The address holds a token with your rights, for RUN alone if one is given. `token revoke` ends it.
    """
    from agents_tool.viewing import open_in_browser, viewer_url

    if expires_s is not None and expires_s < 1:
        raise click.BadParameter("it must be at least a second.", param_hint="--expires")
    url = viewer_url(_token(run, tenant, expires_s))
    if as_json:
        print_json({"url": url})
    elif not no_open and open_in_browser(local_home(), url):
        say("Opened the viewer in your browser. If no page appears, add --no-open to get its address.")
    else:
        warn("Open this address in a browser. It holds a token, so treat it as a password.")
        click.echo(url)


def _token(run: str | None, tenant: str | None, expires_s: float | None) -> str:
    import asyncio

    from agents_tool.viewing import TOKEN_LIFE_S, viewer_token
    from felix_broker.core.errors import Refused
    from felix_broker.local.background import ensure_up
    from felix_broker.wire.tokens import read_token

    given = given_token(tenant, run)
    if given is None:
        ensure_up(local_home(), warn)
    elif read_token(given).kind != "admin":
        if expires_s is not None:
            raise Refused("invalid", "--expires: the address holds the token from the environment, which has its own.")
        return given
    return asyncio.run(viewer_token(tenant or DEFAULT_TENANT, given, run, expires_s or TOKEN_LIFE_S))
