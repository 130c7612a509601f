"""`backup`, `restore` and `run prune`."""

import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from agents_tool.access import local_home, open_admin, open_run
from agents_tool.options import asynchronous, duration, on_broker
from agents_tool.output import json_option, print_json, say, warn
from felix_broker.core.wording import counted

if TYPE_CHECKING:
    from felix_broker.client.agent import Agent

_PATIENCE_S = 30


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option("--ended", "only_ended", is_flag=True, help="Only the runs that have ended.")
@on_broker
async def backup(folder: Path, only_ended: bool, tenant: str | None, as_json: bool) -> None:
    """Save a tenant's runs into a new folder, while they carry on. It holds no key and no token."""
    from agents_tool.backups import back_up

    async with open_admin(tenant, patience_s=_PATIENCE_S) as admin:
        index = await back_up(admin, folder, only_ended=only_ended)
    if as_json:
        print_json(index.model_dump())
    else:
        say(f"Saved {counted(len(index.runs), 'run')} of tenant {index.tenant} in {folder}.")
    _report(index.failed)


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--tenant", metavar="NAME", help="Whose runs they become.  [default: the backup's]")
@json_option
@asynchronous
async def restore(folder: Path, tenant: str | None, as_json: bool) -> None:
    """Make runs again from a backup. A run whose name is in use is skipped. No agent's token carries over."""
    from agents_tool import backups

    index = backups.read_index(folder)
    async with open_admin(tenant or index.tenant, patience_s=_PATIENCE_S) as admin:
        outcome = await backups.restore(admin, folder, index)
    if as_json:
        print_json(outcome.model_dump())
    else:
        say(f"Restored {counted(len(outcome.runs), 'run')} for tenant {admin.identity.tenant}.")
        for name in outcome.skipped:
            say(f"Skipped {name}: there is a run of that name.")
        if outcome.runs:
            say("Old tokens and invites do not open them. `agents-tool agent rotate RUN NAME` makes a new token.")
    _report({name: f"It was not backed up. {why}" for name, why in index.failed.items()} | outcome.failed)


def _report(failed: dict[str, str]) -> None:
    for name, why in failed.items():
        warn(f"Error: run {name}: {why}")
    if failed:
        raise SystemExit(1)


@click.command()
@click.option("--older-than", "age_s", type=duration, required=True, help="How long ago they ended, such as 30d.")
@click.option("--dry-run", is_flag=True, help="List them, and delete nothing.")
@on_broker
async def prune(age_s: float, dry_run: bool, tenant: str | None, as_json: bool) -> None:
    """Delete the runs that ended long ago. A run that has not ended is never touched."""
    from felix_broker.core.errors import Refused, Unavailable

    before_ms, pruned, failed = (time.time() - age_s) * 1000, [], {}
    async with open_admin(tenant, patience_s=_PATIENCE_S) as admin:
        for run in [run for run in await admin.run_list() if run["ended"] and run["created_ms"] <= before_ms]:
            name = run["run"]
            try:
                async with open_run(name, tenant, load_texts=False) as client:
                    ended_ms = await _ended_ms(client, run["offset"])
                if ended_ms is None or ended_ms > before_ms:
                    continue
                if not dry_run:
                    await admin.run_delete(name)
                    local_home().forget_tokens(admin.identity.tenant, name)
            except (Refused, Unavailable) as error:
                failed[name] = str(error)
                continue
            pruned.append(name)
            if not as_json:
                say(f"{'Would delete' if dry_run else 'Deleted'} run {name}.")
    if as_json:
        print_json({"runs": pruned, "dry_run": dry_run, "failed": failed})
    elif not pruned and not failed:
        say("No run ended that long ago.")
    _report(failed)


async def _ended_ms(client: "Agent", offset: int) -> int | None:
    """The end is near the last record, but takeovers and imports may follow it."""
    reach = 16
    while True:
        async for record in client.log(max(offset - reach, 1)):
            if record["kind"] == "run_ended":
                return int(record["time_ms"])
        if reach >= offset:
            return None
        reach *= 16
