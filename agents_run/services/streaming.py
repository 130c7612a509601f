"""Sends a turn's answer to the broker as it is written. One command is in flight, and takes all that has piled up."""

import asyncio
from collections.abc import Callable, Sequence

from felix_broker.client.agent import Agent
from felix_broker.client.answers import Claim
from felix_broker.core import limits
from felix_broker.core.errors import Refused, Unavailable

_PIECE_CHARS = 64 * limits.KIB
_BETWEEN_DELTAS_S = 0.04
"""Smooth to a reader. A command for each token would cost the broker more than all the rest of a turn."""
_BETWEEN_REMARKS = "\n\n"


class Streamer:
    def __init__(self, runner: Agent, claim: Claim) -> None:
        self.remarks = ""
        """What the model said beside its tool calls, which a stream has before the answer."""
        self._runner, self._claim = runner, claim
        self._text = ""
        self._sent = 0
        self._rewrites = 0
        self._more = asyncio.Event()

    def begin_reply(self, remarks: Sequence[str]) -> Callable[[str], None]:
        """A reply that was cut off or corrected begins again, and the broker's followers see whether it is the same."""
        self.remarks = "".join(each + _BETWEEN_REMARKS for each in remarks if each)
        if not self.remarks.startswith(self._text):
            self._sent, self._rewrites = 0, self._rewrites + 1
        self._text = self.remarks
        return self._add

    def end_reply(self) -> None:
        """The reply under way was a remark, and what follows is not the model's."""
        self.remarks = self._text + _BETWEEN_REMARKS * (self._text != self.remarks)

    async def run(self) -> None:
        about = {"task": self._claim.task, "fence": self._claim.fence}
        while len(self._text) <= limits.STREAMED_CHARS:
            if self._sent >= len(self._text):
                self._more.clear()
                await self._more.wait()
                continue
            at, rewrites = self._sent, self._rewrites
            try:
                answer = await self._runner.call("turn_delta", at=at, text=self._text[at : at + _PIECE_CHARS], **about)
            except (Refused, Unavailable):
                return
            if rewrites == self._rewrites:
                self._sent = answer["chars"]
            await asyncio.sleep(_BETWEEN_DELTAS_S)

    def _add(self, more: str) -> None:
        self._text += more
        self._more.set()
