"""`/auth`: the code flow with PKCE, for the viewer and for `agents-tool login`. No route here takes a token.

The gateway is the provider's one client, so there is one address to register. It keeps nothing between the steps and
sets no cookie: whoever begins keeps the verifier, and the code is passed on to their own page or their own machine.
"""

import json
import re
from typing import Annotated, TypeVar
from urllib.parse import urlencode

from pydantic import Field
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.routing import Route

from agents_run.serving.requests import limited
from felix_broker.core import limits
from felix_broker.core.commands import Command, Line, parse
from felix_broker.core.errors import Refused
from felix_gateway.oidc.people import People

C = TypeVar("C", bound=Command)

_BODY_BYTES = 16 * limits.KIB
_PASSED_ON = ("code", "state", "error", "error_description")


class Begin(Command):
    port: Annotated[int, Field(ge=1_024, le=65_535)] | None = None
    """Where a program listens for the code, on the browser's own machine."""


class Finish(Command):
    code: Annotated[str, Field(min_length=1)]
    verifier: Line
    nonce: Line


class SignIn:
    def __init__(self, people: People | None, http_url: str) -> None:
        self.routes = [
            Route("/auth/begin", self._begin, methods=["POST"]),
            Route("/auth/callback", self._callback),
            Route("/auth/token", self._finish, methods=["POST"]),
        ]
        self._people = people if people and people.provider.settings.client_id else None
        self.is_on = self._people is not None
        self._http_url, self._redirect_uri = http_url, f"{http_url}/auth/callback"

    async def _begin(self, request: Request) -> Response:
        provider, port = self._required().provider, (await _body(request, Begin)).port
        attempt = await provider.begin(self._redirect_uri, f"{port}." if port else "")
        return JSONResponse(attempt._asdict())

    async def _callback(self, request: Request) -> Response:
        self._required()
        given = {name: value for name, value in request.query_params.items() if name in _PASSED_ON}
        if port := re.match(r"([1-9][0-9]{3,4})\.", given.get("state", "")):
            return RedirectResponse(f"http://127.0.0.1:{port[1]}/felix-login?{urlencode(given)}", 303)
        return RedirectResponse(f"{self._http_url}/#{urlencode(given)}", 303)

    async def _finish(self, request: Request) -> Response:
        people, asked = self._required(), await _body(request, Finish)
        claims = await people.provider.finish(self._redirect_uri, asked.code, asked.verifier, asked.nonce)
        if (person := people.provider.settings.person(claims)).role == "caller":
            raise people.provider.settings.without_role(claims, "only the role caller, which cannot sign in")
        return JSONResponse(await people.session(person))

    def _required(self) -> People:
        if self._people is None:
            advice = "Ask an admin for a token, or have FELIX_OIDC_ISSUER and FELIX_OIDC_CLIENT_ID set for the broker."
            raise Refused("not_found", f"This gateway has no provider to sign in at. {advice}")
        return self._people


async def _body(request: Request, model: type[C]) -> C:
    try:
        return parse(model, json.loads(await limited(request, _BODY_BYTES).body() or "{}"))
    except (ValueError, RecursionError):
        raise Refused("invalid", "The body must be a JSON object.") from None
