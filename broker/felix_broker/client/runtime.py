"""The client's methods for the program around a model: its calls, its checkpoints, and the people in its loop."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Unpack

from felix_broker.client import typed
from felix_broker.client.answers import Approval, Claim, Page
from felix_broker.client.channel import Answer
from felix_broker.client.connection import Connection
from felix_broker.client.texts import text_argument


class RuntimeMethods(Connection):
    async def model_call_log(
        self,
        reservation: int,
        model: str,
        *,
        prompt: str,
        response: str,
        thinking: str = "",
        claim: Claim | None = None,
        **facts: Unpack[typed.ModelCallFacts],
    ) -> typed.LoggedCall:
        """Logs a call and settles its reservation."""
        texts = await text_argument(self._channel, "prompt", prompt)
        texts |= await text_argument(self._channel, "response", response)
        texts |= await text_argument(self._channel, "thinking", thinking) if thinking else {}
        return await self._ask("model_call_log", reservation=reservation, model=model, **_under(claim) | texts | facts)

    async def tool_call_log(
        self,
        tool: str,
        *,
        arguments: str,
        result: str,
        claim: Claim | None = None,
        **facts: Unpack[typed.ToolCallFacts],
    ) -> typed.LoggedCall:
        texts = await text_argument(self._channel, "arguments", arguments)
        texts |= await text_argument(self._channel, "result", result)
        return await self._ask("tool_call_log", tool=tool, **_under(claim) | texts | facts)

    async def task_steps(self, task: str) -> list[typed.ModelStep | typed.ToolStep]:
        """The model calls and tool calls that were logged under the task's claims, oldest first."""
        steps, cursor = list[Any](), 0
        while cursor is not None:
            answer = await self.call("task_steps", task=task, cursor=cursor)
            steps, cursor = steps + answer["steps"], answer["cursor"]
        await self._load(steps, "prompt", "response", "arguments", "result")
        return steps

    async def approval_ask(
        self,
        key: str,
        question: str,
        *,
        tool: str | None = None,
        options: Sequence[str] = (),
        task: str | None = None,
        why: str | None = None,
    ) -> Approval:
        """Asks a person. Asking the same again under the same key gives the same approval, decided or not."""
        text = await text_argument(self._channel, "question", question)
        return await self._approval(
            await self.call("approval_ask", key=key, tool=tool, options=options, task=task, why=why, **text)
        )

    async def approval_get(self, approval: int, wait_s: float = 0) -> Approval:
        """With `wait_s`, waits for its `answer`."""
        return await self._approval(await self.call("approval_get", approval=approval, wait_s=wait_s))

    async def approval_list(self, cursor: int | None = None, *, pending: bool = False) -> Page[Approval]:
        answer = await self.call("approval_list", cursor=cursor, pending=pending)
        return Page.of([await self._approval(each) for each in answer["approvals"]], answer["cursor"])

    async def approval_decide(self, approval: int, answer: str, note: str | None = None) -> typed.ApprovalAnswer:
        """`answer` is `approve` or `deny` for a tool call. For a question it is an option, or with none any text."""
        return await self._ask("approval_decide", approval=approval, answer=answer, note=note)

    async def _approval(self, fields: Answer) -> Approval:
        await self._load([fields], "question")
        return Approval(fields)


def _under(claim: Claim | None) -> dict[str, Any]:
    return {} if claim is None else {"task": claim.task, "fence": claim.fence}
