"""Puts a task's calls together into one conversation, in which each message stands once."""

from collections.abc import Iterable
from contextlib import aclosing
from typing import Any, cast

from agents_run.reports.messages import Turn, of_prompt, of_reply
from felix_broker.client.agent import Agent

Record = dict[str, Any]


async def turns_of(client: Agent, task: str) -> list[Turn]:
    conversation = _Conversation(client)
    async for record in client.log():
        if record.get("task") == task:
            await conversation.read(dict(record))
    return conversation.turns


class _Conversation:
    def __init__(self, client: Agent) -> None:
        self.turns: list[Turn] = []
        self._client = client
        self._attempt: int | None = None
        self._replies: dict[int, Turn] = {}
        """By the offset of the call."""
        self._by_reservation: dict[int, Turn] = {}
        self._tools: dict[str, str] = {}
        """By the id of the call."""
        self._answered: set[str] = set()
        """The calls whose results came from their own records, and will come again in the next prompt."""
        self._failed_prompt: str | None = None

    async def read(self, record: Record) -> None:
        match record["kind"]:
            case "task_claimed":
                self._attempt = record["attempt"]
            case "model_call":
                await self._model_call(record)
            case "tool_call":
                result, call = await self._text(record, "result"), record.get("call")
                self._answered.update(filter(None, [call]))
                self._add([Turn("tool", result, tool=record["tool"], call=call, error=record.get("code"))], record)
            case "spend_settled" if reply := self._by_reservation.get(record["reservation"]):
                reply.microusd, reply.tokens, reply.estimate = record["microusd"], record["tokens"], record["estimate"]

    async def _model_call(self, record: Record) -> None:
        prompt, follows = await self._text(record, "prompt"), record.get("follows")
        if follows is None and (record.get("meta") or {}).get("turn") == 1:
            self._answered.clear()
        # A call that is tried again repeats its prompt.
        if prompt != self._failed_prompt:
            earlier = [] if follows is None or follows in self._replies else await self._inherited(follows)
            asked = self._without_echo([*earlier, *of_prompt(prompt)], self._replies.get(follows or 0))
            self._add((turn for turn in asked if turn.call not in self._answered), record)
        self._failed_prompt = prompt if "code" in record else None
        reply = of_reply(await self._text(record, "response"), record.get("meta") or {})
        reply.thinking = reply.thinking or await self._text(record, "thinking")
        reply.model, reply.error = record["model"], record.get("code")
        self._replies[record["offset"]] = self._by_reservation[record["reservation"]] = reply
        self._add([reply], record)

    def _without_echo(self, asked: list[Turn], reply: Turn | None) -> list[Turn]:
        """A host sends a reply back in its next request, with the ids of its calls, which the proxy's text lacks."""
        at = next((at for at, turn in enumerate(asked) if turn.role != "system"), None)
        if reply is None or at is None or asked[at].role != "assistant":
            return asked
        echo = asked.pop(at)
        reply.text, reply.tool_calls, reply.thinking = echo.text, echo.tool_calls, echo.thinking or reply.thinking
        self._note_tools(reply)
        return asked

    async def _inherited(self, offset: int | None) -> list[Turn]:
        """The proxy logs a message once, even if it was another task that sent it first."""
        prompts: list[list[Turn]] = []
        while offset:
            async with aclosing(cast(Any, self._client.log(offset))) as records:
                record = dict(await anext(records, {}))
            if record.get("kind") != "model_call":
                break
            prompts.append(of_prompt(await self._text(record, "prompt")))
            offset = record["follows"] if 0 < record.get("follows", 0) < offset else None
        return [turn for prompt in reversed(prompts) for turn in prompt]

    def _add(self, turns: Iterable[Turn], record: Record) -> None:
        for turn in turns:
            turn.agent, turn.attempt, turn.offset = record["by"], self._attempt, record["offset"]
            turn.tool = turn.tool or self._tools.get(turn.call or "")
            self._note_tools(turn)
            self.turns.append(turn)

    def _note_tools(self, turn: Turn) -> None:
        self._tools.update((call.id, call.name) for call in turn.tool_calls if call.id)

    async def _text(self, record: Record, field: str) -> str:
        ref = record.get(f"{field}_ref")
        return await self._client.artifact_get(ref) if ref else str(record.get(field, ""))
