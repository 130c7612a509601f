"""`schedule list`, `run`, `pause` and `resume`."""

from typing import TYPE_CHECKING

import click

from agents_tool.access import open_admin
from agents_tool.commands.service import PATIENCE_S
from agents_tool.options import on_broker
from agents_tool.output import Part, Styled, print_json, print_table, say

if TYPE_CHECKING:
    from felix_broker.client.service_dicts import ScheduleState

_service_argument, _name_argument = click.argument("service"), click.argument("name")


@click.group("schedule")
def group() -> None:
    """List, fire and pause the schedules that services' manifests name."""


def time(text: str) -> int:
    """An option's type, in milliseconds since the epoch."""
    from datetime import UTC, datetime

    try:
        given = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        raise ValueError(f"{text[:40]!r} is not a time such as 2027-03-27 or 2027-03-27T09:00:00Z") from None
    return round(given.replace(tzinfo=given.tzinfo or UTC).timestamp() * 1000)


@group.command("list")
@click.argument("service", required=False)
@click.option(
    "--from", "from_ms", type=time, help="List the firings after this, in UTC unless it says.  [default: now]"
)
@click.option("--count", type=click.IntRange(1, 1_000), default=1, metavar="N", help="How many of each.  [default: 1]")
@on_broker
async def list_schedules(
    service: str | None, from_ms: int | None, count: int, tenant: str | None, as_json: bool
) -> None:
    """List the schedules of one service or of all, each with its next firings in UTC."""
    async with open_admin(tenant, patience_s=PATIENCE_S) as admin:
        found = await admin.schedule_list(service, from_ms=from_ms, count=count)
    if as_json:
        print_json(found)
    elif found:
        print_table(
            ["SERVICE", "NAME", "WHEN", "NEXT", "LAST", "STATE"], [row for each in found for row in _rows(each)]
        )
    else:
        say("No schedules. A manifest names them under `schedules`.")


def _rows(schedule: "ScheduleState") -> list[list[Part]]:
    first, *rest = [""] if schedule["paused"] else schedule["next"] or ["never"]
    state = Styled(f"paused. {schedule['why']}", "yellow") if schedule["paused"] else Styled("on", "green")
    when = f"{schedule['cron']} in {schedule['timezone']}"
    head: list[Part] = [schedule["service"], schedule["name"], when, first, schedule["last_status"] or "", state]
    later: list[list[Part]] = [["", "", "", each, "", ""] for each in rest]
    return [head, *later]


@group.command()
@_service_argument
@_name_argument
@on_broker
async def run(service: str, name: str, tenant: str | None, as_json: bool) -> None:
    """Fire a schedule now, paused or not."""
    async with open_admin(tenant, patience_s=PATIENCE_S) as admin:
        turn = await admin.schedule_run(service, name)
    if as_json:
        print_json(turn)
    else:
        say(
            f"Fired. To see what comes of it: agents-tool thread show {turn['run']}",
            f" --tenant={tenant}" if tenant else "",
        )


@group.command()
@_service_argument
@_name_argument
@on_broker
async def pause(service: str, name: str, tenant: str | None, as_json: bool) -> None:
    """Stop a schedule from firing."""
    async with open_admin(tenant, patience_s=PATIENCE_S) as admin:
        _tell(await admin.schedule_pause(service, name), as_json)


@group.command()
@_service_argument
@_name_argument
@on_broker
async def resume(service: str, name: str, tenant: str | None, as_json: bool) -> None:
    """Let a schedule fire again. What was missed meanwhile is not made up for."""
    async with open_admin(tenant, patience_s=PATIENCE_S) as admin:
        _tell(await admin.schedule_resume(service, name), as_json)


def _tell(schedule: "ScheduleState", as_json: bool) -> None:
    if as_json:
        print_json(schedule)
    elif schedule["paused"]:
        say(f"{schedule['name']} is paused. {schedule['why']}")
    else:
        say(f"{schedule['name']} fires next at {''.join(schedule['next']) or 'no time'}.")
