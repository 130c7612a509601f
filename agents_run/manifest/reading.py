"""Turns a manifest's YAML into the schema's objects, and remembers the line of every field."""

import os
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel, ValidationError

from agents_run.files.text import read_text, refusal
from agents_run.files.values import FileError, Object, Scalar, is_null, plain
from agents_run.files.yaml_values import read_yaml
from agents_run.manifest.schema import Budget, SandboxSpec, ServiceSpec
from felix_broker.core import limits
from felix_broker.core.errors import Refused
from felix_broker.core.names import suggest

Place = tuple[str | int, ...]
M = TypeVar("M", bound=BaseModel)

_FILE_BYTES = limits.MIB
_VALUES = 50_000
_PROBLEMS_SHOWN = 20
_REASONS = {
    "missing": "it is missing",
    "model_type": "it must be a mapping, with `name: value` on each line",
    "dict_type": "it must be a mapping, with `name: value` on each line",
    "list_type": "it must be a list, such as [a, b]",
    "string_type": "it must be text. Put quotes around text that holds `: ` or starts with { or [",
}
_LISTS = {
    "command": "such as [pytest, -q]: the program, and then each argument",
    "env": "such as [CI]: the names of variables, whose values come from your environment",
    "network": 'such as [example.org], or ["*"] for every public host',
}


@dataclass(frozen=True)
class Unsaved:
    """A manifest that is read as if it were saved at `path`."""

    path: str
    text: str

    def __fspath__(self) -> str:
        return self.path


class Source:
    """A manifest's file, and the problems found in it so far."""

    def __init__(self, file: str | os.PathLike[str]) -> None:
        self._file = os.fspath(file)
        self._lines: dict[Place, int] = {}
        self._problems: list[dict[str, Any]] = []
        self._values = 0
        try:
            text = file.text if isinstance(file, Unsaved) else read_text(self._file, _FILE_BYTES)
            documents = [each for each in read_yaml(text) if not is_null(each)]
            if len(documents) != 1 or not isinstance(documents[0], Object):
                raise FileError(1, "a manifest is one YAML mapping, with `version: 2` and `agents:`.")
        except FileError as error:
            raise refusal(self._file, error) from None
        self.root: Object = documents[0]

    def complain(self, place: Place, reason: str) -> None:
        known = (place[:length] for length in range(len(place), 0, -1) if place[:length] in self._lines)
        line = self._lines.get(next(known, ()), self.root.line)
        field = "".join(f"[{part}]" if isinstance(part, int) else f".{part[:64]}" for part in place).lstrip(".")
        self._problems.append({"line": line, "field": field, "message": reason + "." * (reason[-1] not in ".?")})

    def require_sound(self) -> None:
        if problems := sorted(self._problems, key=lambda each: each["line"])[:_PROBLEMS_SHOWN]:
            lines = [f"{self._file}, line {each['line']}: {each['field']}: {each['message']}" for each in problems]
            raise Refused("invalid", "\n".join(lines), {"file": self._file, "problems": problems})

    def build(self, model: type[M], node: Any, place: Place = (), context: object = None) -> M:
        data = self._convert(node, model, place)
        # A misspelt field would also show as a missing one, and the misspelling is the better clue.
        misspelt = bool(self._problems)
        try:
            built = model.model_validate(data, context=context)
        except ValidationError as error:
            for each in error.errors(include_url=False, include_input=False):
                reason = str(each.get("ctx", {}).get("error") or _REASONS.get(each["type"], each["msg"]))
                if each["type"] == "string_pattern_mismatch" and each["loc"][-1] == "history":
                    reason = "it must be full_replay, windowed:N, summarizing:N or semantic:N"
                if each["type"] == "list_type" and each["loc"] and (about := _LISTS.get(str(each["loc"][-1]))):
                    reason = f"it must be a list, {about}"
                if each["type"] != "missing" or not misspelt:
                    self.complain((*place, *(part for part in each["loc"] if part != "[key]")), reason)
        self.require_sound()
        return built

    def _convert(self, node: Any, kind: Any, place: Place) -> Any:
        """The schema says what a scalar is, so that `007` stays text where text is wanted."""
        self._values += 1
        if self._values > _VALUES:
            raise Refused("too_large", f"{self._file} may hold at most {_VALUES:,} values, aliases included.")
        kind = (
            SandboxSpec if place[:1] + place[2:] == ("agents", "sandbox") and isinstance(node, Object) else _bare(kind)
        )
        if isinstance(node, Scalar):
            if get_origin(kind) is Literal:
                return {str(choice): choice for choice in get_args(kind)}.get(node.text.lower(), node.text)
            if place[2:] == ("history",):
                return node.text.lower()
            if place[2:4] in (("settings", "stop_sequences"), ("settings", "args")) or place[2:] == (
                "sandbox",
                "memory",
            ):
                return node.text
            is_text = kind in (str, Budget, _bare(Budget.model_fields["usd"].annotation))
            return node.text if is_text or (kind is int and isinstance(node.value, bool)) else node.value
        inner = get_args(kind)[-1] if get_origin(kind) in (list, dict) else Any
        if isinstance(node, list):
            for index, each in enumerate(node):
                if line := getattr(each, "line", None):
                    self._lines[*place, index] = line
            return [self._convert(each, inner, (*place, index)) for index, each in enumerate(node)]
        return self._mapping(node, kind, inner, place) if isinstance(node, Object) else plain(node)

    def _mapping(self, node: Object, kind: Any, inner: Any, place: Place) -> dict[str, Any]:
        is_model = isinstance(kind, type) and issubclass(kind, BaseModel)
        fields = {field.alias or name: field for name, field in kind.model_fields.items()} if is_model else None
        data: dict[str, Any] = {}
        for key, value in node.items():
            is_setting = place[-1:] == ("settings",) and (place[0], len(place)) in (("agents", 3), ("evals", 4))
            name = key if fields is None and not is_setting else field_name(key)
            if place in (("agents",), ("mcp_servers",), ("peers",)) or place[2:] == ("grants",):
                name = key.lower()
            self._lines[*place, name] = node.key_lines.get(key, node.line)
            if name in data:
                self.complain((*place, name), "it is given twice. Remove one")
            elif fields is None:
                if not (is_setting and is_null(value)):
                    data[name] = self._convert(value, inner, (*place, name))
            elif name in fields:
                if not is_null(value):
                    data[name] = self._convert(value, fields[name].annotation, (*place, name))
            elif place or not name.startswith("x_"):
                hint = suggest(name, fields) or f" The fields are {', '.join(fields) or 'none'}."
                if not place and name in ServiceSpec.model_fields and "service" in fields:
                    hint = " It belongs under `service:`."
                self.complain((*place, name), f"there is no such field.{hint}")
        return data


def field_name(key: str) -> str:
    return key.strip().lower().replace("-", "_")


def _bare(kind: Any) -> Any:
    """A type without its annotations and its `| None`."""
    parts = [part for part in get_args(kind) if part is not NoneType]
    if get_origin(kind) is Annotated or (get_origin(kind) in (Union, UnionType) and len(parts) == 1):
        return _bare(parts[0])
    return kind
