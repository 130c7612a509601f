"""The viewer's address, and how it gets to a browser."""

import html
import os
import sys
import threading
import webbrowser
from urllib.parse import urlencode

from agents_tool.tokens import recorded
from felix_broker.client.admin import connect_admin
from felix_broker.core.errors import Refused
from felix_broker.local.files import write_private
from felix_broker.local.home import Home
from felix_broker.wire.tokens import read_token

TOKEN_LIFE_S = 12 * 3_600
_LAUNCH_S = 2
_PATIENCE_S = 5


async def viewer_token(tenant: str, given: str | None, run: str | None, life_s: float) -> str:
    """One of its own, so that an address which has got out can be revoked alone."""
    if run is None:
        return await recorded(tenant, given, life_s, kind="viewer")
    async with connect_admin(given or Home.default().admin_token(tenant), patience_s=_PATIENCE_S) as admin:
        # So that none is left on the list for a run that is not there.
        await admin.operator_token(run)
    async with connect_admin(await recorded(tenant, given, life_s, kind="viewer", run=run)) as admin:
        return await admin.operator_token(run, expires_s=life_s)


def viewer_url(token: str) -> str:
    """The token is in the fragment, which a browser sends to no server. An admin's leads to the list of runs."""
    identity = read_token(token)
    if identity.http_url is None:
        raise Refused("invalid", "This token does not say where its broker's viewer is. Get a new one from the broker.")
    fields = {"token": token} if identity.run is None else {"run": identity.run, "token": token}
    return f"{identity.http_url}/#{urlencode(fields)}"


def open_in_browser(home: Home, url: str) -> bool:
    """Whether a browser took it. Other users can read a process's arguments, so the browser is given a private file."""
    if not _has_browser():
        return False
    home.prepare()
    page, address = home.runtime / "view.html", html.escape(url)
    with home.explaining_errors():
        write_private(
            page,
            f'<!doctype html>\n<meta charset="utf-8">\n<meta http-equiv="refresh" content="0;url={address}">\n'
            f'<title>Felix</title>\n<a href="{address}">Open the viewer</a>\n',
        )
    # For some browsers `webbrowser.open` returns only once they are closed.
    outcome: list[bool] = []
    launch = threading.Thread(target=lambda: outcome.append(webbrowser.open(page.as_uri())), daemon=True)
    launch.start()
    launch.join(_LAUNCH_S)
    return launch.is_alive() or outcome == [True]


def _has_browser() -> bool:
    """Without a display, `webbrowser` would hand the terminal to a text browser, which cannot run the page."""
    if sys.platform == "darwin" and "SSH_CONNECTION" not in os.environ:
        return True
    return any(os.environ.get(name) for name in ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY"))
