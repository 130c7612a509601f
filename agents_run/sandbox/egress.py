"""The HTTP and CONNECT proxy through which a sandbox reaches the hosts that are listed for it."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from http import HTTPStatus
from urllib.parse import urlsplit

import h11

from agents_run.sandbox.dialing import NotAllowed, Streams
from agents_run.sandbox.doors import splice

Dial = Callable[[str, int], Awaitable[Streams]]

_HEAD_S = 60
_CHUNK_BYTES = 64 * 1024
_NOT_PASSED_ON = (b"connection", b"proxy-connection", b"proxy-authorization", b"keep-alive", b"host")


async def serve_proxy(dial: Dial, inner: Streams) -> None:
    """One request for each connection, so that every request's host is checked."""
    asking = h11.Connection(h11.SERVER)
    try:
        async with asyncio.timeout(_HEAD_S):
            request = await _next(asking, inner[0])
        if not isinstance(request, h11.Request):
            return None
        tunnel, target = request.method == b"CONNECT", request.target.decode("latin-1")
        url = urlsplit(f"//{target}" if tunnel else target)
        if not url.hostname or url.scheme != ("" if tunnel else "http"):
            raise ValueError("it takes CONNECT, or a whole http:// address")
        outer = await dial(url.hostname, url.port or (443 if tunnel else 80))
    except (h11.ProtocolError, ValueError) as error:
        return _refuse(inner, HTTPStatus.BAD_REQUEST, f"The request cannot be passed on: {error}.")
    except NotAllowed as refusal:
        return _refuse(inner, HTTPStatus.FORBIDDEN, str(refusal))
    except OSError as error:
        return _refuse(inner, HTTPStatus.BAD_GATEWAY, f"The host cannot be reached: {error.strerror or 'timed out'}.")
    try:
        if tunnel:
            inner[1].write(b"HTTP/1.1 200 Connection established\r\n\r\n")
            outer[1].write(asking.trailing_data[0])
            return await splice(inner, outer)
        path = (url.path or "/") + f"?{url.query}" * bool(url.query)
        with suppress(h11.ProtocolError):
            await _exchange(asking, request, url.netloc.rpartition("@")[2], path, inner, outer)
    finally:
        outer[1].close()
    return None


async def _exchange(
    asking: h11.Connection, request: h11.Request, host: str, path: str, inner: Streams, outer: Streams
) -> None:
    upgrade = any(name == b"upgrade" for name, _ in request.headers)
    headers = [(b"Host", host.encode("latin-1")), *_passed_on(request, b"upgrade" if upgrade else b"close")]
    onward = h11.Connection(h11.CLIENT)
    outer[1].write(onward.send(h11.Request(method=request.method, target=path.encode("latin-1"), headers=headers)))
    sending = asyncio.create_task(_copy(asking, inner[0], onward, outer[1]))
    try:
        await _copy(onward, outer[0], asking, inner[1])
    finally:
        sending.cancel()
        await asyncio.gather(sending, return_exceptions=True)
    if onward.their_state is h11.SWITCHED_PROTOCOL:
        inner[1].write(onward.trailing_data[0])
        outer[1].write(asking.trailing_data[0])
        await splice(inner, outer)


async def _copy(
    source: h11.Connection, reader: asyncio.StreamReader, sink: h11.Connection, writer: asyncio.StreamWriter
) -> None:
    """The rest of one message."""
    while isinstance(event := await _next(source, reader), h11.Event) and not isinstance(event, h11.ConnectionClosed):
        if isinstance(event, h11.Response):
            event = h11.Response(
                status_code=event.status_code, reason=event.reason, headers=_passed_on(event, b"close")
            )
        elif isinstance(event, h11.InformationalResponse):
            event = h11.InformationalResponse(status_code=event.status_code, headers=event.headers)
        if writer.is_closing():
            raise ConnectionResetError  # uvloop would raise RuntimeError
        writer.write(sink.send(event) or b"")
        await writer.drain()
        if isinstance(event, h11.EndOfMessage):
            return


def _passed_on(message: h11.Request | h11.Response, connection: bytes) -> list[tuple[bytes, bytes]]:
    kept = [(name, value) for name, value in message.headers.raw_items() if name.lower() not in _NOT_PASSED_ON]
    return [*kept, (b"Connection", connection)]


async def _next(connection: h11.Connection, reader: asyncio.StreamReader) -> object:
    while (event := connection.next_event()) is h11.NEED_DATA:
        connection.receive_data(await reader.read(_CHUNK_BYTES))
    return event


def _refuse(inner: Streams, status: HTTPStatus, message: str) -> None:
    """The message is in the status line too, since of a refused CONNECT most programs show nothing else."""
    text = ascii(f"Felix sandbox: {message}")[1:-1]
    head = f"HTTP/1.1 {status.value} {text}\r\nContent-Type: text/plain\r\nContent-Length: {len(text) + 1}\r\n"
    if not inner[1].is_closing():
        inner[1].write(f"{head}Connection: close\r\n\r\n{text}\n".encode())
