"""What a tool call acts through, whichever transport brought it."""

import contextlib
from collections import deque
from collections.abc import Container
from typing import Protocol

from broker.client.agent import Agent
from broker.core.errors import Refused, Unavailable

_NOTICES_KEPT = 100
_CHECK_S = 1


class Seat:
    """An agent that has joined with `load_texts=False`, and what its model has yet to be told."""

    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        self.notices: deque[str] = deque(maxlen=_NOTICES_KEPT)
        self._last_artifact: tuple[str, str] | None = None
        agent.session.on_claim_lost.append(lambda claim, reason: self.notices.append(_lost(claim.task, reason)))

    async def catch_up(self) -> None:
        """Learns of losses now, so that the next answer has them and need not wait for a heartbeat."""
        if self.agent.session.claims:
            # The call that follows meets the same trouble, and reports it.
            with contextlib.suppress(Refused, Unavailable):
                await self.agent.session.beat(_CHECK_S)

    async def artifact(self, ref: str) -> str:
        """The latest one is kept, since a model reads it a page at a time."""
        if self._last_artifact is None or self._last_artifact[0] != ref:
            self._last_artifact = ref, await self.agent.artifact_get(ref)
        return self._last_artifact[1]


class Seats(Protocol):
    """How a request finds its agent: by the process over stdio, by the bearer token over HTTP."""

    async def seat(self) -> Seat:
        """Raises `Refused` or `Unavailable`."""

    async def grants(self) -> Container[str] | None:
        """The caller's actions, or None if they cannot be learnt just now."""


def _lost(task: str, reason: str) -> str:
    return f"claim_lost: {reason}" if repr(task) in reason else f"claim_lost: You no longer hold {task!r}. {reason}"
