"""Waiting for a person: for the approval of a call, or for the answer to a tool's question."""

import asyncio
import time
from collections.abc import Sequence

from agents_run.manifest.member import Member
from agents_run.surrogates import mended
from agents_run.tools.secrets import Masker
from agents_run.tools.tool import Call, ToolError
from agents_run.worker.task_clock import TaskClock
from felix_broker.client.answers import Approval, Claim
from felix_broker.core import limits
from felix_broker.core.errors import Unavailable
from felix_mcp.answers import leading_text

_SHORTEST_WAIT_S = 0.1
_RETRY_PAUSE_S = 0.5


class Approvals:
    def __init__(self, member: Member, claim: Claim, clock: TaskClock, masker: Masker) -> None:
        self._member = member
        self._claim = claim
        self._clock = clock
        self._masker = masker
        self._approved: set[str] = set()

    async def approve(self, key: str, tool: str, arguments: str, what: str = "call", why: Sequence[str] = ()) -> None:
        self._approved.add(key)
        approval = await self._decision(key, arguments, tool=tool, why=self.as_reason(" ".join(why)) or None)
        if approval.answer != "approve":
            note = f" Their note: {approval.note}" if approval.note else ""
            outcome = ", so it was not made" * (what == "call")
            raise ToolError("user_aborted", f"{approval.decided_by} denied this {what}{outcome}.{note}")

    def as_reason(self, text: str) -> str:
        """One line without secrets, as a record takes it."""
        return leading_text(" ".join(self._masker.mask(mended(text)).split()), limits.LINE_BYTES)

    async def note_hold(self, key: str) -> None:
        """Tells a later attempt that the call waited on a rule, and so was not made unless its start is noted too."""
        await self._member.agent.task_extend(self._claim, note=_hold_note(key))

    def had_held(self, key: str) -> bool:
        return any(each.note == _hold_note(key) for each in self._claim.previous_attempts)

    async def note_start(self, key: str, tool: str) -> None:
        """An approval alone does not tell a later attempt whether the call was made: it may have come after a kill."""
        await self._member.agent.task_extend(self._claim, note=_start_note(key, tool))

    def had_started(self, key: str, tool: str) -> bool:
        return any(each.note == _start_note(key, tool) for each in self._claim.previous_attempts)

    async def ask(self, call: Call, question: str, options: Sequence[str]) -> Approval:
        mask = self._masker.mask
        # The call may have needed an approval as well, under its own key.
        key = f"{call.id}-asked" if call.id in self._approved else call.id
        return await self._decision(key, mask(question), options=[*map(mask, options)])

    async def _decision(
        self, key: str, question: str, tool: str | None = None, options: Sequence[str] = (), why: str | None = None
    ) -> Approval:
        runtime, claim = self._member.runtime, self._claim
        with self._clock.paused():
            approval = await runtime.approval_ask(key, question, tool=tool, options=options, task=claim.task, why=why)
            if self._member.turn and tool is None and approval.answer is None:
                self._member.turn.asked(claim, approval)
            while True:
                try:
                    # Also after the decision: it proves that the claim still stands, and gives the work its full time.
                    terms = await self._member.agent.task_extend(claim)
                    if approval.answer is not None:
                        return approval
                    wait_s = max((terms["deadline_ms"] / 1000 - time.time()) / 2, _SHORTEST_WAIT_S)
                    approval = await runtime.approval_get(approval.id, min(wait_s, limits.WAIT_S))
                except Unavailable:
                    await asyncio.sleep(_RETRY_PAUSE_S)


def _hold_note(key: str) -> str:
    return f"Holding the call {key[:12]} until it is cleared."


def _start_note(key: str, tool: str) -> str:
    return f"Making the approved call {key[:12]} to {tool}."
