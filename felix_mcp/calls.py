"""One tool call, from the model's arguments to the text that it reads."""

import asyncio
import time
from typing import Any, NamedTuple

from felix_broker.core.errors import Refused, Unavailable
from felix_mcp.answers import ANSWER_BYTES, NOTICE_BYTES, ROOM_BYTES, Answer, leading_text, size, to_json
from felix_mcp.caller import Caller, Callers
from felix_mcp.definitions import Definition
from felix_mcp.receipts import WithMail

LONGEST_WAIT_S = 50
"""Hosts give up on a call after as little as 60 s."""


class Reply(NamedTuple):
    text: str
    is_error: bool


async def call(definition: Definition, callers: Callers, given: dict[str, Any], request: str | None = None) -> Reply:
    """`request` is the id by which the host would cancel this call."""
    deadline = time.monotonic() + LONGEST_WAIT_S
    caller, asked = None, asyncio.Future[Answer]()
    try:
        caller = await callers.caller()
        await caller.catch_up()
        arguments = definition.parse(given)
        if "wait_s" in arguments:
            arguments["wait_s"] = min(arguments["wait_s"], max(deadline - time.monotonic(), 0))
        with caller.questions.ending_waits(arguments.get("wait_s", 0), asked):
            answer = await definition.run(caller, **arguments)
        if size(answer) > ROOM_BYTES:
            raise Refused("too_large", "The answer does not fit in a tool result. Ask for less.")
    except Refused as refusal:
        return _failure(str(refusal), refusal.details, caller, asked)
    except Unavailable as outage:
        return _failure(
            f"unavailable: {outage} Try again shortly; this server reconnects by itself.", {}, caller, asked
        )
    if isinstance(answer, WithMail):
        caller.receipts.answered(request, answer)
    return Reply(to_json(_with_notices(answer, caller, asked, ANSWER_BYTES)), is_error=False)


def _failure(sentence: str, details: Answer, caller: Caller | None, asked: asyncio.Future[Answer]) -> Reply:
    sentence = leading_text(sentence, ROOM_BYTES // 2)
    facts = details if size(sentence) + size(details) <= ROOM_BYTES else {}
    if caller is not None:
        facts = _with_notices(facts, caller, asked, ANSWER_BYTES - size(sentence))
    return Reply(f"{sentence}\n{to_json(facts)}" if facts else sentence, is_error=True)


def _with_notices(answer: Answer, caller: Caller, asked: asyncio.Future[Answer], room_bytes: int) -> Answer:
    """Losses that do not fit stay for the next answer."""
    if count := caller.receipts.unseen:
        answer = answer | {"notices": [f"mail: You have {count} unread message{'s' * (count > 1)}. Call message_read."]}
        if asked.done() and asked.result()["id"] not in caller.receipts.shown:
            answer["notices"].append(caller.questions.tell_of(asked.result()))
    while caller.losses:
        fuller = answer | {"notices": [*answer.get("notices", ()), leading_text(caller.losses[0], NOTICE_BYTES)]}
        if size(fuller) > room_bytes:
            break
        answer = fuller
        caller.losses.popleft()
    return answer
