"""Fits a conversation into the room that the model has: older turns go first, then the middles of long results."""

from dataclasses import replace
from typing import Any

from pydantic_ai.messages import ModelMessage, ModelRequest, UserPromptPart

from agents_run.model.transcript import parts_json, reply_indexes

_SHORTEST_RESULT_CHARS = 500
_LEFT_OUT = (
    "Your context is full, so your {count} earliest turns are left out here. Go on from the latest, and ask tools for "
    "less at a time."
)


def history_chars(messages: list[ModelMessage]) -> int:
    """Of all that follows the task."""
    replies = reply_indexes(messages)
    return len(parts_json(messages[replies[0] :])) if replies else 0


def fitted(messages: list[ModelMessage], room_chars: int | None) -> list[ModelMessage]:
    replies = reply_indexes(messages)
    if room_chars is None or not replies:
        return messages
    kept: list[ModelMessage] = []
    left_out = len(replies)
    for start, end in reversed(list(zip(replies, [*replies[1:], len(messages)], strict=True))):
        turn = messages[start:end] if kept else _with_short_results(messages[start:end], room_chars)
        room_chars -= len(parts_json(turn))
        if room_chars < 0:
            break
        kept, left_out = turn + kept, left_out - 1
    pinned = messages[: replies[0]]
    return (with_note(pinned, _LEFT_OUT.format(count=left_out)) if left_out else pinned) + kept


def with_note(pinned: list[ModelMessage], note: str) -> list[ModelMessage]:
    *first, last = pinned
    assert isinstance(last, ModelRequest)
    return [*first, replace(last, parts=[*last.parts, UserPromptPart(note)])]


def without_middle(text: str, chars: int) -> str:
    if len(text) <= chars:
        return text
    end = len(text) - chars // 2
    return (
        f"{text[: chars // 2]}\n[{end - chars // 2:,} characters are left out, as your context is full.]\n{text[end:]}"
    )


def _with_short_results(turn: list[ModelMessage], room_chars: int) -> list[ModelMessage]:
    chars, short = room_chars, turn
    while len(parts_json(short)) > room_chars and chars >= _SHORTEST_RESULT_CHARS:
        chars = chars * 3 // 4
        short = [_cut(each, chars) if isinstance(each, ModelRequest) else each for each in turn]
    return short


def _cut(request: ModelRequest, chars: int) -> ModelRequest:
    def cut(part: Any) -> Any:
        return replace(part, content=without_middle(part.content, chars)) if part.part_kind == "tool-return" else part

    return replace(request, parts=list(map(cut, request.parts)))
