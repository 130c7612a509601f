"""Finds the broker on which a swarm makes its run."""

import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from felix_broker.client.admin import connect_admin
from felix_broker.client.agent import find_token, read_token
from felix_broker.core.errors import Refused, Unavailable
from felix_broker.core.names import TOKEN_VARIABLES
from felix_broker.local.background import bring_up
from felix_broker.local.home import Home
from felix_broker.local.login import saved_login

_UNSET = "Unset FELIX_TOKEN and FELIX_TOKEN_FILE"


async def admin_token(given: str | None, *, may_start: bool = True) -> str:
    """The one given, the environment's or a sign-in's, else this machine's, whose stack is started if it is down."""
    if given is not None or any(os.environ.get(name, "").strip() for name in TOKEN_VARIABLES):
        token = find_token() if given is None else given.strip()
        if read_token(token).kind != "admin":
            place, instead = ("this is", "Leave it out") if given else ("the environment holds", _UNSET)
            advice = f"{instead}, or give one from `agents-tool admin-token`."
            raise Refused("denied", f"A swarm takes an admin token, and {place} another kind. {advice}")
        return token
    if signed_in := saved_login(home := Home.default()):
        return signed_in
    with suppress(Unavailable):
        return home.admin_token("default")
    if may_start:
        await bring_up(home)
    return home.admin_token("default")


async def operator_token(run: str) -> str:
    """Of a run that exists, on the broker that `admin_token` finds."""
    async with connect_admin(await admin_token(None)) as admin:
        return await admin.operator_token(run)


def sealed_command(token: str, command: list[str], folder: Path, env: dict[str, str]) -> str:
    return Home.default().seal_command(token, command, folder, env)


def local_starter(url: str) -> Callable[[], Awaitable[object]] | None:
    """What starts the broker at that address again, if it is this machine's own."""
    home, address = Home.default(), urlsplit(url.partition(",")[0])
    is_own = (address.hostname, address.port) == ("127.0.0.1", home.saved_ports().get("nats"))
    return partial(bring_up, home) if is_own else None
