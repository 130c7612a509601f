"""Hands a request to the SDK's JSON-RPC or HTTP+JSON binding, with a handler that lasts as long as its response."""

import ipaddress
from contextlib import AsyncExitStack
from urllib.parse import urlsplit

from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from starlette.requests import Request
from starlette.responses import Response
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
                handler = Handler(contexts, url)
                response = await unless_hung_up(request.receive, _route_of(handler, *route).endpoint(request))
                # A2A has no errors for who may call, how often, or an outage. It leaves those to HTTP.
                if handler.fault is not None:
                    raise handler.fault
            await response(request.scope, request.receive, send)


def _route_of(handler: Handler, method: str, path: str) -> Route:
    if path.rstrip("/") == AGENT:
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
