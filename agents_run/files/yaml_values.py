"""YAML without its surprises: text stays as typed, a repeated key is an error, and aliases cannot blow up.

PyYAML parses; the values are built here from its events, because its loaders guess types and set no limits.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

import yaml

from agents_run.files.values import FileError, Object, Scalar, quote_at
from felix_broker.core import limits

_DEPTH = 32
_ALIAS_BYTES = 64 * limits.MIB
_VALUE_BYTES = 64  # what any value counts for, beside its text
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]{1,15})?")
_ISSUE_NUMBER = re.compile(r" +#[0-9]")
_TEXT_TAGS = (None, "!", "tag:yaml.org,2002:str")


def read_yaml(text: str) -> Iterator[Any]:
    try:
        yield from _Builder(text).documents()
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        line, start = (mark.line + 1, mark.index - mark.column) if mark else (1, 0)
        began = error.context_mark.line + 1 if error.context_mark else line
        context = f" at {quote_at(text, start)}" + (f", {error.context} from line {began}" if began != line else "")
        advice = "Indent with spaces, and put quotes around text that holds `: ` or starts with a symbol."
        raise FileError(line, f"this is not valid YAML: {error.problem}{context}. {advice}") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, max(text.find(chr(error.character)), 0)) + 1
        raise FileError(line, f"YAML does not allow the character U+{error.character:04X}. Remove it.") from None


class _Builder:
    def __init__(self, text: str) -> None:
        self._text = text
        self._events = yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._written_bytes = 0
        self._aliased_bytes = 0

    def documents(self) -> Iterator[Any]:
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                yield self._value(next(self._events), 0)

    def _value(self, event: Any, depth: int) -> Any:
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor), line, depth)
        if depth > _DEPTH:
            raise FileError(line, f"values may be nested at most {_DEPTH} deep.", "too_large")
        if event.tag not in _TEXT_TAGS:
            raise FileError(line, f"the tag {event.tag} is not supported. Remove it, or put the text in quotes.")
        before_bytes = self._written_bytes + self._aliased_bytes
        self._written_bytes += _VALUE_BYTES
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            value = self._scalar(event, line)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(each, depth + 1) for each in self._children()]
        else:
            value = self._mapping(line, depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = (value, self._written_bytes + self._aliased_bytes - before_bytes)
        return value

    def _children(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _alias(self, name: str, line: int, depth: int) -> Any:
        if name not in self._anchors:
            raise FileError(line, f"*{name} comes after no finished &{name}. If it is text, put it in quotes.")
        value, size_bytes = self._anchors[name]
        self._aliased_bytes += size_bytes
        if self._aliased_bytes > _ALIAS_BYTES:
            raise FileError(line, f"aliases may expand to at most {_ALIAS_BYTES:,} bytes. Use fewer.", "too_large")
        if depth + _height(value) > _DEPTH:
            raise FileError(line, f"values may be nested at most {_DEPTH} deep, and *{name} goes deeper.", "too_large")
        return value

    def _scalar(self, event: Any, line: int) -> Scalar:
        text = event.value
        self._written_bytes += len(text)
        if event.style or event.tag:
            return Scalar(text, text, line)
        if _ISSUE_NUMBER.match(self._text, event.end_mark.index):
            advice = "Put the text in quotes or, if it is a comment, a space after the #."
            raise FileError(line, f"YAML would drop the # and all that follows {text[-40:]!r}. {advice}")
        if _NUMBER.fullmatch(text) and str(number := json.loads(text)) == text:
            return Scalar(text, number, line)
        return Scalar(text, _WORDS.get(text.lower(), text), line)

    def _mapping(self, line: int, depth: int) -> Object:
        mapping = Object(line)
        for event in self._children():
            key, key_line = self._value(event, depth), event.start_mark.line + 1
            if not isinstance(key, Scalar):
                raise FileError(key_line, "a key must be text. Put quotes around text that starts with { or [.")
            mapping.add(key.text, self._value(next(self._events), depth), key_line)
        merged = mapping.pop("<<", [])
        for source in merged if isinstance(merged, list) else [merged]:
            if not isinstance(source, Object):
                raise FileError(line, "`<<` takes a mapping, such as `<<: *defaults`.")
            for name, value in source.items():
                mapping.setdefault(name, value)
        return mapping


def _height(value: Any) -> int:
    """How many levels lie beneath a value."""
    if isinstance(value, Scalar):
        return 0
    return 1 + max(map(_height, value.values() if isinstance(value, dict) else value), default=-1)
