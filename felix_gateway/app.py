"""Puts the gateway together from its routes and mounts, serves it, and stops its parts in order."""

import socket
from collections.abc import AsyncIterator, Callable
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
from felix_gateway.auth import authenticate
from felix_gateway.backend import Backend
from felix_gateway.errors import HANDLED, error_response
from felix_gateway.guard import Guard
from felix_gateway.mcp_mount import McpMount
from felix_gateway.proxy_mount import ProxyMount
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
) -> AsyncIterator[None]:
    """Serves on `listener` until the block ends. `tls` names a certificate and its key. The broker must outlast it."""
    async with AsyncExitStack() as parts:
        admit = partial(authenticate, backend.keys, kinds=("agent", "admin"), advice=_VIEWER_ADVICE)
        viewer = await parts.enter_async_context(open_viewer(backend.nats_url, backend.keys.broker_token(), admit))
        mcp = await parts.enter_async_context(aclosing(McpMount(backend)))
        proxy = await parts.enter_async_context(aclosing(ProxyMount(backend, prices_file)))
        health = Route("/healthz", partial(_health, lambda: healthy() and viewer.connected))
        app = create_app(backend, [proxy.route, mcp.route, *viewer.routes, health, Route("/metrics", _metrics)])
        server = serving(
            # Outside the app, so that even a 500 has the guard's headers.
            Guard(app, names=[urlsplit(http_url).hostname or ""]),
            listener,
            ssl_certfile=tls[0],
            ssl_keyfile=tls[1],
            ws_max_size=limits.MESSAGE_BYTES,
            # Compressing each frame for each viewer would take the writer's share of the processor.
            ws_per_message_deflate=False,
        )
        await parts.enter_async_context(server)
        # Before the server stops, so that the calls under way are told why and not cut off.
        parts.push_async_callback(mcp.stop)
        parts.push_async_callback(proxy.stop)
        yield


def create_app(backend: Backend, mounts: list[BaseRoute]) -> FastAPI:
    app = FastAPI(
        routes=mounts,
        exception_handlers=dict.fromkeys(HANDLED, error_response),
        # FastAPI's pages of docs load scripts from a CDN, and one variable would make its telemetry export requests.
        openapi_url=None,
        docs_url=None,
        redoc_url=None,
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
    )
    app.state.backend = backend
    for router in _ROUTERS:
        app.include_router(router)
    return app


async def _health(healthy: Callable[[], bool], _: Request) -> Response:
    ok = healthy()
    return JSONResponse({"ok": ok}, 200 if ok else 503)


async def _metrics(_: Request) -> Response:
    return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)
