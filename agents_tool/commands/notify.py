"""`notify add`, `list`, `test` and `remove`."""

import os
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from agents_tool.access import local_home, token_of_a_person
from agents_tool.options import duration, on_broker
from agents_tool.output import Part, Styled, print_json, print_table, say
from felix_broker.core.errors import Refused
from felix_broker.core.names import EVENTS, suggest

if TYPE_CHECKING:
    from felix_broker.client.admin import Admin
    from felix_broker.client.dicts import Receiver

_PATIENCE_S = 5
_SECRET_BYTES = 32
_id_argument = click.argument("receiver", metavar="ID")


@click.group("notify")
def group() -> None:
    """Be told when a run needs you, by a webhook or a command."""


def _events(context: click.Context, option: click.Parameter, given: Sequence[str]) -> list[str] | None:
    names = [name for each in given for name in each.lower().replace(",", " ").split()]
    for name in names:
        if name not in EVENTS:
            raise click.BadParameter(f"the events are {', '.join(EVENTS)}.{suggest(name, EVENTS)}")
    return names or None


@group.command()
@click.argument("command", metavar="[-- COMMAND...]", nargs=-1)
@click.option("--run", metavar="RUN", help="Only this run.  [default: every run of the tenant]")
@click.option(
    "--events", multiple=True, metavar="E,…", callback=_events, help=f"Of {', '.join(EVENTS)}.  [default: all]"
)
@click.option("--url", help="A webhook's address.")
@click.option("--url-env", metavar="NAME", help="The variable that holds it, if the address is a secret as Slack's is.")
@click.option("--secret-env", metavar="NAME", help="The variable that holds its signing secret.  [default: a new one]")
@click.option(
    "--env", "variables", multiple=True, metavar="NAME", help="A variable that COMMAND gets. May be repeated."
)
@click.option("--stalled-after", "stalled_after_s", type=duration, help="How long nothing must move.  [default: 10m]")
@on_broker
async def add(
    command: Sequence[str],
    url: str | None,
    url_env: str | None,
    secret_env: str | None,
    variables: Sequence[str],
    tenant: str | None,
    as_json: bool,
    **terms: Any,
) -> None:
    """Add a webhook, or a command that gets each event as JSON on stdin.

    The broker runs COMMAND, in the folder that you are now in. It is told of what happens from now on.
    """
    from felix_broker.core.notifying import as_secret

    if sum(map(bool, (command, url, url_env))) != 1:
        raise click.UsageError("Give one of --url, --url-env and a COMMAND after --. A run is named with --run.")
    if secret_env if command else variables:
        raise click.UsageError("--secret-env goes with a webhook, and --env with a COMMAND.")
    token = token_of_a_person(tenant)
    made = {} if command or secret_env else {"secret": as_secret(os.urandom(_SECRET_BYTES))}
    if command:
        target = {"command": _sealed(token, list(command), variables)}
    else:
        target = {"url": url or _variable(url_env or "")} | (made or {"secret": _variable(secret_env or "")})
    async with _admin(token) as admin:
        added = await admin.call("notify_add", **target, **terms)
    if as_json:
        print_json(added | made)
        return
    say(f"Added {added['id']}. It is told of {_events_of(added['events'])} in {_runs(added['run'])}.")
    if made:
        say(f"Its signing secret, which is not shown again: {made['secret']}")
    say(f"To try it: agents-tool notify test {added['id']}", f" --tenant={tenant}" if tenant else "")


def _sealed(token: str, command: list[str], variables: Sequence[str]) -> str:
    from agents_run.sandbox.environment import for_the_owner
    from agents_run.worker.startable import cannot_start, start_problem

    if problem := start_problem(command[0]):
        raise cannot_start(command[0], problem)
    for name in variables:
        _variable(name)
    return local_home().seal_command(token, command, Path.cwd(), for_the_owner(variables))


def _variable(name: str) -> str:
    if not (value := os.environ.get(name, "").strip()):
        # What was given may be the value itself, so it is named only if it looks like a name.
        named = name if name.isidentifier() and name.isupper() else "The variable"
        raise Refused("invalid", f"{named} is not set. Give a variable's name, with no $ before it, and export it.")
    return value


@group.command("list")
@click.option("--run", metavar="RUN", help="Only those that are told of this run.")
@on_broker
async def list_receivers(run: str | None, tenant: str | None, as_json: bool) -> None:
    """List the receivers, each with what it is still owed and why."""
    async with _admin(token_of_a_person(tenant)) as admin:
        found = await admin.notify_list(run)
    if as_json:
        print_json(found)
    elif found:
        print_table(["ID", "RUN", "TO", "EVENTS", "STATE"], [_row(each) for each in found])
    else:
        say("Nobody is told of anything. `agents-tool notify add --help` shows how to be.")


def _row(receiver: "Receiver") -> list[Part]:
    owed = f"{receiver['owed']:,} owed. {receiver['error'] or 'The first try is under way.'}"
    state = Styled(owed, "red") if receiver["owed"] or receiver["error"] else Styled("ok", "green")
    events = "all" if len(receiver["events"]) == len(EVENTS) else ",".join(receiver["events"])
    return [receiver["id"], receiver["run"] or "every run", receiver["to"], events, state]


@group.command()
@_id_argument
@on_broker
async def test(receiver: str, tenant: str | None, as_json: bool) -> None:
    """Send a receiver one event named `test`. Exits with 1 if it is not taken."""
    async with _admin(token_of_a_person(tenant)) as admin:
        # The test itself is waited for long, so a quick call first finds out whether the broker is there.
        await admin.notify_list()
        tried = await admin.notify_test(receiver)
    if as_json:
        print_json(tried)
    else:
        say(
            f"{tried['id']} did not take the event. {tried['error']}"
            if tried["error"]
            else f"{tried['id']} took the event."
        )
    if tried["error"]:
        raise SystemExit(1)


@group.command()
@_id_argument
@on_broker
async def remove(receiver: str, tenant: str | None, as_json: bool) -> None:
    """Remove a receiver, with whatever it is still owed."""
    async with _admin(token_of_a_person(tenant)) as admin:
        removed = await admin.notify_remove(receiver)
    if as_json:
        print_json(removed)
    else:
        say(f"Removed {removed['id']}.")


def _admin(token: str) -> "AbstractAsyncContextManager[Admin]":
    from felix_broker.client.admin import connect_admin

    return connect_admin(token, patience_s=_PATIENCE_S)


def _events_of(events: Sequence[str]) -> str:
    return "every event" if len(events) == len(EVENTS) else ", ".join(events)


def _runs(run: str | None) -> str:
    return f"run {run}" if run else "every run"
