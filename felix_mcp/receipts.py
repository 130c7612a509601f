"""Decides when mail has been read: once the host, having had it in an answer that it did not cancel, calls again."""

import asyncio
from collections import deque
from collections.abc import Iterable
from typing import Any

from felix_broker.client.agent import Agent
from felix_mcp.answers import Answer

_CANCELLATIONS_KEPT = 256


class WithMail(dict[str, Any]):
    """An answer that shows the `unread` messages. They are all the unread mail up to `through`, if that is given."""

    def __init__(self, answer: Answer, unread: Iterable[int], through: int | None = None) -> None:
        super().__init__(answer)
        self.unread = frozenset(unread)
        self.through = through


class Receipts:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._owed: list[tuple[str | None, WithMail]] = []
        self._cancelled: deque[str] = deque(maxlen=_CANCELLATIONS_KEPT)

    @property
    def unseen(self) -> int:
        """How many unread messages no answer has shown."""
        return max(self._agent.unread - len(self.shown), 0)

    @property
    def shown(self) -> set[int]:
        """The messages that an answer has shown, but that the broker still counts as unread."""
        return {each for mail in self._standing() for each in mail.unread}

    def answered(self, request: str | None, mail: WithMail) -> None:
        if request is not None and request in self._cancelled:
            # A cancellation counts once: over HTTP a caller outlives its host, and the next one uses the same ids.
            self._cancelled.remove(request)
        else:
            self._owed.append((request, mail))

    def cancelled(self, request: str) -> None:
        """This may come before or after the answer. A host throws away an answer that crossed its cancellation."""
        owed = [each for each in self._owed if each[0] != request]
        if len(owed) == len(self._owed) and request not in self._cancelled:
            self._cancelled.append(request)
        self._owed = owed

    async def send(self) -> None:
        """If this fails, they stay owed."""
        owed = list(self._owed)
        await asyncio.gather(*map(self._mark_read, self._standing()))
        self._owed = [each for each in self._owed if each not in owed]

    def _standing(self) -> list[WithMail]:
        return [mail for _, mail in self._owed]

    async def _mark_read(self, mail: WithMail) -> None:
        if mail.through is not None:
            await self._agent.message_mark_read(mail.through)
        else:
            for message in mail.unread:
                await self._agent.message_mark_read(message=message)
