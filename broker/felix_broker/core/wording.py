"""Renders a record's sentence from `sentences.py`. The page's `sentences.js` must give the same words."""

import json
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from felix_broker.core.money import dollars
from felix_broker.core.sentences import MARKS, SENTENCES, Part

_QUOTE_CHARS = 120
_TEXT_CHARS = 200
_NAMES_LISTED = 5
# The runner keeps a task's time itself, and asks the broker for the longest timeout that there is.
_ENDLESS_MS = 7 * 86_400_000
_SLOT = re.compile(r"\{(\w+):?(\w*) ?([\w ]*)}")


def sentence(record: Mapping[str, Any]) -> tuple[str, str]:
    """What happened, and its tone. The words are an agent's in part, so make them `inert` for a terminal."""
    record = {**record, "by": record.get("by") or "The broker"}
    try:
        tone, *parts = SENTENCES[mark(record)]
        words = _render(tuple(parts), record)
    # A broker of another version may log other kinds, or give a known kind other fields.
    except (KeyError, TypeError, AttributeError, ValueError):
        fields = [name for name in record if name not in ("offset", "time_ms", "by", "kind")]
        shown = [f"{name}={excerpt(json.dumps(record[name], ensure_ascii=False))}" for name in fields]
        return " ".join([f"{record['by']} recorded {record['kind']}", *shown]), "plain"
    return words if words.endswith(('"', ".", "?", "…")) else f"{words}.", str(tone)


def mark(record: Mapping[str, Any]) -> str:
    """A record's kind, or the name that `MARKS` gives it."""
    kind: str = record["kind"]
    return next((name for when, name in MARKS.get(kind, {}).items() if _holds(when, record)), kind)


def excerpt(text: str, limit_chars: int = 100) -> str:
    line = " ".join(text.split())
    return line if len(line) <= limit_chars else line[: limit_chars - 1] + "…"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[str]) -> str:
    more = len(names) - _NAMES_LISTED
    return ", ".join(names[:_NAMES_LISTED]) + (f" and {more:,} more" if more > 0 else "")


def marked(tag: str, text: str) -> str:
    """The text cannot close its own tag."""
    inside = re.sub(rf"<(?=\s*/\s*{tag}\b)", "&lt;", text, flags=re.IGNORECASE)
    return f"<{tag}>\n{inside}\n</{tag}>"


def command_line(tenant: str, run: str, command: str, *arguments: str, options: str = "") -> str:
    """A command about a run that is safe to paste into a shell, whatever a task is called."""
    words = ["agents-tool", command]
    words += [] if tenant == "default" else [f"--tenant={tenant}"]
    positional = [run, *arguments]
    if any(each.startswith("-") for each in positional):
        words += [options, "--", shlex.join(positional)]
    else:
        words += [shlex.join(positional), options]
    return " ".join(filter(None, words))


def _render(part: Part, record: Mapping[str, Any]) -> str:
    if isinstance(part, str):
        return _SLOT.sub(lambda slot: _fill(record, *slot.groups()), part)
    if isinstance(part, dict):
        return next((_render(inner, record) for when, inner in part.items() if _holds(when, record)), "")
    return "".join(_render(inner, record) for inner in part)


def _holds(conditions: str, record: Mapping[str, Any]) -> bool:
    def holds(field: str, _: str, wanted: str) -> bool:
        value = record.get(field)
        return str(value) == _render(wanted, record) if wanted else value is not False and value not in (None, "")

    return all(holds(*each.partition("=")) for each in conditions.split())


def _fill(record: Mapping[str, Any], field: str, form: str, noun: str) -> str:
    if form == "quote":
        text = excerpt(record.get(field) or record.get(f"{field}_preview", ""), _QUOTE_CHARS)
        size = f" ({counted(record[f'{field}_bytes'], 'byte')})" if f"{field}_bytes" in record else ""
        return f'{size}: "{text}"' if text else size
    value = record[field]
    if form == "count":
        count = len(value) if isinstance(value, list) else value
        return counted(count, noun) if noun else f"{count:,}"
    if form == "term":
        term_ms = value - record["time_ms"]
        return f" for {_duration(term_ms)}" if term_ms < _ENDLESS_MS else ""
    return _duration(value - record["time_ms"]) if form == "wait" else _FORMATS[form](value)


def _duration(ms: int) -> str:
    if ms < 60_000:
        return f"{ms} ms" if ms < 1000 else f"{(ms + 50) // 100 / 10:g} s"
    minutes = (ms + 30_000) // 60_000
    return f"{minutes} min" if minutes < 60 else f"{(minutes + 3) // 6 / 10:g} h"


_FORMATS: dict[str, Callable[[Any], str]] = {
    "": str,
    "text": lambda value: excerpt(str(value), _TEXT_CHARS),
    "list": listed,
    "dollars": dollars,
    "scope": lambda scope: scope.replace("/", " ", 1),
    "audience": lambda to: "everyone" if to == "*" else re.sub("^role:", "every ", to),
}
