"""Ends the requests that are under way when their token is revoked."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from contextvars import ContextVar
from typing import Protocol

from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from felix_broker.wire.tokens import Identity, revoked_refusal
from felix_gateway.errors import error_response


class Revoked(Protocol):
    """The broker's list."""

    def has(self, tenant: str, token: str | None) -> bool: ...

    def watching(
        self, tenant: str, token: str | None, on_revoked: Callable[[], object]
    ) -> AbstractContextManager[None]: ...


_REQUEST = ContextVar[tuple[ExitStack, asyncio.Timeout] | None]("request", default=None)


def end_with(revoked: Revoked, identity: Identity) -> None:
    """Ties this request to a token."""
    if identity.token_id is not None and (found := _REQUEST.get()):
        watches, deadline = found
        watches.enter_context(revoked.watching(identity.tenant, identity.token_id, lambda: _end(deadline)))


def outlast_the_token() -> None:
    """For a request that may revoke its own."""
    if found := _REQUEST.get():
        found[0].close()


async def until_revoked(revoked: Revoked, identity: Identity) -> None:
    """Never returns: it raises `Refused`."""
    heard = asyncio.Event()
    with revoked.watching(identity.tenant, identity.token_id, heard.set):
        if not revoked.has(identity.tenant, identity.token_id):
            await heard.wait()
    raise revoked_refusal()


def _end(deadline: asyncio.Timeout) -> None:
    if not deadline.expired():
        deadline.reschedule(0)


class Revoking:
    """An answer that has begun is broken off, so that no client takes a part of it for the whole."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        has_begun = False

        async def send_noting(message: Message) -> None:
            nonlocal has_begun
            has_begun = True
            await send(message)

        try:
            async with asyncio.timeout(None) as deadline:
                with ExitStack() as watches:
                    _REQUEST.set((watches, deadline))
                    await self._app(scope, receive, send_noting)
        except TimeoutError:
            if not deadline.expired():
                raise
            if not has_begun:
                await (await error_response(Request(scope), revoked_refusal()))(scope, receive, send)
        return None
