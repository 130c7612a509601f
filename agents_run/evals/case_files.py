"""A file of cases: YAML, JSON, JSON Lines or CSV."""

import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import yaml

from agents_run.files.csv_rows import read_rows
from agents_run.files.json_values import read_json
from agents_run.files.text import file_name, read_text, refusal
from agents_run.files.values import FileError, Object, Scalar, plain
from agents_run.files.yaml_values import read_yaml
from agents_run.runner.notices import log
from felix_broker.core import limits
from felix_broker.core.cases import Case
from felix_broker.core.commands import parse
from felix_broker.core.errors import Refused
from felix_broker.core.inert import inert
from felix_broker.core.names import suggest
from felix_broker.core.wording import listed

SUFFIXES = {".yaml": "yaml", ".yml": "yaml", ".json": "json", ".jsonl": "jsonl", ".ndjson": "jsonl"}
SUFFIXES |= {".csv": "csv", ".tsv": "csv"}

_ALSO_CALLED = {"name": "id", "inputs": "input", "expected_output": "expected"}
"""In a dataset of pydantic-evals."""
_REMARKS = ("description", "notes", "tags", "metadata")
_LIKE_A_GATE = re.compile(r"must|should|tool|check|expect|assert|max|rubric|includ|contain|evaluator|forbid|requir")
_TEXTS = ("must_include", "must_not_include")
_TOOLS = ("forbidden_tools", "required_tool_sequence", "approve")
_DATA = ("history", "output_schema")


def read_cases(path: str) -> list[Case]:
    name, text = file_name(path), read_text(path, limits.DATASET_BYTES)
    cases, lines = list[Case](), dict[str, int]()
    try:
        items = list(islice(_items(text, format_of(path, text)), limits.CASES + 1))
        if len(items) > limits.CASES:
            raise Refused("too_large", f"{name} may have at most {limits.CASES:,} cases. Split it.")
        for number, item in enumerate(items, 1):
            cases.append(case := _case(item, number))
            if (key := case.id.casefold()) in lines:
                raise FileError(item.line, f"the id {case.id!r} is taken by the case on line {lines[key]}.")
            lines[key] = item.line
    except FileError as error:
        raise refusal(name, error) from None
    fields = {_field(key) for item in items for key in item if not _is_blank(item[key])}
    if unread := sorted(field for field in fields - Case.model_fields.keys() if not _is_remark(field)):
        log.warning("Warning: %s has fields that mean nothing to a case: %s.", inert(name), inert(listed(unread)))
    if not cases:
        raise Refused("invalid", f"{name} holds no cases. Each is an item of a list, with an `id` and an `input`.")
    return cases


def format_of(path: str, text: str) -> str:
    if known := SUFFIXES.get(Path(path).suffix.lower()):
        return known
    first = text.lstrip().partition("\n")[0]
    is_table = ":" not in first and re.search(r"\binput\b", first, re.IGNORECASE)
    return "json" if first.startswith(("[", "{")) else "csv" if is_table else "yaml"


def as_yaml(cases: Sequence[Case]) -> str:
    return yaml.dump([each.model_dump(exclude_defaults=True) for each in cases], **_STYLE)  # type: ignore[no-any-return]


def with_case(path: str, case: Case) -> str:
    """The text of a file with one more case. In YAML and JSON Lines, what it had stays as it was typed."""
    text = read_text(path, limits.DATASET_BYTES) if Path(path).exists() else ""
    earlier = read_cases(path) if re.search(r"^\s*[^\s#]", text, re.MULTILINE) else []
    if any(each.id.casefold() == case.id.casefold() for each in earlier):
        raise Refused("conflict", f"{path} has a case {case.id!r} already. Give this one another --id.")
    kind, start = format_of(path, text), text + "\n" * (text[-1:] not in ("", "\n"))
    if kind == "json":
        return json.dumps([*map(plain, _items(text, kind)), case.model_dump(exclude_defaults=True)], indent=2) + "\n"
    line = json.dumps(case.model_dump(exclude_defaults=True), ensure_ascii=False) + "\n"
    indent = re.search(r"^( *)- ", text, re.MULTILINE)
    added = line if kind == "jsonl" else re.sub(r"(?m)^(?=.)", indent[1] if indent else "", as_yaml([case]))
    with suppress(FileError):
        if kind != "csv" and [_case(*each[::-1]) for each in enumerate(_items(start + added, kind), 1)] == [
            *earlier,
            case,
        ]:
            return start + added
    raise Refused("invalid", f"A case cannot be added to the end of {path}. Leave out --to, and paste it in.")


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = "|" if "\n" in text else None
        return self.represent_scalar(
            "tag:yaml.org,2002:str", text, '"' if re.search("[\r\x85\u2028\u2029]", text) else style
        )


_Dumper.add_representer(str, _Dumper.represent_text)
_STYLE: dict[str, Any] = {"Dumper": _Dumper, "sort_keys": False, "allow_unicode": True, "width": 120}


def _items(text: str, kind: str) -> Iterator[Object]:
    if kind == "csv":
        yield from _rows(text)
        return
    for document in read_yaml(text) if kind == "yaml" else read_json(text):
        if isinstance(document, Object):
            document = _listed(document)
        for item in document if isinstance(document, list) else [document]:
            if isinstance(item, Object):
                yield item
            elif not _is_blank(item):
                raise FileError(getattr(item, "line", None) or 1, "a case is a mapping, with an `id` and an `input`.")


