"""Keeps other sites' pages away from the gateway, and tells browsers to run nothing but the page's own code."""

import ipaddress
import re
from collections.abc import Collection
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from agents_run.serving.a2a import CARD_PATH
from felix_broker.core.errors import Refused
from felix_gateway.a2a.mount import PREFIX
from felix_gateway.api_mount import PATHS
from felix_gateway.errors import error_response

_NOTHING = "default-src 'none'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
_EXPOSED = ["retry-after", "x-should-retry", "x-manifest-variant"] + [
    f"x-felix-{name}" for name in ("run", "turn", "version", "cursor")
]
_HEADERS = {
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
}


class Guard:
    def __init__(self, app: ASGIApp, names: Collection[str], origins: Collection[str] = ()) -> None:
        """Pages from `origins` may call the API. No cookie authenticates, so they have only what their token gives."""
        self._app = app
        self._origins = [_origin(each) for each in origins]
        self._api = CORSMiddleware(app, self._origins, ["*"], ["*"], expose_headers=_EXPOSED) if origins else app
        self._names = {"localhost", *names}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                if not (scope["path"].endswith(CARD_PATH) and "Cache-Control" in headers):
                    headers["Cache-Control"] = "no-cache"
                headers.setdefault("Content-Security-Policy", _NOTHING)
            await send(message)

        is_api = scope["path"].startswith((*PATHS, PREFIX)) or scope["path"] == "/mcp"
        if not (refusal := self._refusal(Headers(scope=scope), self._origins if is_api else ())):
            return await (self._api if is_api else self._app)(scope, receive, send_guarded)
        if scope["type"] == "websocket":
            return await send({"type": "websocket.close", "code": 1008})
        response = await error_response(Request(scope), refusal)
        return await response(scope, receive, send_guarded)

    def _refusal(self, headers: Headers, origins: Collection[str]) -> Refused | None:
        host = headers.get("host", "").lower()
        try:
            name = urlsplit(f"//{host}").hostname or ""
            # Only a name can be pointed at this machine by a stranger, so any address will do.
            if name not in self._names:
                ipaddress.ip_address(name)
        except ValueError:
            return Refused("denied", "This gateway is not known by that host name.", {"header": "Host"})
        origin = headers.get("origin", f"http://{host}").lower()
        if origin not in (f"http://{host}", f"https://{host}", *origins) and "*" not in origins:
            message = "Pages from other sites may not use this gateway, unless FELIX_ALLOWED_ORIGINS lists them."
            return Refused("denied", message, {"header": "Origin"})
        return None


def _origin(text: str) -> str:
    """As a browser sends it."""
    if not re.fullmatch(r"\*|[a-z][a-z0-9+.-]*://[^/*\s]+", origin := text.strip().lower().removesuffix("/")):
        raise Refused(
            "invalid", f"FELIX_ALLOWED_ORIGINS: {text[:80]!r} is not an origin such as https://app.example.org."
        )
    return origin.removesuffix(":443" if origin.startswith("https:") else ":80")
