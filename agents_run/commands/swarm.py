"""`agents-run swarm` and `check`. Imports wait inside the commands, so that `--help` stays quick."""

import json
import os
import sys
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING, Any

import click

from agents_run.commands.reporting import INTERRUPTED, json_option, reported, shown
from felix_broker.core.inert import inert

if TYPE_CHECKING:
    from agents_run.commands.progress import Teller
    from agents_run.runner.running import SwarmResult


@click.command()
@click.argument("file")
@click.option("--run", metavar="RUN", help="The run to create or resume. Default: a new one, named after FILE.")
@click.option("--input", "text", metavar="TEXT", help="What the swarm is asked. Default: the manifest's goal.")
@json_option
def swarm(file: str, run: str | None, text: str | None, as_json: bool) -> None:
    """Run the manifest FILE to its end, or resume it.

    It starts the broker if need be. Progress goes to stderr, and the output to stdout.
    """
    play(lambda teller: teller.follow(file, text, run), as_json)


def play(work: "Callable[[Teller], Coroutine[Any, Any, SwarmResult]]", as_json: bool) -> None:
    """Prints what comes of a swarm. A backlog says how each change stands even if it stops early."""
    import asyncio
    from dataclasses import asdict

    from agents_run.commands.progress import Teller, tell
    from agents_run.commands.signals import until_signalled

    teller = Teller()
    try:
        with reported(as_json, lambda: teller.backlog or {}), _summing_up(teller, as_json), printing_to_stderr():
            result = asyncio.run(until_signalled(work(teller), lambda: tell("Stopping.")))
    except (KeyboardInterrupt, asyncio.CancelledError):
        sys.exit(INTERRUPTED)
    if as_json:
        click.echo(json.dumps({**asdict(result), **(teller.backlog or {})}))
    elif not teller.backlog:
        output = result.output.removesuffix("\n")
        click.echo(shown(output) if sys.stdout.isatty() else output.encode())
    if teller.backlog and any(change["status"] != "landed" for change in teller.backlog["changes"]):
        sys.exit(1)


@contextmanager
def _summing_up(teller: "Teller", as_json: bool) -> Iterator[None]:
    try:
        yield
    finally:
        if not as_json:
            for line in teller.summary():
                click.echo(inert(line))


@click.command()
@click.argument("file")
@json_option
def check(file: str, as_json: bool) -> None:
    """Check the manifest FILE. It needs no broker and no key, and imports the Python that FILE names.

    If a broker is up, it also shows what the tenant's policy makes of the manifest.
    """
    import asyncio

    from agents_run.manifest import policy
    from agents_run.runner.governing import policy_if_known
    from agents_run.runner.guard_checks import missing_guards
    from agents_run.runner.loading import load

    with reported(as_json), printing_to_stderr(), load(file, isolate=False) as loaded:
        manifest = loaded.manifest
        if loaded.backlog:
            from agents_run.backlog.job import Job

            Job(manifest, loaded.file, loaded.backlog)
        known = asyncio.run(policy_if_known())
        bundle = known.bundle if known else None
        policy.require_allowed(manifest, bundle)
        manifest = policy.merged(manifest, bundle)
        warnings = [*loaded.warnings, *missing_guards(bundle)]
    for warning in warnings:
        click.echo(inert(f"Warning: {warning}"), err=True)
    if as_json:
        fields = manifest.model_dump(mode="json", exclude_defaults=True)
        about = {"known": known is not None, "serial": bundle.serial if bundle else None}
        click.echo(json.dumps({"ok": True, "manifest": fields, "warnings": warnings, "policy": about}))
    else:
        click.echo(inert(f"{file} is valid: {manifest.pattern}, with {', '.join(manifest.agents)}."))
        for line in policy.described(manifest, bundle) if bundle else ():
            click.echo(inert(line))


@contextmanager
def printing_to_stderr() -> Iterator[None]:
    """Stdout is for the result, whatever a manifest's Python prints, or the programs that it starts."""
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(stdout, 1)
        os.close(stdout)
