"""Ends an agent's wait when it is asked a question, since the asker waits too, and perhaps for what this one does."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from felix_broker.client.agent import Agent
from felix_broker.client.channel import waits_ended_by
from felix_broker.core.errors import Refused, Unavailable
from felix_mcp.answers import Answer


class Questions:
    """A question that was told of ends no later wait, so a model that leaves it unread can still wait."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._told_of = 0

    @contextmanager
    def ending_waits(self, wait_s: float, asked: asyncio.Future[Answer]) -> Iterator[None]:
        """`asked` gets the question. Nothing is awaited on the way out, where a cancellation would hide a grant."""
        if wait_s <= 0:
            yield
            return
        listening = asyncio.create_task(self._listen(wait_s, asked))
        try:
            with waits_ended_by(asked):
                yield
        finally:
            listening.cancel()

    def tell_of(self, question: Answer) -> str:
        self._told_of = max(self._told_of, question["id"])
        return (
            f"asked: {question['sender']} wants your reply to message {question['id']}, so this call stopped waiting. "
            "Read it and reply. Then wait again if you still need to."
        )

    async def _listen(self, wait_s: float, asked: asyncio.Future[Answer]) -> None:
        # The call itself meets the same trouble, and reports it.
        with suppress(Refused, Unavailable):
            if question := (await self._agent.call("message_asked", after=self._told_of, wait_s=wait_s))["question"]:
                asked.set_result(question)
