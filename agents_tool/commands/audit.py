"""`agents-tool audit`."""

import time
from typing import TYPE_CHECKING

import click

from agents_tool import display
from agents_tool.access import open_admin
from agents_tool.commands.service import PATIENCE_S
from agents_tool.options import duration, on_broker
from agents_tool.output import Part, Styled, print_json, print_table, say, warn
from felix_broker.core import limits

if TYPE_CHECKING:
    from felix_broker.client.people_dicts import AuditEntry


@click.command()
@click.option("--by", metavar="NAME", help="Only what this user did.")
@click.option("--since", "since_s", type=duration, help="Only the last while, such as 7d.")
@click.option("--limit", type=click.IntRange(0), default=200, show_default=True, help="The latest N. 0 is all.")
@on_broker
async def audit(by: str | None, since_s: float | None, limit: int, tenant: str | None, as_json: bool) -> None:
    """Show who changed the tenant's users, tokens, keys, services and policy, and who was refused.

    What somebody did in a run is on that run's own log, under their name.
    """
    since_ms = None if since_s is None else max(round((time.time() - since_s) * 1000), 0)
    async with open_admin(tenant, patience_s=PATIENCE_S) as admin:
        found, cursor = list["AuditEntry"](), None
        while not limit or len(found) <= limit:
            page = await admin.audit_list(cursor, by=by, since_ms=since_ms, limit=limits.PAGE_ITEMS)
            found += page
            if (cursor := page.cursor) is None:
                break
    if limit and len(found) > limit:
        warn(f"These are the latest {limit:,}. --limit 0 shows all.")
    found = found[: limit or None][::-1]
    if as_json:
        print_json(found)
    elif found:
        print_table(["TIME", "WHO", "TOKEN", "DID", "ABOUT"], [*map(_row, found)])
    else:
        say("Nothing yet." if by is None and since_s is None else "Nothing of the kind.")


def _row(entry: "AuditEntry") -> list[Part]:
    about = dict(entry["about"])
    words = [about.pop("evidence", {}).get("text") or about.pop("reason", None) or entry.get("refused")]
    named = ", ".join(f"{name} {value}" for name, value in about.items()) or ", ".join(entry["changes"])
    action = entry["action"].replace("_", " ")
    did = Styled(f"{action} (refused)", "red") if "refused" in entry else action
    who = [entry["by"] or "the broker", entry.get("token", "")]
    return [display.moment(entry["time_ms"]), *who, did, ": ".join(filter(None, [named, *words]))]
