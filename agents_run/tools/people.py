"""Waiting for a person: for the approval of a call, or for the answer to `ask_user`."""

import asyncio
import time
from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from agents_run.member import Member
from agents_run.task_clock import TaskClock
from agents_run.tools.secrets import Masker
from agents_run.tools.tool import Call, Tool, ToolError, typed_tool
from broker.client.answers import Approval, Claim
from broker.core import limits
from broker.core.errors import Unavailable
from felix_mcp.answers import to_json
from felix_mcp.arguments import Arguments, Strings

_SHORTEST_WAIT_S = 0.1
_RETRY_PAUSE_S = 0.5


class _Question(Arguments):
    """Ask the person who runs this swarm, and wait for the answer. With options, the answer is one of them."""

    question: Annotated[str, Field(min_length=1)]
    options: Strings = Field(default_factory=list)


class People:
    def __init__(self, member: Member, claim: Claim, clock: TaskClock, masker: Masker) -> None:
        self._member = member
        self._claim = claim
        self._clock = clock
        self._masker = masker

    def ask_user(self) -> Tool:
        return typed_tool("ask_user", _Question, self._ask_user, waits_for_a_person=True)

    async def approve(self, key: str, tool: str, arguments: str) -> None:
        approval = await self._decision(key, arguments, tool=tool)
        if approval.answer != "approve":
            note = f" Their note: {approval.note}" if approval.note else ""
            raise ToolError("user_aborted", f"{approval.decided_by} denied this call, so it was not made.{note}")

    async def _ask_user(self, asked: _Question, call: Call) -> str:
        mask = self._masker.mask
        approval = await self._decision(call.key, mask(asked.question), options=[*map(mask, asked.options)])
        answer = {"answer": approval.answer, "by": approval.decided_by}
        return to_json(answer | ({"note": approval.note} if approval.note else {}))

    async def _decision(
        self, key: str, question: str, tool: str | None = None, options: Sequence[str] = ()
    ) -> Approval:
        runtime, claim = self._member.runtime, self._claim
        with self._clock.paused():
            approval = await runtime.approval_ask(key, question, tool=tool, options=options, task=claim.task)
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
