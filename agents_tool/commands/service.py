"""`service list`, `show`, `promote`, `rollback`, `pause`, `resume` and `delete`."""

from typing import TYPE_CHECKING

import click

from agents_tool import display
from agents_tool.access import open_admin
from agents_tool.options import asynchronous, confirm, on_broker, tenant_option, yes_option
from agents_tool.output import Part, Styled, json_option, print_json, print_table, say
from felix_broker.core.durations import format_duration
from felix_broker.core.money import dollars
from felix_broker.core.wording import counted

if TYPE_CHECKING:
    from felix_broker.client.service_dicts import ServiceDetails, ServiceSummary, Traffic

PATIENCE_S = 20
_name_argument = click.argument("name")


@click.group("service")
def group() -> None:
    """Look after the swarms that `agents-run deploy` has made services."""


@group.command("list")
@on_broker
async def list_services(tenant: str | None, as_json: bool) -> None:
    """List the services, with today's turns and spending."""
    async with open_admin(tenant, patience_s=PATIENCE_S) as admin:
        found = await admin.service_list()
    if as_json:
        print_json(found)
    elif found:
        rows = [[each["service"], _state(each), _versions(each), *_traffic(each["today"])] for each in found]
        print_table(["SERVICE", "STATE", "VERSION", "TURNS TODAY", "FAILED", "SPENT"], rows)
    else:
        say("No services yet. Start one with `agents-run serve FILE`.")


@group.command()
@_name_argument
@on_broker
async def show(name: str, tenant: str | None, as_json: bool) -> None:
    """Show a service's versions, runners, and today's traffic."""
    async with open_admin(tenant, patience_s=PATIENCE_S) as admin:
        found = await admin.service_show(name)
        evals = await admin.eval_list() if found["canary"] and not as_json else []
    if as_json:
        print_json(found)
    else:
        _show(found)
        canary = "replay", found["service"], found["canary"]
        for each in [each for each in evals if (each["kind"], each["target"], each["version"]) == canary][:1]:
            replays, verdict = counted(each["total"], "replay"), each["difference"]["verdict"]
            say(f"By {replays} of real turns: {verdict}. See: agents-tool eval show {each['id']}")


@group.command()
@_name_argument
@click.option("--weight", type=click.FloatRange(0, 100), metavar="PERCENT", help="Only give the canary this share.")
@on_broker
async def promote(name: str, weight: float | None, tenant: str | None, as_json: bool) -> None:
    """Make the canary the stable version."""
    async with open_admin(tenant, patience_s=PATIENCE_S) as admin:
        _tell(await admin.service_promote(name, weight=weight), as_json)


@group.command()
@_name_argument
@click.option("--to", type=click.IntRange(1), metavar="VERSION", help="Make this version the stable one.")
@on_broker
async def rollback(name: str, to: int | None, tenant: str | None, as_json: bool) -> None:
    """Drop the canary or, if there is none, go back to the version that was stable before."""
    async with open_admin(tenant, patience_s=PATIENCE_S) as admin:
        _tell(await admin.service_rollback(name, to=to), as_json)


@group.command()
@_name_argument
@on_broker
async def pause(name: str, tenant: str | None, as_json: bool) -> None:
    """Refuse new turns, and fire no schedule. Turns that were accepted finish."""
    async with open_admin(tenant, patience_s=PATIENCE_S) as admin:
        _tell(await admin.service_pause(name), as_json)


@group.command()
@_name_argument
@on_broker
async def resume(name: str, tenant: str | None, as_json: bool) -> None:
    """Take turns again after a pause."""
    async with open_admin(tenant, patience_s=PATIENCE_S) as admin:
        _tell(await admin.service_resume(name), as_json)


@group.command()
@_name_argument
@yes_option
@tenant_option
@json_option
def delete(name: str, yes: bool, tenant: str | None, as_json: bool) -> None:
    """Delete a service with its versions and schedules, and erase all its threads."""

    @asynchronous
    async def work() -> None:
        async with open_admin(tenant, patience_s=PATIENCE_S) as admin:
            deleted = await admin.service_delete(name)
        if as_json:
            print_json(deleted)
        else:
            say(f"Deleted {deleted['service']}. Its threads are being erased.")

    confirm(yes, lambda: f"Delete {name} for good, and erase all its threads?", "The service was kept.")
    work()


def _tell(service: "ServiceDetails", as_json: bool) -> None:
    if as_json:
        print_json(service)
    else:
        say(f"{service['service']} is {'paused, on' if service['paused'] else 'on'} version {_versions(service)}.")


def _versions(service: "ServiceSummary") -> str:
    canary = f", with {service['canary']} for {service['weight']:g}%" if service["canary"] else ""
    return f"{service['stable']}{canary}"


def _state(service: "ServiceSummary") -> Part:
    if service["paused"]:
        return Styled("paused", "yellow")
    serving = sum(service["stable"] in each["versions"] for each in service["runners"])
    if serving:
        return Styled(counted(serving, "runner"), "green")
    if any(service["stable"] in each["starting"] for each in service["runners"]):
        return Styled("starting", "yellow")
    return Styled("cannot start" if any(each["problems"] for each in service["runners"]) else "no runner", "red")


def _traffic(today: "Traffic") -> list[Part]:
    return [
        f"{today['turns']:,}",
        Styled(f"{today['failed']:,}", "red" if today["failed"] else ""),
        dollars(today["microusd"]),
    ]


def _show(service: "ServiceDetails") -> None:
    say(Styled(service["service"], "bold"), "  ", _state(service), f"  {service['goal']}".rstrip())
    for_a_turn, for_a_day = (
        dollars(each) if each is not None else "no limit"
        for each in (service["budget_microusd"], service["daily_microusd"])
    )
    kept = "for ever" if service["retention_ms"] is None else f"for {format_duration(service['retention_ms'])}"
    say(f"Budget: {for_a_turn} a turn, {for_a_day} a day. Threads are kept {kept}.")
    say(f"Open turns: {service['open_turns']:,}")
    roles = {service["stable"]: "stable", service["canary"]: f"canary, {service['weight']:g}%"}
    rows = [
        [
            str(each["version"]),
            roles.get(each["version"], ""),
            display.moment(each["created_ms"]),
            *_traffic(each["today"]),
        ]
        for each in reversed(service["versions"])
    ]
    say()
    print_table(["VERSION", "ROLE", "DEPLOYED", "TURNS TODAY", "FAILED", "SPENT"], rows)
    for anomaly in service["anomalies"]:
        what = Styled("Rolled back", "red") if anomaly["rolled_back"] else Styled("Anomaly", "yellow")
        say(what, f" at {display.moment(anomaly['time_ms'])}. {anomaly['text']}")
    for runner in service["runners"]:
        say(f"Runner {runner['name']} has {counted(runner['turns'], 'turn')} in hand, over all its services.")
        for problem in runner["problems"]:
            say("  ", Styled(problem, "red"))
