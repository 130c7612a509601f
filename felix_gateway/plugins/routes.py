"""One plugin's routes. The gateway authenticates and reads each request, and the plugin's process answers it."""

import asyncio
import json
from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response
from starlette.types import ASGIApp

from agents_run.serving.pipes import Message
from agents_run.serving.statuses import blaming_the_token
from felix_broker.core.errors import Refused
from felix_broker.core.inert import inert
from felix_broker.core.passes import read_pass
from felix_gateway.backend import Backend
from felix_gateway.plugins.installed import PREFIX, Installed, RouteSpec
from felix_gateway.plugins.process import PluginFailed, PluginProcess, log
from felix_gateway.plugins.rights import acting_with
from felix_gateway.principal import Principal
from felix_gateway.routing import Accepts, AuthenticatedRoute, new_app

REQUESTS_AT_ONCE = 64

_CREDENTIALS = ("authorization", "x-api-key")
_WITHHELD = (*_CREDENTIALS, "cookie", "proxy-authorization")
_ROLES = ("admin", "operator", "viewer")


class Routes:
    def __init__(self, plugin: Installed, process: PluginProcess, backend: Backend, api: ASGIApp) -> None:
        self._plugin, self._backend, self._api = plugin, backend, api
        self._processes = [process]
        """All but the last are retired."""
        self._requests = 0
        router = APIRouter(prefix=f"{PREFIX}/{plugin.name}", route_class=AuthenticatedRoute)
        for route in plugin.routes:
            self._add(router, route)
        self.app = new_app(backend, [*router.routes])

    async def aclose(self) -> None:
        await asyncio.gather(*(each.aclose() for each in self._processes))

    def _add(self, router: APIRouter, route: RouteSpec) -> None:
        advice = f"This route is for: {', '.join(route.callers)}. Send `Authorization: Bearer TOKEN`."
        accepts = Accepts(tuple({"admin" if each in _ROLES else each for each in route.callers}), advice)

        async def handle(request: Request, caller: Annotated[Principal, Depends(accepts)]) -> Response:
            if (kind := _kind_of(caller)) in _ROLES and not set(route.callers) & {*_ROLES[_ROLES.index(kind) :]}:
                raise Refused("denied", f"You have the role {kind}. {advice}", {"plugin": self._plugin.name})
            if caller.kind == "agent":
                # Only the broker knows whether it was revoked, and the plugin may never ask the broker anything.
                async with blaming_the_token(), self._backend.attached(caller.token) as agent:
                    await agent.status()
            answer = await self._answer(route, request, caller)
            if "refused" in answer:
                code, message, details = json.loads(answer["refused"])
                # With no details, a denial would blame the token.
                raise Refused(code, message, details or {"plugin": self._plugin.name})
            body = None if answer["status"] in (204, 304) else answer["body"]
            return Response(body, answer["status"], media_type=answer["content_type"])

        router.add_api_route(route.path.removesuffix("/"), handle, methods=[route.method])

    async def _answer(self, route: RouteSpec, request: Request, caller: Principal) -> Message:
        name, message = self._plugin.name, await _as_message(request, caller)
        if self._requests >= REQUESTS_AT_ONCE:
            raise Refused("rate_limited", f"The plugin {name} has {REQUESTS_AT_ONCE} requests in hand. Try again.")
        if self._processes[-1].is_retired:
            self._processes = [each for each in self._processes if not each.running.done()]
            self._processes.append(PluginProcess(self._plugin))
        passed_on = {each: request.headers[each] for each in (*_CREDENTIALS, "traceparent") if each in request.headers}
        self._requests += 1
        try:
            async with asyncio.timeout(route.timeout_s):
                return await self._processes[-1].call({"key": route.key, **message}, acting_with(self._api, passed_on))
        except TimeoutError:
            log.warning("The plugin %s ran out of time on %s %s.", name, route.method, route.path)
            raise Refused("unavailable", f"The plugin {name} gave no answer in {route.timeout_s:g} s.") from None
        except PluginFailed as failure:
            log.warning("The plugin %s failed on %s %s: %s", name, route.method, route.path, inert(str(failure)))
            raise Refused("internal", f"The plugin {name} failed. The broker's log has the cause.") from None
        finally:
            self._requests -= 1


def _kind_of(caller: Principal) -> str:
    """A viewer's token for one run is an agent's in form, and must not pass for one."""
    if caller.kind == "key" or caller.identity.token_id is None:
        return caller.kind
    role = read_pass(caller.identity.credential).role
    return role if caller.kind == "admin" or role == "viewer" else caller.kind


async def _as_message(request: Request, caller: Principal) -> Message:
    identity = caller.identity
    who = {"kind": _kind_of(caller), "tenant": identity.tenant, "name": identity.name or None, "run": identity.run}
    return {
        "caller": who | {"scopes": caller.scopes},
        "request": {
            "params": request.path_params,
            "query": dict(request.query_params),
            "headers": {name: value for name, value in request.headers.items() if name not in _WITHHELD},
            "body": await request.body(),
        },
    }
