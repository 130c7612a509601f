"""Reads a file of tasks in whichever format it has."""

import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from typing import Any

from agents_run.files.json_values import read_json
from agents_run.files.text import file_name, read_text, refusal
from agents_run.files.values import FileError, Object, Scalar
from agents_run.task_files import trackers
from agents_run.task_files.items import TaskList, open_tasks
from agents_run.task_files.shapes import CHECKBOX, format_of
from agents_run.task_files.specs import Batch, Spec, items
from agents_run.task_files.tables import read_csv
from felix_broker.core import limits
from felix_broker.core.errors import Refused

_TRACKERS = ("beads", "taskmaster", "github")
_NESTED_BULLET = re.compile(r"(?<!\s)\s++[-*+]\s")


def read_tasks(path: str, file_format: str | None, defaults: Spec, tag: str | None = None) -> Batch:
    return tasks_in(path, read_text(path), file_format, defaults, tag)


def tasks_in(path: str, text: str, file_format: str | None, defaults: Spec, tag: str | None = None) -> Batch:
    name = file_name(path)
    batch = Batch(file=name)
    try:
        found = _read(name, text, file_format or format_of(path, text), tag)
        if isinstance(found, TaskList):
            _require_few(name, len(found.items))
            for line, task in open_tasks(found):
                batch.add_task(line, defaults | task)
            batch.source, batch.skipped = found, len(found.items) - len(batch.tasks)
        else:
            for item in found:
                batch.add(item, defaults)
    except FileError as error:
        raise refusal(name, error) from None
    if tag is not None and (batch.source is None or batch.source.format != "taskmaster"):
        raise Refused("invalid", f"--tag is for task-master's file, and {name} is not one.")
    if not batch.tasks and not batch.skipped:
        is_markdown = batch.source is not None and batch.source.format == "markdown"
        advice = " In Markdown each is an item of a list, as in `- [ ] Fix the lexer`." * is_markdown
        raise Refused("invalid", f"{name} holds no tasks.{advice}")
    return batch


def _read(name: str, text: str, file_format: str, tag: str | None) -> TaskList | list[Any]:
    """Another tool's list, or else the items of a file in one of our own formats."""
    if file_format == "bullets":
        with suppress(FileError):
            titles = _own_items(name, _yaml(text))
            # `- fix: the build` is a title with a colon in it. What has more fields was meant as YAML.
            shapes = {
                len(each) if isinstance(each, Object) else 0 if isinstance(each, Scalar) else 1 for each in titles
            }
            if max(shapes, default=0) != 1:
                return titles
        file_format = "markdown"
    if file_format == "markdown":
        from agents_run.task_files.markdown import read_markdown

        _require_few(name, sum(1 for line in text.split("\n") if CHECKBOX.match(line)))
        return read_markdown(text)
    if file_format == "csv":
        return read_csv(text)
    if file_format == "lines":
        lines = enumerate(map(str.strip, text.split("\n")), 1)
        return _own_items(name, (Scalar(title, title, at) for at, title in lines if title))
    if file_format == "yaml":
        return _own_items(name, _yaml(text))
    documents = list(islice(read_json(text), limits.OPEN_TASKS + 1))
    try:
        match file_format if file_format in _TRACKERS else trackers.tracker_of(documents):
            case "beads":
                return trackers.read_beads(documents)
            case "github":
                return trackers.read_github(documents)
            case "taskmaster":
                return trackers.read_task_master(documents, tag)
    except Refused as problem:
        raise Refused(problem.code, f"{name}: {problem.message}", problem.details) from None
    return _own_items(name, documents)


def _own_items(name: str, documents: Iterable[Any]) -> list[Any]:
    found = list(islice(items(documents), limits.OPEN_TASKS + 1))
    _require_few(name, len(found))
    return found


def _require_few(name: str, count: int) -> None:
    if count > limits.OPEN_TASKS:
        raise Refused("too_large", f"{name} has more than the {limits.OPEN_TASKS:,} open tasks that a run may have.")


def _yaml(text: str) -> Iterable[Any]:
    """YAML folds lines into one text, which would be posted as a single title."""
    from agents_run.files.yaml_values import read_yaml

    lines = text.split("\n")
    for document in read_yaml(text):
        if isinstance(document, Scalar) and document.text:
            raise FileError(document.line or 1, "start each task with `- `, or pass --format lines.")
        for item in items([document]):
            title = item.get("title") if isinstance(item, Object) else item
            if isinstance(title, Scalar) and title.line and (nested := _folded_bullet(title.text, lines, title.line)):
                advice = "Move it into a `body: |`, or pass --format markdown, where it becomes the body."
                raise FileError(nested, f"YAML would fold this bullet into the title above. {advice}")
        yield document


def _folded_bullet(title: str, lines: list[str], line: int) -> int | None:
    """The first line after `line` that begins with a bullet and is part of the title."""
    if not _NESTED_BULLET.search(title) or title in lines[line - 1]:
        return None
    for at in range(line, len(lines)):
        if lines[at].strip() not in title:
            return None
        if _NESTED_BULLET.match(lines[at]):
            return at + 1
    return None
