"""The client, as `connect` gives it."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from felix_broker.client import texts, typed
from felix_broker.client.connection import PATIENCE_S
from felix_broker.client.mail import MailMethods
from felix_broker.client.memory import MemoryMethods
from felix_broker.client.operating import OperatorMethods
from felix_broker.client.runtime import RuntimeMethods
from felix_broker.client.sharing import BoardMethods, LeaseMethods
from felix_broker.client.spending import SpendMethods
from felix_broker.client.tasks import TaskMethods
from felix_broker.core.errors import Refused
from felix_broker.wire.tokens import Identity, find_token, read_token
from felix_broker.wire.trust import client_context

__all__ = ["Agent", "Identity", "client_context", "connect", "find_token", "gateway_url", "read_token"]


class Agent(
    TaskMethods, BoardMethods, LeaseMethods, MailMethods, SpendMethods, MemoryMethods, RuntimeMethods, OperatorMethods
):
    """One member of a run. A method returns once the log holds what it did, or raises `Refused` or `Unavailable`."""

    @property
    def name(self) -> str:
        return self.identity.name or ""

    async def status(self) -> typed.AgentStatus:
        """Who I am, the goal, what I hold, and my teammates."""
        return await self._ask("status")

    async def artifact_put(self, text: str) -> str:
        """Stores a text and returns its ref, which is its SHA-256."""
        if not isinstance(text, str):
            raise Refused("invalid", "text: it must be a string.")
        return await texts.upload(self._channel, "text", text)

    async def artifact_get(self, ref: str, offset: int = 0) -> str:
        """The text under `ref`, from its character `offset` to its end."""
        return (await texts.download(self._channel, ref)).decode()[offset:]


def gateway_url(token: str) -> str:
    return os.environ.get("FELIX_HTTP_URL") or read_token(token).http_url or ""


@asynccontextmanager
async def connect(
    token: str | None = None,
    *,
    join: bool = True,
    url: str | None = None,
    patience_s: float = PATIENCE_S,
    load_texts: bool = True,
) -> AsyncIterator[Agent]:
    """Connects as the token's agent: joins, heartbeats, and on the way out leaves.

    Without a token it uses `FELIX_TOKEN` or `FELIX_TOKEN_FILE`. With `join=False` it opens no session, so it can claim
    and lease nothing, and never collides with the agent's own process. A command is retried through an outage for
    `patience_s`. With `load_texts=False` a text over 4 KiB stays behind its `_ref`, `_bytes` and `_preview` fields.
    With an invite, each connection becomes an agent of its own.
    """
    token = find_token() if token is None else token.strip()
    kind = read_token(token).kind
    if kind == "admin":
        raise Refused(
            "invalid", "That is an admin token, which belongs to no run. Use one from `agents-tool agent add`."
        )
    async with AsyncExitStack() as parts:
        if kind == "invite":
            # Few callers have an invite, and the rest should not wait for an HTTP client to load.
            from felix_broker.client.slots import take_slot

            token = await parts.enter_async_context(take_slot(token))
        agent = Agent(token, url=url, patience_s=patience_s, load_texts=load_texts)
        parts.push_async_callback(agent.close)
        await agent.open(join=join)
        yield agent
