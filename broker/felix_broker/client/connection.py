"""What every group of the client's methods stands on."""

import asyncio
import os
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar, cast

from felix_broker.client import texts
from felix_broker.client.channel import REFRESH_S, Answer, Channel
from felix_broker.client.paths import lease_keys
from felix_broker.client.session import Session
from felix_broker.core.errors import Unavailable
from felix_broker.wire.link import Link
from felix_broker.wire.tokens import read_token

PATIENCE_S = 60
_FIRST_CONNECT_S = 3

A = TypeVar("A")


class Connection:
    def __init__(self, token: str, *, url: str | None = None, patience_s: float = PATIENCE_S, load_texts: bool = True):
        self.token = token = token.strip()
        self.identity = read_token(token)
        self._link = Link(url or os.environ.get("FELIX_URL") or self.identity.url, token, ping_s=REFRESH_S)
        self._channel = Channel(self._link, self.identity.subject, patience_s)
        self.masker = self._channel.masker
        self.session = Session(self._channel)
        self.lease_keys: Callable[[Any], Any] = lease_keys
        """Turns the paths that a caller gives into keys. By default they start from this process's folder."""
        self._patience_s = patience_s
        self._load_texts = load_texts
        self._results = texts.ArtifactCache()
        """A result is read again by each task that comes after it. Other texts are mostly read once."""
        self._background: set[asyncio.Task[Any]] = set()

    async def open(self, *, join: bool = False) -> None:
        await self._link.open(min(self._patience_s, _FIRST_CONNECT_S))
        if join and self.identity.kind == "agent":
            await self.session.join()

    async def close(self, patience_s: float = 2) -> None:
        """Leaves, which hands back whatever is still held, and disconnects."""
        try:
            await self.session.leave(patience_s)
        finally:
            self._channel.close(Unavailable("This connection is closed."))
            await self._link.close()

    def outlast_faults(self, tell: Callable[[str], None]) -> None:
        """Retries through a fault that the broker reports, such as a full disk, as through an outage."""
        self._channel.on_fault = tell

    async def call(self, op: str, /, **arguments: Any) -> Answer:
        """Sends any command by name. Arguments that are None are left out."""
        return await self._channel.call(op, given(arguments))

    async def _ask(self, op: str, /, **arguments: Any) -> A:
        """As `call`, for a method whose return type says what the broker answers."""
        return cast(A, await self._channel.call(op, given(arguments)))

    async def _load(self, items: list[dict[str, Any]], *fields: str) -> None:
        if self._load_texts:
            for field in fields:
                ref, cache = f"{field}_ref", self._results if field == "result" else None
                for item in items:
                    if ref in item:
                        await texts.load_text(self._channel, item, field, cache)

    def _in_background(self, work: Coroutine[Any, Any, Any]) -> None:
        """For handing something back. If that fails, the next heartbeats no longer name it, which has the same end."""
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background_done)

    def _background_done(self, task: asyncio.Task[Any]) -> None:
        self._background.discard(task)
        if not task.cancelled():
            task.exception()


def given(arguments: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value is not None}
