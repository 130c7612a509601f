"""`serve`, `up`, `down` and `doctor`. Imports wait inside the commands, so that `--help` stays quick."""

import dataclasses
import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from agents_tool.access import DEFAULT_TENANT
from agents_tool.options import expires_option, note_option, tenant_option
from agents_tool.output import json_option, print_json, warn
from felix_broker.wire.tokens import read_token

if TYPE_CHECKING:
    from felix_broker.local.home import Running

_PORT = click.IntRange(0, 65535)
_port_option = click.option(
    "--port", type=_PORT, metavar="N", help="HTTP port; 0 picks a free one. [default: as last time, else 4621]"
)
_nats_port_option = click.option(
    "--nats-port", type=_PORT, metavar="N", help="NATS port; 0 picks a free one. [default: as last time, else 4620]"
)
_COLOURS = {"ok": "green", "warning": "yellow", "problem": "red"}
_FILE = click.Path(exists=True, dir_okay=False, resolve_path=True)
_ADDRESS_OPTIONS = (
    click.option("--nats-url", metavar="URL,…", help="Share these servers with other brokers, and start none."),
    click.option("--agents-url", metavar="URL,…", help="The same servers as agents reach them, if that differs."),
    click.option("--host", metavar="ADDRESS", help="Where the gateway listens.  [default: 127.0.0.1]"),
    click.option("--public-url", metavar="URL", help="The gateway as agents and browsers reach it."),
    click.option("--tls-cert", type=_FILE, help="The gateway's certificate, as PEM."),
    click.option("--tls-key", type=_FILE, help="Its key."),
)


def _address_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_ADDRESS_OPTIONS):
        command = option(command)
    return command


@click.command()
@_port_option
@_nats_port_option
@_address_options
@click.option("--detached", is_flag=True, hidden=True, help="Started by `up`: once ready, log only to the home.")
@json_option
def serve(port: int | None, nats_port: int | None, detached: bool, as_json: bool, **addresses: Any) -> None:
    """Run the broker, its gateway and NATS in the foreground."""
    from agents_tool.serve_log import start_logging
    from agents_tool.stack import Stack
    from felix_broker.local.addresses import Addresses
    from felix_broker.local.home import Home

    home = Home.default()
    stack = Stack(home, http_port=port, nats_port=nats_port, addresses=Addresses(**addresses))
    stderr = start_logging(home)

    def on_ready(running: "Running") -> None:
        if detached:
            logging.getLogger().removeHandler(stderr)
        _show(running, as_json, "Stop it with Ctrl-C.")

    stack.serve(on_ready)


@click.command()
@_port_option
@_nats_port_option
@_address_options
@json_option
def up(port: int | None, nats_port: int | None, as_json: bool, **addresses: Any) -> None:
    """Start the broker in the background, unless it runs already."""
    from felix_broker.local.addresses import Addresses
    from felix_broker.local.background import ensure_up
    from felix_broker.local.home import Home

    running = ensure_up(Home.default(), warn, port=port, nats_port=nats_port, addresses=Addresses(**addresses))
    _show(running, as_json, "Stop it with `agents-tool down`.")


@click.command()
@json_option
def down(as_json: bool) -> None:
    """Stop the broker and its NATS. Runs are kept."""
    from felix_broker.local.background import ensure_down
    from felix_broker.local.home import Home

    pid = ensure_down(Home.default())
    if as_json:
        print_json({"stopped": pid is not None, "broker_pid": pid})
    else:
        click.echo(f"Stopped the broker (pid {pid})." if pid else "No broker was running.")


@click.command()
@json_option
def doctor(as_json: bool) -> None:
    """Say what is wrong with this installation, and how to mend it."""
    from agents_tool.doctor import examine
    from felix_broker.local.home import Home

    findings = examine(Home.default())
    ok = all(finding.status != "problem" for finding in findings)
    if as_json:
        print_json({"ok": ok, "checks": [dataclasses.asdict(finding) for finding in findings]})
    else:
        for finding in findings:
            status = click.style(f"{finding.status:8}", fg=_COLOURS[finding.status])
            click.echo(f"{status} {finding.check:7} {finding.message}")
    if not ok:
        raise SystemExit(1)


@click.command("admin-token")
@note_option
@expires_option
@tenant_option
@json_option
def admin_token(note: str | None, expires_s: float | None, tenant: str | None, as_json: bool) -> None:
    """Print a token that administers a tenant's runs from anywhere.

    Put it in FELIX_TOKEN on the other machine. It acts as `operator`, so give a person `user add`'s token instead.
    """
    import asyncio

    from agents_tool.tokens import recorded

    if expires_s is not None and expires_s < 1:
        raise click.BadParameter("it must be at least a second.", param_hint="--expires")
    token = asyncio.run(recorded(tenant or DEFAULT_TENANT, None, expires_s, note=note))
    if as_json:
        print_json({"token": token, "id": read_token(token).token_id})
    else:
        click.echo(token)


def _show(running: "Running", as_json: bool, how_to_stop: str) -> None:
    if as_json:
        print_json(
            {name: value for name, value in dataclasses.asdict(running).items() if value or name != "listen_url"}
        )
    else:
        click.echo(f"The broker is up. {how_to_stop}")
        click.echo(f"  HTTP  {running.http_url}  (pid {running.broker_pid})")
        click.echo(f"  NATS  {running.nats_url}" + (f"  (pid {running.nats_pid})" if running.nats_pid else ""))
