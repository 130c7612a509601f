"""`plugin list`."""

from typing import Any

import click

from agents_tool.options import asynchronous
from agents_tool.output import json_option, print_json, say
from felix_broker.core.durations import format_duration


@click.group("plugin")
def group() -> None:
    """See what the packages that are installed here add."""


@group.command("list")
@json_option
@asynchronous
async def list_plugins(as_json: bool) -> None:
    """Load each plugin, and list its routes and jobs, or say why it does not load."""
    from agents_tool.access import act_as_owner
    from agents_tool.plugins import described_plugins
    from felix_broker.local.home import Home

    act_as_owner()
    plugins = await described_plugins(Home.default())
    if as_json:
        return print_json(plugins)
    for plugin in plugins:
        failure = "" if plugin["ok"] else f" does not load: {plugin['problem']}"
        say(f"{plugin['name']} ({plugin['group'].rpartition('.')[2]}, from {plugin['package']}){failure}")
        for route in plugin["routes"]:
            say(f"  {route['method']} {route['path']}, for {', '.join(route['callers'])}")
        for job in plugin["jobs"]:
            say(f"  {_job(job)}")
    return None if plugins else say("No plugin is installed.")


def _job(job: dict[str, Any]) -> str:
    when = f"at {job['cron']}" if job["cron"] else f"every {format_duration(round(job['every_s'] * 1000))}"
    last = job["last"] or {"status": "none"}
    return f"job {job['name']}, {when}. Next: {job['next']}. Last: {last['status']}" + (
        f", as {last['problem']}" if "problem" in last else ""
    )
