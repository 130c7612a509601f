"""What a tool call acts through, whichever transport brought it."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Container
from typing import Protocol

from felix_broker.client.agent import Agent
from felix_broker.client.answers import Lease
from felix_broker.core.errors import Refused, Unavailable
from felix_mcp.questions import Questions
from felix_mcp.receipts import Receipts

_NOTICES_KEPT = 100
_CHECK_S = 1


class Caller:
    """An agent that has joined with `load_texts=False`, and what its model has yet to be told."""

    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        self.receipts = Receipts(agent)
        self.questions = Questions(agent)
        self.losses: deque[str] = deque(maxlen=_NOTICES_KEPT)
        self._last_artifact: tuple[str, str] | None = None
        agent.session.on_claim_lost.append(lambda claim, reason: self.losses.append(_lost(claim.task, reason)))
        agent.session.on_lease_lost.append(lambda lease: self.losses.append(_lost_lease(lease)))

    async def catch_up(self) -> None:
        """Begins a call: marks earlier answers' mail as read, and learns of new mail and losses in time to tell."""
        # The call that follows meets the same trouble, and reports it.
        with contextlib.suppress(Refused, Unavailable, TimeoutError):
            async with asyncio.timeout(_CHECK_S):
                await self.receipts.send()
                await self.agent.session.beat(_CHECK_S)

    async def artifact(self, ref: str) -> str:
        """The latest one is kept, since a model reads it a page at a time."""
        if self._last_artifact is None or self._last_artifact[0] != ref:
            self._last_artifact = ref, await self.agent.artifact_get(ref)
        return self._last_artifact[1]

    def forget_artifact(self) -> None:
        self._last_artifact = None


class Callers(Protocol):
    """How a request finds its agent: by the process over stdio, by the bearer token over HTTP."""

    async def caller(self) -> Caller:
        """Raises `Refused` or `Unavailable`."""

    async def grants(self) -> Container[str] | None:
        """The caller's actions, or None if they cannot be learnt just now."""

    def cancelled(self, request: str) -> None:
        """The host has given up on this request, whether or not it was answered."""


def _lost_lease(lease: Lease) -> str:
    keys = ", ".join(map(repr, lease.keys))
    return f"lease_lost: Your lease lapsed or was broken. Take it again before you edit what it covered: {keys}."


def _lost(task: str, reason: str) -> str:
    return f"claim_lost: {reason}" if repr(task) in reason else f"claim_lost: You no longer hold {task!r}. {reason}"
