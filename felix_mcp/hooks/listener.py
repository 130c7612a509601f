"""The part of felix-mcp that answers its window's hooks: one JSON line in, one out."""

import asyncio
import json
import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from broker.client.file_checks import leased_files, printable
from broker.client.paths import lease_key
from broker.core import limits
from broker.core.errors import Refused, Unavailable
from felix_mcp.answers import leading_text
from felix_mcp.hooks.windows import Message, Unchecked, new_line
from felix_mcp.seat import Seat, Seats
from felix_mcp.tools.status import status

_REQUEST_BYTES = 64 * limits.MIB
_SHOWN = 5
_PREVIEW_BYTES = 200


@asynccontextmanager
async def answering_hooks(seats: Seats, token_file: str | None) -> AsyncIterator[None]:
    """If it cannot listen, the tools still work, and the hooks tell the user that they found nobody."""
    path = None
    if token_file:
        try:
            wanted = new_line(token_file)
            server = await asyncio.start_unix_server(_Listener(seats).serve, wanted, limit=_REQUEST_BYTES)
            path = wanted
        except (OSError, Unchecked) as error:
            print(f"felix-mcp: hooks cannot reach this process: {error}", file=sys.stderr)
    try:
        yield
    finally:
        if path is not None:
            server.close()
            path.unlink(missing_ok=True)


class _Listener:
    def __init__(self, seats: Seats) -> None:
        self._seats = seats
        self._announced = 0
        # Tools run side by side, and so do their hooks.
        self._announcing = asyncio.Lock()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            with suppress(OSError, ValueError):
                if line := await reader.readline():
                    writer.write(json.dumps(await self._answer(json.loads(line))).encode() + b"\n")
                    await writer.drain()
        finally:
            writer.close()

    async def _answer(self, request: Message) -> Message:
        try:
            async with asyncio.timeout(request["patience_s"]):
                seat = await self._seats.seat()
                return {"name": seat.agent.name} | await self._find(seat, request)
        except Refused as refusal:
            return {"error": refusal.message}
        except (TimeoutError, Unavailable):
            return {"error": "The broker did not answer. Try `agents-tool up`."}

    async def _find(self, seat: Seat, request: Message) -> Message:
        match request["ask"]:
            case "name":
                return {}
            case "edit":
                # From this process's folder, as the keys of its own leases are.
                key = lease_key(printable(os.path.realpath(request["path"])))
                return {"conflicts": await leased_files(seat.agent, [key], request["editors"])}
            case "files":
                return {"conflicts": await leased_files(seat.agent, request["files"], request["editors"])}
            case "mail":
                async with self._announcing:
                    return await self._new_mail(seat)
            case "unfinished":
                claims = (await seat.agent.status())["claims"]
                return {"tasks": [claim["task"] for claim in claims[:_SHOWN]], "unread": seat.receipts.unseen}
            case "status":
                return {"status": await status.run(seat)}
        return {"error": "This felix-mcp is older than its hooks. Reconnect it."}

    async def _new_mail(self, seat: Seat) -> Message:
        """Unread mail that neither a hook nor a tool has shown. It stays unread."""
        oldest = (await seat.agent.call("message_read", limit=1))["messages"]
        if not oldest:
            return {"count": 0}
        # A cursor from before the oldest unread message would bring back mail that has been read.
        page = await seat.agent.call("message_read", after=max(self._announced, oldest[0]["id"] - 1))
        self._announced, shown = page["cursor"], seat.receipts.shown
        new = [message for message in page["messages"] if message["id"] not in shown]
        return {"count": len(new), "messages": [_brief(message) for message in new[:_SHOWN]]}


def _brief(message: Message) -> Message:
    text: str = message.get("body") or message.get("body_preview", "")
    return {"id": message["id"], "sender": message["sender"], "preview": leading_text(text, _PREVIEW_BYTES)}
