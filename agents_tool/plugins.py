"""Loads every installed plugin, each in a process of its own, to say what it adds or why it fails."""

import asyncio
import time
from contextlib import aclosing, suppress
from dataclasses import asdict
from typing import Any

from felix_broker import cron
from felix_broker.core.errors import Refused, Unavailable
from felix_broker.local.home import Home
from felix_broker.store.firings import Firings
from felix_gateway.plugins.installed import GROUP, PREFIX, RUNNERS_GROUPS, Installed, installed
from felix_gateway.plugins.process import PluginProcess, read_declarations

_LOADING_AT_ONCE = 4


async def loaded_plugins() -> list[Installed]:
    try:
        plugins = installed((GROUP, *RUNNERS_GROUPS))
    except (ValueError, OSError) as error:
        raise Refused("invalid", f"The installed packages cannot be read: {error}") from None
    places = asyncio.Semaphore(_LOADING_AT_ONCE)

    async def load(plugin: Installed) -> None:
        async with places, aclosing(PluginProcess(plugin)) as process:
            await read_declarations(plugin, process)

    await asyncio.gather(*(load(each) for each in plugins if not each.problem))
    return plugins


async def described_plugins(home: Home) -> list[dict[str, Any]]:
    """With each job's last firing, if this home's broker runs."""
    plugins, last = await loaded_plugins(), dict[str, Any]()
    if any(each.jobs for each in plugins) and (running := home.running()):
        with suppress(Unavailable):
            async with aclosing(Firings(running.nats_url, home.keys().broker_token())) as firings:
                last = await firings.last()
    return [_described(each, last) for each in plugins]


def _described(plugin: Installed, last: dict[str, Any]) -> dict[str, Any]:
    from felix_gateway.plugins.jobs import next_firing

    routes = [asdict(each) | {"path": f"{PREFIX}/{plugin.name}{each.path}".rstrip("/")} for each in plugin.routes]
    jobs = [
        asdict(each)
        | {
            "next": cron.iso(next_firing(each, round(time.time() * 1000))),
            "last": last.get(f"{plugin.name}.{each.name}"),
        }
        for each in plugin.jobs
    ]
    for each in (*routes, *jobs):
        del each["key"]
    about = {"name": plugin.name, "group": plugin.point.group, "package": plugin.package}
    return about | {"ok": not plugin.problem, "problem": plugin.problem, "routes": routes, "jobs": jobs}
