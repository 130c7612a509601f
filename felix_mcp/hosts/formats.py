"""Reads the hosts' file formats, and changes one value in a text while the rest stays as it was typed.

Whatever cannot be read raises `ValueError`.
"""

import json
import re
import tomllib
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import tomlkit

Keys = tuple[str | int, ...]

_STRING = r'"(?:[^"\\\n]|\\.)*"'
_COMMENT = re.compile(rf"{_STRING}|(//[^\n]*|/\*[\s\S]*?\*/)")
_LAST_COMMA = re.compile(rf"{_STRING}|[\[{{]\s*,|(,)(?=\s*[\]}}])")
_GAP = re.compile(r"[\s,:]*")
_DECODER = json.JSONDecoder()


class Format(Protocol):
    @property
    def empty(self) -> str: ...

    def read(self, text: str) -> Any: ...

    def put(self, text: str, keys: Keys, value: object) -> str:
        """All but the last key must exist. An index past the end appends."""

    def remove(self, text: str, keys: Keys) -> str: ...


class Toml:
    empty = ""

    def read(self, text: str) -> Any:
        return tomllib.loads(text)

    def put(self, text: str, keys: Keys, value: object) -> str:
        document, expected = tomlkit.parse(text), self.read(text)
        for data in (document, expected):
            self._parent(data, keys)[keys[-1]] = value
        for key in reversed(keys):
            value = {key: value}
        assert isinstance(value, dict)
        # Among dotted keys, tomlkit opens the table in mid-file, where it swallows the keys that follow.
        return self._meaning(expected, tomlkit.dumps(document), f"{text}\n{tomlkit.dumps(value)}")

    def remove(self, text: str, keys: Keys) -> str:
        document = tomlkit.parse(text)
        del self._parent(document, keys)[keys[-1]]
        return tomlkit.dumps(document)

    def _meaning(self, expected: object, *drafts: str) -> str:
        for draft in drafts:
            with suppress(ValueError):
                if self.read(draft) == expected:
                    return draft
        raise ValueError("its servers cannot be edited safely unless each is a table, as in [mcp_servers.NAME]")

    def _parent(self, table: Any, keys: Keys) -> Any:
        for key in keys[:-1]:
            table = table[key]
        return table


class _Member(NamedTuple):
    key: str | int
    start: int
    value_start: int
    end: int


@dataclass(frozen=True)
class Json:
    """Comments are blanked with as many spaces, so that `json` parses the text and its positions still hold."""

    comments: bool
    """Whether the host takes comments and trailing commas."""
    empty: str = "{}\n"

    def read(self, text: str) -> Any:
        plain = _plain(text)
        content = json.loads(plain, object_pairs_hook=_without_repeats)
        if not self.comments and plain != text:
            lines = zip(plain.split("\n"), text.split("\n"), strict=True)
            line = next(number for number, (blanked, typed) in enumerate(lines, 1) if blanked != typed)
            raise ValueError(f"line {line} has a comment or a trailing comma, which this host does not take")
        return content

    def put(self, text: str, keys: Keys, value: object) -> str:
        opening, members, closing = _container(_plain(text), keys[:-1])
        step = found[1] if (found := re.search(r'^([ \t]+)"', text, re.MULTILINE)) else "  "
        inline = bool(members) and "\n" not in text[opening : members[0].start]
        margin = _margin(text, members[-1].start) if members else _margin(text, opening) + step
        written = json.dumps(value, indent=None if inline else step, ensure_ascii=False).replace("\n", "\n" + margin)
        if old := next((member for member in members if member.key == keys[-1]), None):
            return text[: old.value_start] + written + text[old.end :]
        if isinstance(keys[-1], str):
            written = f"{json.dumps(keys[-1])}: {written}"
        if not members:
            return f"{text[:closing].rstrip()}\n{margin}{written}\n{_margin(text, opening)}{text[closing:]}"
        end = members[-1].end
        if inline:
            return f"{text[:end]}, {written}{text[end:]}"
        # The new member goes after any comment on the last one, and has a trailing comma if that one had.
        at = len(text[:closing].rstrip())
        between, after = ("", ",") if "," in _blanked(_COMMENT, text)[end:closing] else (",", "")
        return f"{text[:end]}{between}{text[end:at]}\n{margin}{written}{after}{text[at:]}"

    def remove(self, text: str, keys: Keys) -> str:
        _, members, closing = _container(_plain(text), keys[:-1])
        index = [member.key for member in members].index(keys[-1])
        bare, member = _blanked(_COMMENT, text), members[index]
        start = len(text[: member.start].rstrip())
        # A line comment needs its line break, if anything else follows on the member's line.
        if bare[start - 1] == " " and text[member.end :].partition("\n")[0].strip(" \t\r,"):
            start = member.start
        if (comma := bare.find(",", member.end, closing)) >= 0:
            return text[:start] + text[member.end : comma] + text[comma + 1 :]
        if index:
            comma = bare.index(",", members[index - 1].end)
            return text[:comma] + text[comma + 1 : start] + text[member.end :]
        return text[:start] + text[member.end :]


def _plain(text: str) -> str:
    return _blanked(_LAST_COMMA, _blanked(_COMMENT, text))


def _blanked(pattern: re.Pattern[str], text: str) -> str:
    return pattern.sub(lambda found: re.sub(r"[^\n]", " ", found[0]) if found[1] else found[0], text)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r} is repeated")
        found[key] = value
    return found


def _container(plain: str, keys: Keys) -> tuple[int, list[_Member], int]:
    """Where the object or list at `keys` opens, its members, and where it closes."""
    opening = _skip(plain, 0)
    for key in keys:
        opening = next(member.value_start for member in _members(plain, opening) if member.key == key)
    members = _members(plain, opening)
    return opening, members, _skip(plain, members[-1].end if members else opening + 1)


def _members(plain: str, opening: int) -> list[_Member]:
    members: list[_Member] = []
    end = opening + 1
    while plain[start := _skip(plain, end)] not in "]}":
        key, key_end = _DECODER.raw_decode(plain, start) if plain[opening] == "{" else (len(members), start)
        value_start = _skip(plain, key_end)
        _, end = _DECODER.raw_decode(plain, value_start)
        members.append(_Member(key, start, value_start, end))
    return members


def _skip(plain: str, position: int) -> int:
    gap = _GAP.match(plain, position)
    return gap.end() if gap else position


def _margin(text: str, position: int) -> str:
    line = text[:position].rpartition("\n")[2]
    return line[: len(line) - len(line.lstrip(" \t"))]
