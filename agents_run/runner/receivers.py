"""Has the broker tell a manifest's receivers. It does the delivering, so that they hear even if this process dies."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from agents_run.manifest.schema import Manifest, Notify
from agents_run.runner.stack import sealed_command
from agents_run.sandbox.environment import for_the_owner
from felix_broker.client.admin import connect_admin
from felix_broker.core.errors import Refused, Unavailable
from felix_broker.core.notifying import check_url, signing_key

_LAST_WORD_S = 3


def receivers(manifest: Manifest, folder: Path, admin_token: str) -> list[dict[str, Any]]:
    """Raises `Refused` if a variable is missing or wrong, or if this machine may not give the broker a command."""
    return [
        {"events": each.events, "stalled_after_s": each.stalled_after} | _target(each, folder, admin_token)
        for each in manifest.notify
    ]


def _target(notify: Notify, folder: Path, admin_token: str) -> dict[str, str]:
    if notify.command is not None:
        return {"command": sealed_command(admin_token, notify.command, folder, for_the_owner(notify.env))}
    secret = {"secret": _variable(notify.secret_env, signing_key)} if notify.secret_env else {}
    return {"url": _variable(notify.url_env or "", check_url)} | secret


def _variable(name: str, check: Callable[[str], object]) -> str:
    if not (value := os.environ.get(name, "").strip()):
        raise Refused("invalid", f"Set {name} in the environment. The manifest's `notify` names it.")
    try:
        check(value)
    except ValueError as error:
        raise Refused("invalid", f"{name}, which the manifest's `notify` names: {error}") from None
    return value


async def subscribe(admin_token: str, run: str, wanted: list[dict[str, Any]]) -> None:
    async with connect_admin(admin_token) as admin:
        await admin.call("notify_set", run=run, receivers=wanted)


async def let_them_hear(admin_token: str, run: str) -> None:
    """Gives the last events a moment to go out, since a job in CI takes its broker down with it."""
    with suppress(Refused, Unavailable, TimeoutError):
        async with asyncio.timeout(_LAST_WORD_S), connect_admin(admin_token) as admin:
            await admin.call("notify_hasten", run=run)
