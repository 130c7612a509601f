"""Reads a file of tasks in whichever format it has."""

import re
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any

from agents_run.files.text import file_name, read_text, refusal
from agents_run.files.values import FileError, Scalar
from agents_tool.task_files.json_values import read_json
from agents_tool.task_files.specs import Batch, Spec, items
from felix_broker.core import limits
from felix_broker.core.errors import Refused

_FORMATS = {".json": "json", ".jsonl": "jsonl", ".ndjson": "jsonl", ".yaml": "yaml", ".yml": "yaml"}
# Read as one title a line, these would turn into nonsense without a word.
_OTHER_FORMATS = (".csv", ".tsv", ".toml", ".xml")
_JSON_START = re.compile(r'\s*+(\{\s*+["}]|\[\s*+[{"]|\[\s*+]\s*+\Z)')
_YAML_START = re.compile(r"(?:\s*+#.*+)*+\s*+(---|%YAML|-\s|(tasks|title|id|x-[\w-]+):\s)", re.IGNORECASE)


def read_tasks(path: str, file_format: str | None, defaults: Spec) -> Batch:
    name, text = file_name(path), read_text(path)
    batch = Batch(file=name)
    try:
        found = list(islice(items(_documents(text, file_format or _format(path, text))), limits.OPEN_TASKS + 1))
        if len(found) > limits.OPEN_TASKS:
            raise Refused(
                "too_large", f"{name} has more than the {limits.OPEN_TASKS:,} open tasks that a run may have."
            )
        for item in found:
            batch.add(item, defaults)
    except FileError as error:
        raise refusal(name, error) from None
    if not batch.tasks:
        raise Refused("invalid", f"{name} holds no tasks.")
    return batch


def _format(path: str, text: str) -> str:
    extension = Path(path).suffix.lower()
    if extension in _OTHER_FORMATS:
        message = f"{path}: {extension} files are not read. Use JSON or YAML, or --format lines for one title a line."
        raise Refused("invalid", message)
    if extension in _FORMATS:
        return _FORMATS[extension]
    if _JSON_START.match(text):
        return "json"
    return "yaml" if extension != ".txt" and _YAML_START.match(text) else "lines"


def _documents(text: str, file_format: str) -> Iterable[Any]:
    if file_format == "lines":
        titles = enumerate(map(str.strip, text.split("\n")), start=1)
        return (Scalar(title, title, line) for line, title in titles if title)
    if file_format == "yaml":
        from agents_run.files.yaml_values import read_yaml

        return _without_prose(read_yaml(text))
    return read_json(text)


def _without_prose(documents: Iterable[Any]) -> Iterable[Any]:
    """YAML folds lines that have no dashes into one text, which would be posted as a single task."""
    for document in documents:
        if isinstance(document, Scalar) and document.text:
            raise FileError(document.line or 1, "start each task with `- `, or pass --format lines.")
        yield document
