"""Puts the gateway together from its routes and mounts, serves it, and stops its parts in order."""

import socket
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from fastapi import FastAPI
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route

from agents_run.serving.server import serving
from felix_broker.core import limits
from felix_gateway import join
from felix_gateway.a2a.mount import A2AMount
from felix_gateway.api_mount import ApiMount
from felix_gateway.auth import authenticate
from felix_gateway.backend import Backend
from felix_gateway.guard import Guard
from felix_gateway.mcp_mount import McpMount
from felix_gateway.oidc.routes import SignIn
from felix_gateway.plugins.mount import Firings, PluginMount
from felix_gateway.proxy.mount import ProxyMount
from felix_gateway.revoking import Revoking, until_revoked
from felix_gateway.routing import new_app
from felix_viewer.mount import open_viewer

_ROUTERS = [join.router]
_VIEWER_ADVICE = "Get an address that has the right one from `agents-tool view RUN`."


@asynccontextmanager
async def open_gateway(
    backend: Backend,
    listener: socket.socket,
    *,
    http_url: str,
    tls: tuple[str | None, str | None],
    prices_file: Path,
    healthy: Callable[[], bool],
    firings: Firings,
    origins: Collection[str] = (),
) -> AsyncIterator[None]:
    """Serves on `listener` until the block ends. `tls` names a certificate and its key. The broker must outlast it.

    Pages from `origins` may call the API.
    """
    async with AsyncExitStack() as parts:
        admit = partial(authenticate, backend, kinds=("agent", "admin"), advice=_VIEWER_ADVICE)
        sign_in, ended = SignIn(backend.people, http_url), partial(until_revoked, backend.revoked)
        opening = open_viewer(backend.nats_url, backend.keys.broker_token(), admit, ended, offers_sign_in=sign_in.is_on)
        viewer = await parts.enter_async_context(opening)
        await parts.enter_async_context(aclosing(backend))
        mcp = await parts.enter_async_context(aclosing(McpMount(backend)))
        proxy = ProxyMount(backend, prices_file)
        health = Route("/healthz", partial(_health, lambda: healthy() and viewer.connected))
        metrics = Route("/metrics", _metrics)
        plugins = await parts.enter_async_context(aclosing(PluginMount(backend, api := ApiMount(backend), firings)))
        mounts = [plugins.route, *api.routes, *A2AMount(backend, http_url).routes, proxy.route, mcp.route]
        app = create_app(backend, [*mounts, *sign_in.routes, *viewer.routes, health, metrics])
        server = serving(
            # Outside the app, so that even a 500 has the guard's headers.
            Guard(Revoking(app), names=[urlsplit(http_url).hostname or ""], origins=origins),
            listener,
            ssl_certfile=tls[0],
            ssl_keyfile=tls[1],
            ws_max_size=limits.MESSAGE_BYTES,
            # Compressing each frame for each viewer would take the writer's share of the processor.
            ws_per_message_deflate=False,
        )
        await parts.enter_async_context(server)
        # Before the server stops, so that the calls under way are told why and not cut off.
        parts.push_async_callback(backend.stop)
        parts.push_async_callback(proxy.stop)
        yield


def create_app(backend: Backend, mounts: list[BaseRoute]) -> FastAPI:
    app = new_app(backend, mounts)
    for router in _ROUTERS:
        app.include_router(router)
    return app


async def _health(healthy: Callable[[], bool], _: Request) -> Response:
    ok = healthy()
    return JSONResponse({"ok": ok}, 200 if ok else 503)


async def _metrics(_: Request) -> Response:
    return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)
