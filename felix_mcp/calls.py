"""One tool call, from the model's arguments to the text that it reads."""

import time
from collections import deque
from typing import Any, NamedTuple

from broker.core.errors import Refused, Unavailable
from felix_mcp.answers import ANSWER_BYTES, NOTICE_BYTES, ROOM_BYTES, Answer, leading_text, size, to_json
from felix_mcp.definitions import Definition
from felix_mcp.seat import Seats

LONGEST_WAIT_S = 50
"""Hosts give up on a call after as little as 60 s."""


class Reply(NamedTuple):
    text: str
    is_error: bool


async def call(definition: Definition, seats: Seats, given: dict[str, Any]) -> Reply:
    deadline = time.monotonic() + LONGEST_WAIT_S
    notices = deque[str]()
    try:
        arguments = definition.parse(given)
        seat = await seats.seat()
        notices = seat.notices
        await seat.catch_up()
        if "wait_s" in arguments:
            arguments["wait_s"] = min(arguments["wait_s"], max(deadline - time.monotonic(), 0))
        answer = await definition.run(seat, **arguments)
        if size(answer) > ROOM_BYTES:
            raise Refused("too_large", "The answer does not fit in a tool result. Ask for less.")
    except Refused as refusal:
        return _failure(str(refusal), refusal.details, notices)
    except Unavailable as outage:
        return _failure(f"unavailable: {outage} Try again shortly; this server reconnects by itself.", {}, notices)
    return Reply(to_json(_with_notices(answer, notices, ANSWER_BYTES)), is_error=False)


def _failure(sentence: str, details: Answer, notices: deque[str]) -> Reply:
    sentence = leading_text(sentence, ROOM_BYTES // 2)
    facts = _with_notices(details if size(details) <= ROOM_BYTES // 2 else {}, notices, ANSWER_BYTES - size(sentence))
    return Reply(f"{sentence}\n{to_json(facts)}" if facts else sentence, is_error=True)


def _with_notices(answer: Answer, notices: deque[str], room_bytes: int) -> Answer:
    """Those that do not fit stay for the next answer."""
    while notices:
        fuller = answer | {"notices": [*answer.get("notices", ()), leading_text(notices[0], NOTICE_BYTES)]}
        if size(fuller) > room_bytes:
            break
        answer = fuller
        notices.popleft()
    return answer
