"""`backup` and `restore`."""

from collections import Counter
from pathlib import Path

import click

from agents_tool.access import open_admin
from agents_tool.options import asynchronous, on_broker
from agents_tool.output import json_option, print_json, say, warn
from felix_broker.core.names import is_thread
from felix_broker.core.wording import counted

PATIENCE_S = 30


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option("--ended", "only_ended", is_flag=True, help="Only the runs that have ended.")
@on_broker
async def backup(folder: Path, only_ended: bool, tenant: str | None, as_json: bool) -> None:
    """Save a tenant's runs, services and spaces in a new folder while they carry on. It holds no token or key."""
    from agents_tool.backups import back_up

    async with open_admin(tenant, patience_s=PATIENCE_S) as admin:
        index = await back_up(admin, folder, only_ended=only_ended)
    if as_json:
        print_json(index.model_dump())
    else:
        say(f"Saved {counted(len(index.runs), 'run')} of tenant {index.tenant} in {folder}.")
        _say_the_rest(bool(index.hosted), sum(map(is_thread, index.hosted)), len(index.spaces))
    report_failures(index.failed)


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--tenant", metavar="NAME", help="Whose runs they become.  [default: the backup's]")
@json_option
@asynchronous
async def restore(folder: Path, tenant: str | None, as_json: bool) -> None:
    """Make runs again from a backup. A run whose name is in use is skipped. No agent's token carries over."""
    from agents_tool import backups

    index = backups.read_index(folder)
    async with open_admin(tenant or index.tenant, patience_s=PATIENCE_S) as admin:
        outcome = await backups.restore(admin, folder, index)
    if as_json:
        print_json(outcome.model_dump())
    else:
        say(f"Restored {counted(len(outcome.runs), 'run')} for tenant {admin.identity.tenant}.")
        _say_the_rest(outcome.services, outcome.threads, len(outcome.spaces))
        for name in outcome.skipped:
            if "/" in name:
                say("Skipped the services and keys: the tenant has some already.")
            else:
                say(f"Skipped {name}: there is a run of that name.")
        if outcome.runs:
            say("Old tokens and invites do not open them. `agents-tool agent rotate RUN NAME` makes a new token.")
    report_failures({name: f"It was not backed up. {why}" for name, why in index.failed.items()} | outcome.failed)


def report_failures(failed: dict[str, str]) -> None:
    threads = Counter(why for name, why in failed.items() if is_thread(name))
    for name, why in failed.items():
        if not is_thread(name) or threads[why] == 1:
            warn(f"Error: {'' if '/' in name else 'run '}{name}: {why}")
    for why, count in threads.items():
        if count > 1:
            warn(f"Error: {count:,} threads: {why}")
    if failed:
        raise SystemExit(1)


def _say_the_rest(services: bool, threads: int, spaces: int) -> None:
    parts = ["its services and keys"] * services + [counted(threads, "thread")] * bool(threads)
    if parts := parts + [f"{counted(spaces, 'space')} of memory"] * bool(spaces):
        say(f"With them: {'; '.join(parts)}.")