def _listed(document: Object) -> Any:
    """What it has under `cases`, if it is such a wrapper."""
    fields = {_field(key): key for key in document}
    if "cases" not in fields:
        return document
    for field, key in fields.items():
        if field not in ("cases", "id", "$schema") and not _is_remark(field) and not _is_blank(document[key]):
            raise FileError(
                document.key_lines[key], f"{key[:64]!r} has no meaning beside `cases`. Put it in each case."
            )
    return document[fields["cases"]]


def _rows(text: str) -> Iterator[Object]:
    rows = read_rows(text, lambda cell: _field(cell) in Case.model_fields)
    first, headings = next(rows, (1, ["input"]))
    if "input" not in (fields := list(map(_field, headings))):
        raise FileError(first, "the first row must name the columns, one of them `input`.")
    for field in filter(None, fields):
        _require_known(field, first)
    for line, cells in rows:
        row = Object(line)
        for field, cell in zip(fields, map(str.strip, cells), strict=False):
            if cell and not field:
                raise FileError(line, f"the column that holds {cell[:40]!r} has no heading.")
            if cell and field in _TEXTS + _TOOLS:
                row.setdefault(field, []).extend(_split(cell))
            elif cell:
                row.add(field, _json_cell(cell, field, line) if field in _DATA else cell, line)
        yield row


def _split(cell: str) -> list[Any]:
    with suppress(FileError):
        if cell.startswith("[") and len(values := list(read_json(cell))) == 1:
            return list(values[0])
    return [each.strip() for each in re.split(r"[;|\n]", cell) if each.strip()]


def _json_cell(cell: str, field: str, line: int) -> Any:
    try:
        return json.loads(cell)
    except (ValueError, RecursionError):
        raise FileError(line, f"{field}: in a table it must be JSON.") from None


def _case(item: Object, number: int) -> Case:
    fields, lines = dict[str, Any](), dict[str, int]()
    for key, value in item.items():
        field, line = _field(key), item.key_lines.get(key, item.line)
        if _is_blank(value, field):
            continue
        _require_known(field, line)
        if field in lines:
            raise FileError(line, f"{field} is given twice. Remove one.")
        lines[field] = line
        if field in Case.model_fields:
            fields[field] = _value(field, value, line)
    if "input" not in fields:
        raise FileError(item.line, "this case has no `input`.")
    try:
        json.dumps(fields, ensure_ascii=False).encode()
        return parse(Case, {"id": f"case-{number}"} | fields)
    except UnicodeEncodeError:
        raise FileError(item.line, "this case holds half of a surrogate pair, which is not text.") from None
    except Refused as refused:
        field = re.split(r"[.\[]", refused.details.get("field", ""))[0]
        raise FileError(lines.get(field, item.line), refused.message, refused.code) from None


def _value(field: str, value: Any, line: int) -> Any:
    if field == "output_schema":
        return plain(value)
    if isinstance(typed := _as_typed(value), dict) or (
        field not in _DATA and any(isinstance(each, dict | list) for each in typed)
    ):
        raise FileError(line, f"{field}: put quotes around text that holds `: ` or starts with {{ or [.")
    if field in _TOOLS:
        # No tool's name has any of these in it.
        names = unicodedata.normalize("NFKC", " ".join(typed if isinstance(typed, list) else [typed]))
        return [
            each.removesuffix(".").rpartition(":")[2] for each in re.findall(r"[^\s,;|>→]+", names.replace("->", " "))
        ]
    if field == "max_tool_calls":
        with suppress(ValueError, TypeError):
            if (count := float(typed)).is_integer():
                return int(count)
        raise FileError(line, f"{field}: {str(typed)[:40]!r} is not a whole number.")
    if field == "criteria" and isinstance(typed, list):
        return "\n".join(f"- {each}" for each in typed)
    if field in _TEXTS:
        return [each for each in (typed if isinstance(typed, list) else [typed]) if each.strip()]
    return typed


def _as_typed(value: Any) -> Any:
    """So that `1.10`, `007` and `no` stay what they say."""
    if isinstance(value, dict):
        return {_field(key): _as_typed(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_as_typed, value))
    if isinstance(value, Scalar):
        return value.text
    return value if isinstance(value, str) else "" if value is None else json.dumps(value)


def _field(key: str) -> str:
    name = re.sub(r"[\s-]+", "_", key.strip().lower())
    return _ALSO_CALLED.get(name, name)


def _require_known(field: str, line: int) -> None:
    """A gate that is misspelt would never fail."""
    if field in Case.model_fields or _is_remark(field):
        return
    if (hint := suggest(field, Case.model_fields)) or _LIKE_A_GATE.search(field):
        hint = hint or f" The fields are {', '.join(Case.model_fields)}."
        raise FileError(line, f"a case has no field {field[:64]!r}.{hint} Begin a name of your own with x_.")


def _is_remark(field: str) -> bool:
    return field in _REMARKS or field.startswith("x_")


def _is_blank(value: Any, field: str = "") -> bool:
    """`must_not_include: null` may well mean the word."""
    if isinstance(value, Scalar):
        if field in _TEXTS and value.value is None and value.text:
            raise FileError(value.line or 1, f"{field}: put {value.text} in quotes if it is a text, or else remove it.")
        return value.value is None or not value.text.strip()
    return value is None or value == [] or (isinstance(value, str) and not value.strip())
