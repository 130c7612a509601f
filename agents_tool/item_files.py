"""The JSON Lines that `memory import` reads and `memory export` writes."""

import json
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any, cast

from pydantic import TypeAdapter, ValidationError

from agents_run.files.json_values import read_json
from agents_run.files.text import file_name, read_text, refusal
from agents_run.files.values import FileError, Object, Scalar
from felix_broker.client.memory_dicts import MemoryItem, NewItem
from felix_broker.core import limits
from felix_broker.core.commands import parse
from felix_broker.core.errors import Refused
from felix_broker.core.items import Item
from felix_broker.core.wording import listed

_FIELDS = ("text", "id", "time", "thread", "caller", "kind", "author", "run", "untrusted")
_EPOCH, _MS = datetime.fromtimestamp(0, UTC), timedelta(milliseconds=1)
_TIME = TypeAdapter(datetime)
_LEAST_SECONDS = 100_000_000
"""A smaller number is more likely a year, or a date without its dashes."""


def as_line(item: MemoryItem) -> bytes:
    time = (_EPOCH + item["time_ms"] * _MS).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    fields = {**item, "time": time, "kind": item["kind"] != "note" and item["kind"]}
    return json.dumps({name: fields[name] for name in _FIELDS if fields[name]}, ensure_ascii=False).encode() + b"\n"


def read_items(path: str, limit_bytes: int = limits.SPACE_BYTES) -> tuple[list[NewItem], list[str]]:
    """All of the file is checked before any is used. Also gives the fields that were left out."""
    items, ignored, by_id = list[NewItem](), dict[str, None](), dict[str, tuple[int, str]]()
    try:
        for row in _rows(read_text(path, limit_bytes)):
            items.append(item := _item(row, ignored))
            line, text = by_id.setdefault(item.get("id") or "", (row.line, item["text"]))
            if item.get("id") and text != item["text"]:
                raise FileError(row.line, f"line {line} has the id {item['id']!r} too, with another text.")
    except FileError as error:
        error.message += ' Each line must be an object, such as {"text": "…"}.' * (
            not items and "JSON" in error.message
        )
        raise refusal(file_name(path), error) from None
    return items, list(ignored)


def _rows(text: str) -> Iterator[Object]:
    line = 0
    for value in read_json(text):
        for row in value if isinstance(value, list) else [value]:
            if not isinstance(row, Object):
                raise FileError(line + 1, 'each item must be an object, such as {"text": "…"}.')
            line = row.line
            yield row


def _item(row: Object, ignored: dict[str, None]) -> NewItem:
    fields: dict[str, Any] = {}
    for key, value in row.items():
        if (name := key.strip().lower()) not in _FIELDS:
            ignored[key] = None
        elif name in fields:
            raise FileError(row.line, f"`{name}` is given twice. Remove one.")
        else:
            fields[name] = value.text if isinstance(value, Scalar) else value
    if "text" not in fields:
        raise FileError(row.line, f"this item has no `text`. It has {listed(list(row)) or 'nothing'}.")
    fields = {name: value for name, value in fields.items() if value not in (None, "") or name == "text"}
    if "time" in fields:
        fields["time_ms"] = _time_ms(fields.pop("time"), row.line)
    try:
        return cast(NewItem, parse(Item, fields).model_dump(exclude_unset=True))
    except Refused as error:
        raise FileError(row.line, error.message, error.code) from None


def _time_ms(value: object, line: int) -> int:
    text = str(value).strip()
    try:
        time = _TIME.validate_python(text)
        time_ms = (time.replace(tzinfo=time.tzinfo or UTC) - _EPOCH) // _MS
        if time_ms >= (_LEAST_SECONDS * 1000 if text.replace(".", "").isdigit() else 0):
            return time_ms
    except (ValidationError, OverflowError):
        pass
    advice = "Write it as 2026-05-08 or 2026-05-08T13:56:00Z, or in seconds or milliseconds since 1970."
    raise FileError(line, f"time: {text[:40]!r} is not a time from 1970 on. {advice}")
