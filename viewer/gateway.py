"""The HTTP face of a broker: the page, its socket, health and metrics, and whatever else is mounted."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from urllib.parse import urlsplit

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import BaseRoute, Route, WebSocketRoute
from starlette.websockets import WebSocket

from broker.wire.link import Link
from broker.wire.signing import Keys
from viewer.bundle import bundle
from viewer.feeds import Feeds
from viewer.guard import POLICY, Guard
from viewer.joining import join
from viewer.sockets import Socket
from viewer.visit import Backend

_CONNECT_S = 30


@asynccontextmanager
async def open_gateway(
    keys: Keys, nats_url: str, http_url: str, healthy: Callable[[], bool], mounts: Sequence[BaseRoute] = ()
) -> AsyncIterator[Starlette]:
    """The app, with a NATS connection of its own so that no viewer's reads can delay an append."""
    link = Link(nats_url, keys.broker_token())
    backend = Backend(keys, nats_url, Feeds(link))

    async def page(_: Request) -> Response:
        html, policy = bundle()
        return HTMLResponse(html, headers={POLICY: f"{policy}; connect-src 'self'; frame-ancestors 'none'"})

    async def healthz(_: Request) -> Response:
        ok = healthy() and link.connected
        return JSONResponse({"ok": ok}, status_code=200 if ok else 503)

    async def metrics(_: Request) -> Response:
        return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)

    async def socket(websocket: WebSocket) -> None:
        await Socket(websocket, backend).serve()

    routes = [
        Route("/", page),
        Route("/healthz", healthz),
        Route("/metrics", metrics),
        Route("/join", partial(join, backend), methods=["POST"]),
        WebSocketRoute("/ws", socket),
        *mounts,
    ]
    try:
        await link.open(_CONNECT_S)
        yield Starlette(routes=routes, middleware=[Middleware(Guard, names=[urlsplit(http_url).hostname or ""])])
    finally:
        backend.feeds.close()
        await link.close()
