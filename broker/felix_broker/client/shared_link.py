"""Many clients on one connection, for a program that makes one for each turn or request and may speak for them all."""

import time
from collections.abc import Callable
from typing import TypeVar

from felix_broker.client.channel import REFRESH_S
from felix_broker.client.connection import Connection
from felix_broker.wire.link import Link
from felix_broker.wire.nats_client import Handler

C = TypeVar("C", bound=Connection)

_CONNECT_S = 30
_SILENCE_S = 3


class SharedLink:
    def __init__(self, url: str, token: str) -> None:
        self.link = Link(url, token, ping_s=REFRESH_S)
        self.heard_at = 0.0
        self.lanes: set[_Lane] = set()
        self.link.on_change.append(self._changed)

    async def open(self) -> None:
        await self.link.open(_CONNECT_S)

    async def aclose(self) -> None:
        await self.link.close()

    def attach(self, client: C, session: str | None = None) -> C:
        """For a client that has not been opened, and need not be. `session` is one that the broker has chosen."""
        client._link = lane = _Lane(self)  # type: ignore[assignment]
        client._channel.move_to(lane, session)  # type: ignore[arg-type]
        return client

    def _changed(self) -> None:
        for lane in list(self.lanes):
            for callback in lane.on_change:
                callback()


class _Lane:
    """As much of a `Link` as a client uses."""

    def __init__(self, shared: SharedLink) -> None:
        self.on_change: list[Callable[[], None]] = []
        self.url, self.send, self.flush = shared.link.url, shared.link.send, shared.link.flush
        self._shared, self._listener = shared, 0
        shared.lanes.add(self)

    def __getattr__(self, name: str) -> object:
        return getattr(self._shared.link, name)

    async def open(self, timeout_s: float) -> None:
        pass

    async def close(self) -> None:
        self._shared.lanes.discard(self)
        self._shared.link.unlisten(self._listener)

    def listen(self, subject: str, handler: Handler) -> None:
        def hear(subject: bytes, reply: bytes, data: bytes, headers: bytes | None) -> None:
            if data:
                self._shared.heard_at = time.monotonic()
            handler(subject, reply, data, headers)

        self._listener = self._shared.link.listen(subject, hear)

    def hop(self) -> None:
        """One client's silence is no reason to move them all."""
        if time.monotonic() - self._shared.heard_at > _SILENCE_S:
            self._shared.heard_at = time.monotonic()
            self._shared.link.hop()
