"""One HTTP request to `/mcp`, with what a server that keeps no MCP sessions leaves undone.

A host gives up on a call by hanging up or, before revision 2026-07-28, by a notification in a request of its own.
Either must end the call, or a claim could be granted that no model will ever see.
"""

import asyncio
import json
from typing import Any

from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from felix_broker.core.errors import Refused
from felix_mcp.answers import ANSWER_BYTES, leading_text, to_json
from felix_mcp.http_callers import CANCELLED, OpenCalls

SCOPE_KEY = "felix.exchange"

_ID_CHARS = 200
_ERROR_BYTES = 500


class Exchange:
    def __init__(self, held: OpenCalls, scope: Scope, receive: Receive, send: Send) -> None:
        self.held = held
        self.given_up = asyncio.Future[str]()
        self._scope, self._receive, self._send = scope, receive, send
        self._unread: Message | None = None
        self._start: Message | None = None
        self._answered = False
        self._hung_up = asyncio.Event()

    async def serve(self, app: ASGIApp, body: bytes) -> None:
        """`body` has been read already, so all that is left to receive is a hang-up."""
        request, cancelled = _ids(body)
        if max(len(request or ""), len(cancelled or "")) > _ID_CHARS:
            raise Refused("invalid", f"A request's id may have at most {_ID_CHARS} characters.")
        if cancelled is not None:
            self.held.cancelled(cancelled)
        if request is not None:
            self.held.calls[request] = self.given_up
        self._unread = {"type": "http.request", "body": body}
        watching = asyncio.create_task(self._watch(request))
        try:
            return await app({**self._scope, SCOPE_KEY: self}, self._receive_again, self._send_bounded)
        finally:
            watching.cancel()
            self._forget(request)

    async def _watch(self, request: str | None) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        if request is not None and not self._answered and not self.given_up.done():
            # Two hosts that share a token may use the same id, and only this one's call is to end.
            self._forget(request)
            self.held.mail_not_shown(request)
            self.given_up.set_result(CANCELLED)
        self._hung_up.set()

    def _forget(self, request: str | None) -> None:
        if request is not None and self.held.calls.get(request) is self.given_up:
            del self.held.calls[request]

    async def _receive_again(self) -> Message:
        if self._unread is not None:
            message, self._unread = self._unread, None
            return message
        await self._hung_up.wait()
        return {"type": "http.disconnect"}

    async def _send_bounded(self, message: Message) -> None:
        """Tools bound their own answers. The SDK's errors quote what was sent, however long."""
        if message["type"] == "http.response.start":
            if int(MutableHeaders(scope=message).get("content-length", 0)) > ANSWER_BYTES:
                self._start = message
                return
        elif not message.get("more_body"):
            self._answered = True
        if self._start is not None:
            start, self._start = self._start, None
            message["body"] = _with_a_short_error(message["body"])
            MutableHeaders(scope=start)["content-length"] = str(len(message["body"]))
            await self._send(start)
        await self._send(message)


def _ids(body: bytes) -> tuple[str | None, str | None]:
    """The id of this request, and that of the one it cancels. What is malformed is left for the SDK to refuse."""
    try:
        message: Any = json.loads(body)
    except (ValueError, RecursionError):
        return None, None
    match message:
        case {"id": str() | int() as request}:
            return str(request), None
        case {"method": "notifications/cancelled", "params": {"requestId": str() | int() as request}}:
            return None, str(request)
        case _:
            return None, None


def _with_a_short_error(body: bytes) -> bytes:
    response = json.loads(body)
    if "error" not in response:
        return body
    error = {"code": response["error"]["code"], "message": leading_text(response["error"]["message"], _ERROR_BYTES)}
    return to_json(response | {"error": error}).encode()
