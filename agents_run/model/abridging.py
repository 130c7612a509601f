"""Spares the libraries from converting a conversation's earlier turns again at every step.

They are given its first turn, the last one that they have seen, and what is new. The turns between are put back into
the request as they were last sent. That is done only if all that the two requests share has come out the same, so a
format in which a turn depends on those around it, as with a cache mark that moves, is converted whole.
"""

from collections.abc import Callable
from itertools import islice
from typing import Any

from pydantic_ai.messages import ModelMessage, ModelResponse
from pydantic_core import to_json

from agents_run.spend.contents import Contents

Prepare = Callable[[list[ModelMessage]], list[ModelMessage]]

# Bedrock's requests are signed before they can be changed, and the meter reads only an outline of Gemini's.
_LISTS = {"messages": "messages", "chat/completions": "messages", "responses": "input"}
_MISSES_IN_A_ROW = 3


class NotAsBefore(Exception):
    """Nothing was sent. The next try has the whole conversation."""


class Abridger:
    """For one conversation. Each try calls `given`, then `complete` with its request and, if that went well, `keep`."""

    def __init__(self, api: str) -> None:
        self._key = _LISTS.get(api)
        self._misses = 0
        self._known: list[ModelMessage] = []
        """What `_items` stands for, or nothing after a try that failed."""
        self._items: list[Any] = []
        self._other_fields = b""
        self._is_abridged = self._was_completed = False
        self._between, self._read = Contents({}), range(0)
        """What the meter has found in these of the items."""

    def given(self, messages: list[ModelMessage], prepare: Prepare) -> list[ModelMessage]:
        known, self._known = self._known, []
        self._is_abridged = self._was_completed = False
        if self._key and self._misses < _MISSES_IN_A_ROW and messages[: len(known)] == known:
            first = next(islice((at for at, each in enumerate(known) if isinstance(each, ModelResponse)), 1, None), 0)
            last = next((at for at in reversed(range(len(known))) if isinstance(known[at], ModelResponse)), 0)
            # A tool call's id is what tells one turn from another on the wire.
            if 0 < first < last and isinstance(reply := known[last], ModelResponse) and reply.tool_calls:
                prepared = prepare(abridged := messages[:first] + messages[last:])
                # The library puts a note by text that mimics its own, and explains the first such note only.
                if _parts(prepared[first:]) == _parts(abridged[first:]):
                    self._is_abridged = True
                    return prepared
        return prepare(messages)

    def complete(self, body: dict[str, Any]) -> Contents | None:
        """Puts into a request what was left out of it, and gives the contents of that. Raises `NotAsBefore`."""
        if self._key is None:
            return None
        before, items = self._items, body[self._key]
        fields_before, self._other_fields = self._other_fields, to_json(body | {self._key: None})
        is_second, self._was_completed = self._was_completed, True
        if not self._is_abridged:
            self._items, self._between, self._read = items, Contents({}), range(0)
            return None
        # The library answers some errors with another request, mended in turns that it must then be able to see.
        if is_second or self._other_fields != fields_before or (gap := _gap(before, items)) is None:
            self._misses += 1
            raise NotAsBefore
        if gap.start != self._read.start or gap.stop < self._read.stop:
            self._between, self._read = Contents({}), range(gap.start, gap.start)
        self._between.read_blocks(before[self._read.stop : gap.stop])
        self._misses, self._read = 0, gap
        self._items = body[self._key] = before[: gap.stop] + items[gap.start :]
        return self._between

    def keep(self, messages: list[ModelMessage]) -> None:
        self._known = list(messages)


def _parts(messages: list[ModelMessage]) -> list[int]:
    return [len(each.parts) for each in messages]


def _gap(before: list[Any], items: list[Any]) -> range | None:
    """Where `before` has more, if `items` begins as it does and goes on with its end."""
    start = next((at for at, (old, new) in enumerate(zip(before, items, strict=False)) if old != new), len(items))
    for shared in range(1, min(len(items), len(before)) - start):
        if before[-shared:] == items[start : start + shared]:
            return range(start, len(before) - shared)
    return None
