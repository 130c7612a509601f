"""`agents-run deploy` and `serve`. Imports wait inside the commands, so that `--help` stays quick."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from agents_run.commands.reporting import json_option, reported
from agents_run.commands.swarm import printing_to_stderr
from felix_broker.core.inert import inert

if TYPE_CHECKING:
    from agents_run.services.deploying import Prepared
    from agents_run.services.runner import ServiceRunner

_PATIENCE_S = 30


def _percent(text: str) -> float:
    if not 0 <= (percent := float(text.strip().removesuffix("%"))) <= 100:
        raise ValueError(f"{text} is not from 0 to 100")
    return percent


@click.command()
@click.argument("file")
@click.option("--name", metavar="NAME", help="The service. Default: the manifest's `name`, else FILE's stem.")
@click.option("--canary", type=_percent, metavar="PERCENT", help="Give it only this share of the threads.")
@json_option
def deploy(file: str, name: str | None, canary: float | None, as_json: bool) -> None:
    """Make the manifest FILE, with the files that it names, the next version of a service.

    Runners pick it up by themselves. It takes an admin, since they will run its code.
    """
    import asyncio

    async def work() -> dict[str, Any]:
        from agents_run.runner.stack import admin_token
        from agents_run.services import deploying
        from felix_broker.client.admin import connect_admin

        async with connect_admin(await admin_token(None), patience_s=_PATIENCE_S) as admin:
            deployed = await deploying.deploy(admin, prepared, canary=canary)
            return deployed | await deploying.uptake(admin, prepared.name, deployed["version"])

    with reported(as_json):
        prepared = _prepare(file, name)
        deployed = asyncio.run(work())
    for problem in deployed["problems"]:
        back = f" To go back: agents-tool service rollback {prepared.name}" * (deployed["version"] > 1)
        click.echo(inert(f"Warning: a runner cannot serve it. {problem}{back}"), err=True)
    if as_json:
        click.echo(json.dumps(deployed))
        return
    click.echo(_deployed(deployed) + (f" It gets {canary:g}% of the threads." if canary is not None else ""))
    if deployed["paused"]:
        click.echo(f"It is paused. To take turns again: agents-tool service resume {prepared.name}")
    if not (deployed["runners"] or deployed["problems"]):
        click.echo(f"No runner serves it yet. Start one: agents-run serve --service {prepared.name}")


@click.command()
@click.argument("files", nargs=-1, metavar="[FILE]...")
@click.option("--service", "services", multiple=True, metavar="NAME", help="A deployed service. May be repeated.")
@click.option(
    "--jobs",
    type=click.IntRange(1, 10_000),
    metavar="N",
    help="Turns at once. Default: 512, and 32 of a version whose agents run programs.",
)
@json_option
def serve(files: tuple[str, ...], services: tuple[str, ...], jobs: int | None, as_json: bool) -> None:
    """Work on the turns of services: those named, or else all. Each FILE is deployed first, if it has changed.

    Start as many runners as you like. SIGTERM or Ctrl-C lets the turns in hand finish; a second hands them back.
    """
    import asyncio
    import logging

    logging.basicConfig(format="%(message)s")
    for word in (each for each in files if not (Path(each).suffix or Path(each).exists())):
        raise click.UsageError(inert(f"There is no file {word}. For a deployed service, pass --service {word}."))
    with reported(as_json):
        asyncio.run(_serve([_prepare(file, None) for file in files], services, jobs, as_json))


async def _serve(prepared: "list[Prepared]", services: tuple[str, ...], jobs: int | None, as_json: bool) -> None:
    import asyncio
    from contextlib import aclosing, suppress

    from agents_run.commands.signals import on_signals
    from agents_run.runner.running import require_keys
    from agents_run.runner.stack import admin_token
    from agents_run.services import deploying
    from agents_run.services.runner import ServiceRunner
    from felix_broker.client.admin import connect_admin
    from felix_broker.client.agent import gateway_url

    for each in prepared:
        require_keys(each.loaded.manifest)
    token = await admin_token(None)
    async with connect_admin(token, patience_s=_PATIENCE_S) as admin:
        for each in prepared:
            click.echo(_deployed(await deploying.deploy(admin, each, if_changed=True)), err=True)
        named = {name.lower() for name in services} | {each.name for each in prepared}
        async with aclosing(ServiceRunner(admin, named, jobs)) as runner:

            async def work() -> None:
                await runner.start()
                _announce(runner, named, {each.name for each in prepared}, gateway_url(token), as_json)
                await runner.work()

            def stop() -> None:
                if runner.is_draining or not runner.turns:
                    click.echo("Stopping.", err=True)
                if runner.is_draining or not runner.has_started:
                    working.cancel()
                elif runner.turns:
                    click.echo(
                        f"Finishing the turns in hand: {runner.turns}. Signal again to hand them back.", err=True
                    )
                runner.drain()

            working = asyncio.create_task(work())
            on_signals(stop)
            with suppress(asyncio.CancelledError):
                await working


def _announce(runner: "ServiceRunner", named: set[str], own: set[str], http_url: str, as_json: bool) -> None:
    from felix_broker.core.errors import Refused

    versions = [(each.version["service"], each.is_ready) for each in runner.processes.values()]
    ready = sorted({name for name, is_ready in versions if is_ready})
    for name in sorted(own - set(ready)):
        raise Refused("invalid", f"{name} cannot be served here. The line above says why.")
    for name in sorted(named - {name for name, _ in versions}):
        click.echo(inert(f"Warning: there is no service {name!r} yet. It is served once it is deployed."), err=True)
    if as_json:
        click.echo(json.dumps({"services": ready, "http_url": http_url, "runner": runner.name}))
    else:
        click.echo(
            f"Ready, with {', '.join(ready) or 'no service yet'}. The base URL for OpenAI clients: {http_url}/v1"
        )
        click.echo("They need a key, from `agents-tool key create NAME`.")


def _prepare(file: str, name: str | None) -> "Prepared":
    from agents_run.services.deploying import prepare

    with printing_to_stderr():
        prepared = prepare(file, name)
    for warning in prepared.warnings:
        click.echo(inert(f"Warning: {warning}"), err=True)
    return prepared


def _deployed(deployed: dict[str, Any]) -> str:
    from felix_broker.core.wording import counted, listed

    what = f"version {deployed['version']} of {deployed['service']}"
    if not deployed["changed"]:
        return f"Nothing has changed since {what}."
    return inert(f"Deployed {what}, with {counted(len(deployed['files']), 'file')}: {listed(deployed['files'])}.")
