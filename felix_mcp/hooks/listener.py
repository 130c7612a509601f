"""The part of felix-mcp that answers its window's hooks: one JSON line in, one out."""

import asyncio
import json
import logging
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from felix_broker.client.file_checks import leased_files, printable
from felix_broker.client.paths import lease_key
from felix_broker.core import limits
from felix_broker.core.errors import Refused, Unavailable
from felix_mcp.answers import leading_text
from felix_mcp.caller import Caller, Callers
from felix_mcp.hooks.windows import Message, Unchecked, new_line
from felix_mcp.tools.status import status

_REQUEST_BYTES = 64 * limits.MIB
_SHOWN = 5
_PREVIEW_BYTES = 200


@asynccontextmanager
async def answering_hooks(callers: Callers, token_file: str | None) -> AsyncIterator[None]:
    """If it cannot listen, the tools still work, and the hooks tell the user that they found nobody."""
    path = None
    if token_file:
        try:
            wanted = new_line(token_file)
            server = await asyncio.start_unix_server(_Listener(callers).serve, wanted, limit=_REQUEST_BYTES)
            path = wanted
        except (OSError, Unchecked) as error:
            logging.getLogger(__name__).warning("felix-mcp: hooks cannot reach this process: %s", error)
    try:
        yield
    finally:
        if path is not None:
            server.close()
            path.unlink(missing_ok=True)


class _Listener:
    def __init__(self, callers: Callers) -> None:
        self._callers = callers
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
                caller = await self._callers.caller()
                return {"name": caller.agent.name} | await self._find(caller, request)
        except Refused as refusal:
            return {"error": refusal.message}
        except (TimeoutError, Unavailable):
            return {"error": "The broker did not answer. Try `agents-tool up`."}

    async def _find(self, caller: Caller, request: Message) -> Message:
        match request["ask"]:
            case "name":
                return {}
            case "edit":
                # From this process's folder, as the keys of its own leases are.
                key = lease_key(printable(os.path.realpath(request["path"])))
                return {"conflicts": await leased_files(caller.agent, [key], request["editors"])}
            case "files":
                return {"conflicts": await leased_files(caller.agent, request["files"], request["editors"])}
            case "mail":
                async with self._announcing:
                    return await self._new_mail(caller)
            case "unfinished":
                claims = (await caller.agent.status())["claims"]
                return {"tasks": [claim["task"] for claim in claims[:_SHOWN]], "unread": caller.receipts.unseen}
            case "status":
                return {"status": await status.run(caller)}
        return {"error": "This felix-mcp is older than its hooks. Reconnect it."}

    async def _new_mail(self, caller: Caller) -> Message:
        """Unread mail that neither a hook nor a tool has shown. It stays unread."""
        oldest = (await caller.agent.call("message_read", limit=1))["messages"]
        if not oldest:
            return {"count": 0}
        # A cursor from before the oldest unread message would bring back mail that has been read.
        page = await caller.agent.call("message_read", after=max(self._announced, oldest[0]["id"] - 1))
        self._announced, shown = page["cursor"], caller.receipts.shown
        new = [message for message in page["messages"] if message["id"] not in shown]
        return {"count": len(new), "messages": [_brief(message) for message in new[:_SHOWN]]}


def _brief(message: Message) -> Message:
    text: str = message.get("body") or message.get("body_preview", "")
    return {"id": message["id"], "sender": message["sender"], "preview": leading_text(text, _PREVIEW_BYTES)}
