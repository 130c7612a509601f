"""Hands a request to the SDK's JSON-RPC or HTTP+JSON binding, with a handler that lasts as long as its response."""

import ipaddress
import json
from contextlib import AsyncExitStack, suppress
from urllib.parse import urlsplit

from a2a.server.request_handlers.response_helpers import build_error_response
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.utils.constants import A2A_JSON_MEDIA_TYPE
from a2a.utils.error_handlers import build_rest_error_payload
from a2a.utils.errors import A2AError, ContentTypeNotSupportedError, InvalidRequestError
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Send

from felix_broker.core.errors import Refused
from felix_broker.core.names import check_name
from felix_gateway.a2a.cards import card_for
from felix_gateway.a2a.contexts import Contexts
from felix_gateway.a2a.handler import Handler
from felix_gateway.a2a.mount import AGENT, CARD, PREFIX
from felix_gateway.api.hanging_up import unless_hung_up
from felix_gateway.backend import Backend

_CARD_LIFE_S = 300
_VALUES = 20_000
"""Protobuf reads JSON a value at a time in Python, on the loop that the broker shares."""
_JSON_RPC = (AGENT, AGENT + "/")
_READ_AS_JSON = ("application/json", A2A_JSON_MEDIA_TYPE, "", "application/x-www-form-urlencoded")
"""The last is what `curl -d` calls it."""


class Bindings:
    def __init__(self, backend: Backend, http_url: str) -> None:
        self._backend, self._public_url = backend, http_url if _has_a_name(http_url) else None

    async def serve(self, route: tuple[str, str], request: Request, send: Send) -> None:
        """The caller has been admitted, and the body read."""
        try:
            service = check_name(request.path_params["service"])
        except ValueError:
            raise Refused("not_found", "No service can have that name. Check the path.") from None
        url = (self._public_url or str(request.base_url)).rstrip("/") + PREFIX + service
        async with AsyncExitStack() as parts:
            caller = request.scope.get("principal")
            contexts = caller and Contexts(self._backend, caller, service, request.headers, parts)
            if route[1] == CARD:
                response = await _card(request, service, url, contexts)
            else:
                assert contexts is not None
                response = await _answer(route, request, Handler(contexts, url))
            await response(request.scope, request.receive, send)


async def _answer(route: tuple[str, str], request: Request, handler: Handler) -> Response:
    label = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if (body := await request.body()) and label not in _READ_AS_JSON:
        return _refusal(route[1], ContentTypeNotSupportedError("Send the request as application/json."), 415)
    if len(body) > _VALUES and _has_too_many_values(body):
        return _refusal(route[1], InvalidRequestError(f"A request may hold at most {_VALUES:,} values."), 400)
    response: Response = await unless_hung_up(request.receive, _route_of(handler, *route).endpoint(request))
    # A2A has no errors for who may call, how often, or an outage. It leaves those to HTTP.
    if handler.fault is not None:
        raise handler.fault
    # Not every client knows A2A's own type for JSON, so only those that ask for it get it.
    if response.media_type == A2A_JSON_MEDIA_TYPE and A2A_JSON_MEDIA_TYPE not in request.headers.get("accept", ""):
        response.headers["Content-Type"] = "application/json"
    return response


def _refusal(path: str, error: A2AError, status: int) -> Response:
    if path in _JSON_RPC:
        return JSONResponse(build_error_response(None, error))
    return JSONResponse({"error": build_rest_error_payload(error)["error"] | {"code": status}}, status)


def _has_too_many_values(body: bytes) -> bool:
    """What is not JSON is left for the binding to refuse."""
    values = list[object]()
    with suppress(ValueError, RecursionError):
        values.append(json.loads(body))
    for value in values:
        if isinstance(value, dict | list):
            values += value.values() if isinstance(value, dict) else value
        if len(values) > _VALUES:
            return True
    return False


def _route_of(handler: Handler, method: str, path: str) -> Route:
    if path in _JSON_RPC:
        return create_jsonrpc_routes(handler, path)[0]
    routes = (each for each in create_rest_routes(handler, path_prefix=AGENT) if isinstance(each, Route))
    return next(each for each in routes if each.path == path and method in (each.methods or ()))


async def _card(request: Request, service: str, url: str, contexts: Contexts | None) -> Response:
    card = card_for(service, url, await contexts.goal() if contexts else None)
    caching = f"{'private' if contexts else 'public'}, max-age={_CARD_LIFE_S}"
    response: Response = await create_agent_card_routes(card, cache_control=caching)[0].endpoint(request)
    response.headers["Vary"] = "Authorization, X-Api-Key"
    return response


def _has_a_name(url: str) -> bool:
    """Then it is the address that was chosen for callers, who may well come through a proxy."""
    host = urlsplit(url).hostname or "localhost"
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return host != "localhost"
    return False
