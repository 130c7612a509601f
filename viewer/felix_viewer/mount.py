"""The viewer as its server sees it: the page, and the socket that feeds it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from functools import partial

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route, WebSocketRoute
from starlette.websockets import WebSocket

from felix_broker.wire.link import Link
from felix_viewer.bundle import bundle
from felix_viewer.feeds import Feeds
from felix_viewer.sockets import Socket
from felix_viewer.viewing import Authenticate, Backend, UntilRevoked

_CONNECT_S = 30


class ViewerMount:
    def __init__(self, link: Link, backend: Backend, offers_sign_in: bool) -> None:
        self.routes = [Route("/", partial(_page, offers_sign_in)), WebSocketRoute("/ws", self._socket)]
        self._link, self._backend = link, backend

    @property
    def connected(self) -> bool:
        return self._link.connected

    async def _socket(self, websocket: WebSocket) -> None:
        await Socket(websocket, self._backend).serve()


@asynccontextmanager
async def open_viewer(
    nats_url: str, broker_token: str, authenticate: Authenticate, until_revoked: UntilRevoked, *, offers_sign_in: bool
) -> AsyncIterator[ViewerMount]:
    """It has a NATS connection of its own, so that no viewer's reads can delay an append."""
    link = Link(nats_url, broker_token)
    try:
        await link.open(_CONNECT_S)
        with closing(Feeds(link)) as feeds:
            yield ViewerMount(link, Backend(authenticate, until_revoked, nats_url, feeds), offers_sign_in)
    finally:
        await link.close()


async def _page(offers_sign_in: bool, _: Request) -> Response:
    html, policy = bundle()
    html = html.replace("<html ", "<html data-sign-in ", 1) if offers_sign_in else html
    policy += "; connect-src 'self'; frame-ancestors 'none'"
    return HTMLResponse(html, headers={"Content-Security-Policy": policy})
