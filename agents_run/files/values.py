"""What the JSON and YAML readers give: plain data that remembers its line and its spelling."""

from collections.abc import Iterable
from typing import Any, NamedTuple


class FileError(Exception):
    def __init__(self, line: int, message: str, code: str = "invalid") -> None:
        super().__init__(message)
        self.line, self.message, self.code = line, message, code


class Scalar(NamedTuple):
    """A task's own fields take the `text`, so that the id `1.10` is not `1.1`. Its `meta` takes the `value`."""

    text: str
    value: Any
    line: int | None = None


class Object(dict[str, Any]):
    def __init__(self, line: int, pairs: Iterable[tuple[str, Any]] = ()) -> None:
        self.line = line
        self.key_lines: dict[str, int] = {}
        for key, value in pairs:
            self.add(key, value, line)

    def add(self, key: str, value: Any, line: int) -> None:
        if key in self:
            raise FileError(line, f"{key[:64]!r} is given twice. Remove one, or start a new entry between them.")
        self[key], self.key_lines[key] = value, line


def quote_at(text: str, position: int) -> str:
    """The rest of a line, quoted so that a tab or a no-break space shows."""
    rest = text[position : position + 40].partition("\n")[0]
    return repr(rest) if rest else "the end of the line"


def plain(value: Any) -> Any:
    if isinstance(value, Scalar):
        return value.value
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    return [plain(each) for each in value] if isinstance(value, list) else value


def is_null(node: Any) -> bool:
    return isinstance(node, Scalar) and node.value is None
