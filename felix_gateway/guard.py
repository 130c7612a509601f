"""Keeps other sites' pages away from the gateway, and tells browsers to run nothing but the page's own code."""

import ipaddress
from collections.abc import Collection
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from felix_broker.core.errors import Refused
from felix_gateway.errors import error_response

_NOTHING = "default-src 'none'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
_HEADERS = {
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


class Guard:
    def __init__(self, app: ASGIApp, names: Collection[str]) -> None:
        self._app = app
        self._names = {"localhost", *names}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                headers.setdefault("Content-Security-Policy", _NOTHING)
            await send(message)

        if not (refusal := self._refusal(Headers(scope=scope))):
            return await self._app(scope, receive, send_guarded)
        if scope["type"] == "websocket":
            return await send({"type": "websocket.close", "code": 1008})
        response = await error_response(Request(scope), refusal)
        return await response(scope, receive, send_guarded)

    def _refusal(self, headers: Headers) -> Refused | None:
        host = headers.get("host", "").lower()
        try:
            name = urlsplit(f"//{host}").hostname or ""
            # Only a name can be pointed at this machine by a stranger, so any address will do.
            if name not in self._names:
                ipaddress.ip_address(name)
        except ValueError:
            return Refused("denied", "This gateway is not known by that host name.", {"header": "Host"})
        if headers.get("origin", f"http://{host}").lower() not in (f"http://{host}", f"https://{host}"):
            return Refused("denied", "Pages from other sites may not use this gateway.", {"header": "Origin"})
        return None
