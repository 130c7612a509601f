"""Finds records by the words that the page shows of them. `static/ui/matching.js` does the same in an export."""

import asyncio
import json
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from felix_broker.core import limits
from felix_broker.core.rules import Record
from felix_broker.core.wording import sentence
from felix_viewer.feeds import Feed

_SEARCHED_BYTES = 8 * limits.MIB
_UNSHOWN = re.compile(r"^(digest|session|slot|call|ref|.*_ref|(prompt_|response_)?preview)$")
# These fields may hold a model's messages, of which the page shows the words and not the envelope.
_MESSAGE = re.compile(r"^(prompt|response|stored)$")
_ENVELOPE = re.compile(
    r"^(tools|type|role|state|outcome|timestamp|signature|data|url|model.*|provider_.*|finish_reason|encrypted_content"
    r"|.*kind|id|.*_id)$"
)
RULES = {
    "bytes": _SEARCHED_BYTES,
    "unshown": _UNSHOWN.pattern,
    "message": _MESSAGE.pattern,
    "envelope": _ENVELOPE.pattern,
}
"""For the page."""

_ESCAPE = re.compile(r'(?<!\\)\\++(u[0-9a-fA-F]{4}|[nrt"/])')
_HITS = 100
_LOOK_S = 0.5
_TURN_S = 0.005


async def search(feed: Feed, text: str, start: int, end: int) -> dict[str, Any]:
    """Looks back from `start` as far as `end`, for a while. `next` says where to go on, or is 0."""
    query, found, began = _Query(feed, text), list[int](), time.monotonic()
    rested = began
    while start >= end and len(found) < _HITS and rested < began + _LOOK_S:
        found += [start] * await query.fits(await feed.log.record(start))
        start -= 1
        # The broker shares this loop.
        if time.monotonic() > rested + _TURN_S:
            await asyncio.sleep(0)
            rested = time.monotonic()
    return {"offsets": found, "next": start if start >= end else 0}


class _Query:
    def __init__(self, feed: Feed, text: str) -> None:
        typed = _plain(text)
        self._feed = feed
        self._wanted = typed[1:-1] if re.fullmatch(r'"[^"]+"', typed) else typed
        self._verdicts: dict[str, bool] = {}

    async def fits(self, record: Record) -> bool:
        # A text is found at the record that holds it, and not again where it was stored.
        if record["kind"] == "artifact_stored" and record["ref"] in self._verdicts:
            return False
        tasks = self._feed.snapshots.state.tasks
        titles = {name: tasks[record[name]].title for name in ("task", "on") if record.get(name) in tasks}
        shown = [sentence({**record, **titles, "title": ""})[0], *_values(record)]
        verdicts = [await self._artifact_fits(*each) for each in _artifacts(record)]
        return any(verdicts) or self._holds(shown)

    async def _artifact_fits(self, field: str, ref: str, size: int) -> bool:
        if ref not in self._verdicts:
            text = await self._feed.artifact(ref) if size <= _SEARCHED_BYTES else ""
            self._verdicts[ref] = await asyncio.to_thread(lambda: self._holds(_words(field, text)))
        return self._verdicts[ref]

    def _holds(self, texts: list[str]) -> bool:
        text = "\0".join(texts)
        return self._wanted in _plain(text) or ("\\" in text and self._wanted in _plain(_ESCAPE.sub(_unescaped, text)))


def _artifacts(record: Record) -> list[tuple[str, str, int]]:
    if record["kind"] == "artifact_stored":
        return [("stored", record["ref"], record["bytes"])]
    fields = [name.removesuffix("_ref") for name in record if name.endswith("_ref")]
    return [(field, record[f"{field}_ref"], record[f"{field}_bytes"]) for field in fields]


def _values(record: Record) -> Iterator[str]:
    for name, value in record.items():
        if isinstance(value, list):
            yield from (each for each in value if isinstance(each, str))
        elif isinstance(value, str) and not _UNSHOWN.match(name):
            yield from _words(name, value)


def _words(field: str, text: str) -> list[str]:
    if _MESSAGE.match(field):
        with suppress(ValueError, RecursionError):
            return list(_said(json.loads(text)))
    return [text]


def _said(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        value = [each for key, each in value.items() if not _ENVELOPE.match(key)]
    if isinstance(value, list):
        for each in value:
            yield from _said(each)
    elif isinstance(value, str):
        yield value


def _unescaped(escape: re.Match[str]) -> str:
    code = escape[1]
    return chr(int(code[1:], 16)) if code[0] == "u" else " " if code in "nrt" else code


def _plain(text: str) -> str:
    return " ".join(text.lower().replace("“", '"').replace("”", '"').split())
