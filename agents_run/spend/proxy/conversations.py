"""Every call repeats its whole conversation. This finds the call that it continues, to log only the rest."""

import hashlib
from collections import OrderedDict
from typing import Any, NamedTuple

from pydantic_core import to_json

_REMEMBERED_CALLS = 256


class Turn(NamedTuple):
    prompt: str
    """JSON: the new messages, and the request's other fields where they have changed. A dropped one is null."""
    follows: int | None
    conversation: bytes
    fields: dict[str, bytes]


class Conversations:
    def __init__(self) -> None:
        self._calls = OrderedDict[bytes, tuple[int, dict[str, bytes]]]()

    def turn(self, body: dict[str, Any]) -> Turn:
        key = "messages" if "messages" in body else "input"
        messages = body.get(key) or []
        messages = [messages] if isinstance(messages, str) else messages
        chain, known, follows, before = hashlib.sha256(), 0, None, dict[str, bytes]()
        for count, message in enumerate(messages, 1):
            chain.update(to_json(_essence(message)))
            if earlier := self._calls.get(chain.digest()):
                known, (follows, before) = count, earlier
        fields = {name: hashlib.sha256(to_json(value)).digest() for name, value in body.items() if name != key}
        changed = {name: body.get(name) for name in before | fields if fields.get(name) != before.get(name)}
        return Turn(to_json(changed | {key: messages[known:]}).decode(), follows, chain.digest(), fields)

    def remember(self, turn: Turn, call: int) -> None:
        self._calls[turn.conversation] = call, turn.fields
        self._calls.move_to_end(turn.conversation)
        if len(self._calls) > _REMEMBERED_CALLS:
            self._calls.popitem(last=False)


def _essence(value: Any) -> Any:
    """Hosts move a cache mark to the latest message, and turn its text into a block to carry the mark."""
    if isinstance(value, list):
        return [_essence(item) for item in value]
    if not isinstance(value, dict):
        return value
    if isinstance(value.get("content"), str):
        value = value | {"content": [{"type": "text", "text": value["content"]}]}
    return {name: _essence(item) for name, item in sorted(value.items()) if name != "cache_control"}
