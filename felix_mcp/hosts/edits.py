"""What is added to a file, and how it is taken out again after somebody else has edited that file too."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from felix_mcp.hosts.formats import Format, Keys


class Edit(Protocol):
    """Texts have no BOM or CRLF here. An absent file is an empty one. `ValueError` means that it cannot be read."""

    def merge(self, text: str) -> str: ...

    def strip(self, text: str, original: str) -> str:
        """`original` is the text before the first merge. What that already had stays."""


@dataclass(frozen=True)
class Server:
    """An MCP server's entry. Fields that the user has added to it are kept."""

    keys: Keys
    fields: dict[str, Any]

    def merge(self, form: Format, text: str) -> str:
        found = _find(form.read(text), self.keys)
        if not isinstance(found, dict) or "command" not in found:
            return _put(form, text, self.keys, self.fields)
        for name, value in self.fields.items():
            text = _put(form, text, (*self.keys, name), value)
        return text

    def strip(self, form: Format, text: str, original: Any) -> str:
        if (earlier := _find(original, self.keys)) is not None:
            return _put(form, text, self.keys, earlier)
        return text if _find(form.read(text), self.keys) is None else _remove(form, text, self.keys, original)


@dataclass(frozen=True)
class Item:
    """One item of a list."""

    keys: Keys
    value: object
    is_ours: Callable[[object], bool] = lambda _: False
    """Recognises an earlier form of the item, which it replaces."""

    def merge(self, form: Format, text: str) -> str:
        items = _find(form.read(text), self.keys)
        if items is None:
            return _put(form, text, self.keys, [self.value])
        index = next(iter(self._places(items)), len(items))
        return text if self.value in items else form.put(text, (*self.keys, index), self.value)

    def strip(self, form: Format, text: str, original: Any) -> str:
        items = _find(form.read(text), self.keys) or []
        for index in reversed(self._places(items)):
            if items[index] not in (_find(original, self.keys) or []):
                text = _remove(form, text, (*self.keys, index), original)
        return text

    def _places(self, items: object) -> list[int]:
        if not isinstance(items, list):
            raise ValueError(f"{_dotted(self.keys)} is not a list")
        return [index for index, item in enumerate(items) if item == self.value or self.is_ours(item)]


@dataclass(frozen=True)
class Value:
    """One setting, which takes the place of the user's own until it is stripped. None leaves the file as it is."""

    keys: Keys
    value: str | None
    is_ours: Callable[[str], bool]

    def merge(self, form: Format, text: str) -> str:
        return text if self.value is None else _put(form, text, self.keys, self.value)

    def strip(self, form: Format, text: str, original: Any) -> str:
        if not self.is_ours(str(_find(form.read(text), self.keys))):
            return text
        earlier = _find(original, self.keys)
        return _remove(form, text, self.keys, original) if earlier is None else _put(form, text, self.keys, earlier)


@dataclass(frozen=True)
class Settings:
    form: Format
    parts: Sequence[Server | Item | Value]

    def merge(self, text: str) -> str:
        text = self._filled(text)
        for part in self.parts:
            text = part.merge(self.form, text)
        self.form.read(text)
        return text

    def strip(self, text: str, original: str) -> str:
        earlier = self.form.read(self._filled(original))
        for part in self.parts if text.strip() else ():
            text = part.strip(self.form, text, earlier)
        return "" if "".join(text.split()) == self.form.empty.strip() and not original else text

    def _filled(self, text: str) -> str:
        return text if text.strip() else self.form.empty


@dataclass(frozen=True)
class Block:
    """Lines between two comments, in a file whose comments start with `#`."""

    name: str
    lines: Sequence[str]
    shebang: str = ""
    """Makes it a script's block, which comes first because the script may `exec` or `exit`."""

    def merge(self, text: str) -> str:
        block = "".join(f"{line}\n" for line in (f"# >>> {self.name}", *self.lines, f"# <<< {self.name}"))
        if found := self._pattern().search(text):
            return text[: found.start()] + block + text[found.end() :]
        text = text or self.shebang
        if self.shebang and text.startswith("#!"):
            first, _, rest = text.partition("\n")
            return f"{first}\n{block}{rest}"
        return block + text

    def strip(self, text: str, original: str) -> str:
        text = self._pattern().sub("", text)
        return "" if text == self.shebang and not original else text

    def _pattern(self) -> re.Pattern[str]:
        name = re.escape(self.name)
        return re.compile(rf"^# >>> {name}\r?\n.*?^# <<< {name}\r?$\n?", re.MULTILINE | re.DOTALL)


def _find(data: Any, keys: Keys) -> Any:
    for depth, key in enumerate(keys):
        if not isinstance(data, dict):
            raise ValueError(f"{_dotted(keys[:depth]) or 'the top level'} does not hold names with values")
        if (data := data.get(key)) is None:
            return None
    return data


def _put(form: Format, text: str, keys: Keys, value: object) -> str:
    data = form.read(text)
    if _find(data, keys) == value:
        return text
    while _find(data, keys[:-1]) is None:
        keys, value = keys[:-1], {keys[-1]: value}
    return form.put(text, keys, value)


def _remove(form: Format, text: str, keys: Keys, original: Any) -> str:
    """Also removes the parents that were made for it, once they are empty."""
    text = form.remove(text, keys)
    while keys := keys[:-1]:
        if _find(form.read(text), keys) in ({}, []) and _find(original, keys) is None:
            text = form.remove(text, keys)
    return text


def _dotted(keys: Keys) -> str:
    return ".".join(map(str, keys))
