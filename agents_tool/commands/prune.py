"""`run prune`."""

import time
from typing import TYPE_CHECKING

import click

from agents_tool.access import local_home, open_admin, open_run
from agents_tool.commands.backup import PATIENCE_S, report_failures
from agents_tool.options import duration, on_broker
from agents_tool.output import print_json, say

if TYPE_CHECKING:
    from felix_broker.client.agent import Agent
    from felix_broker.client.dicts import RunListing


@click.command()
@click.option("--older-than", "age_s", type=duration, help="The runs that ended this long ago, such as 30d.")
@click.option("--idle", "idle_s", type=duration, help="The open runs in which nobody has done anything for this long.")
@click.option("--dry-run", is_flag=True, help="List them, and delete nothing.")
@on_broker
async def prune(age_s: float | None, idle_s: float | None, dry_run: bool, tenant: str | None, as_json: bool) -> None:
    """Delete the runs that ended long ago, or that were abandoned. One with an agent connected is never touched."""
    from felix_broker.core.errors import Refused, Unavailable

    if age_s is None and idle_s is None:
        raise click.UsageError("Give --older-than for runs that have ended, --idle for open ones, or both.")
    pruned, failed, now_s = [], {}, time.time()
    async with open_admin(tenant, patience_s=PATIENCE_S) as admin:
        for run in await admin.run_list():
            name, for_s = run["run"], age_s if run["ended"] else idle_s
            if for_s is None or run["created_ms" if run["ended"] else "active_ms"] > (
                before_ms := (now_s - for_s) * 1000
            ):
                continue
            try:
                async with open_run(name, tenant, load_texts=False) as client:
                    if not await (_ended_before if run["ended"] else _abandoned_before)(client, run, before_ms):
                        continue
                if not dry_run:
                    await admin.run_delete(name)
                    local_home().forget_tokens(admin.identity.tenant, name)
            except (Refused, Unavailable) as error:
                failed[name] = str(error)
                continue
            pruned.append(name)
            if not as_json:
                say(f"{'Would delete' if dry_run else 'Deleted'} run {name}{_needs(run)}.")
    if as_json:
        print_json({"runs": pruned, "dry_run": dry_run, "failed": failed})
    elif not pruned and not failed:
        say("No run ended that long ago." if idle_s is None else "No run has been left alone for that long.")
    report_failures(failed)


def _needs(run: "RunListing") -> str:
    return f", which needed attention ({', '.join(reasons)})" if (reasons := run.get("attention")) else ""


async def _abandoned_before(client: "Agent", run: "RunListing", before_ms: float) -> bool:
    """The list may be out of date by now. An agent that waits, or works without a word, is still present."""
    shown = await client.run_show()
    if shown["ended"] or shown["active_ms"] > before_ms or shown["reserved_microusd"] or shown["reserved_tokens"]:
        return False
    return not any(agent["state"] in ("idle", "busy") for agent in await client.agent_list())


async def _ended_before(client: "Agent", run: "RunListing", before_ms: float) -> bool:
    """The end is near the last record, but takeovers and imports may follow it."""
    reach = 16
    while True:
        async for record in client.log(max(run["offset"] - reach, 1)):
            if record["kind"] == "run_ended":
                return record["time_ms"] <= before_ms
        if reach >= run["offset"]:
            return False
        reach *= 16
