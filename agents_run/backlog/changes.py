"""The changes that a task file, or a planner, asks for."""

import hashlib
import json
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from agents_run.backlog.states import STEP
from agents_run.files.text import refusal
from agents_run.files.values import FileError
from agents_run.task_files.items import Item, give_ids
from agents_run.task_files.posting import check_links
from agents_run.task_files.specs import Batch
from felix_broker.core import globs
from felix_broker.core.errors import Refused
from felix_broker.core.names import suggest
from felix_broker.core.wording import listed

CHANGES = 10_000
ID_BYTES = 400
"""Less than a task's id may have, which leaves room for those of its steps."""

_PASSED_OVER = ("queue", "assignee", "timeout_s", "max_attempts")


@dataclass(frozen=True)
class Change:
    id: str
    title: str
    body: str
    after: tuple[str, ...]
    priority: str
    leases: tuple[globs.Segments, ...]
    budget: dict[str, int]
    """For its coder, over all its rounds, by unit."""

    @property
    def digest(self) -> str:
        return digest_of([self.title, self.body, self.budget])


def digest_of(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def with_ids(batch: Batch) -> Batch:
    """A task with no id is known by its title, as in a Markdown list."""
    if len(batch.tasks) > CHANGES:
        raise Refused("too_large", f"{batch.file} has more than the {CHANGES:,} changes that a backlog may have.")
    items = [
        Item(line or number, task["title"], task.get("id", ""), after=list(task.get("after", ())))
        for number, (task, line) in enumerate(zip(batch.tasks, batch.lines, strict=True), 1)
    ]
    try:
        give_ids(items)
        for item in items:
            if STEP.fullmatch(item.id):
                raise FileError(item.line, f"an id such as {item.id[:64]!r} is for a step of a change. Choose another.")
            if len(item.id.encode()) > ID_BYTES:
                raise FileError(item.line, f"the id of a change may have at most {ID_BYTES} bytes.")
    except FileError as error:
        raise refusal(batch.file or "", error) from None
    batch.tasks = [task | {"id": item.id, "after": item.after} for task, item in zip(batch.tasks, items, strict=True)]
    return batch


def changes_of(batch: Batch, landed: Collection[str] = ()) -> list[Change]:
    """A dependency that has landed is met, even if the list no longer has it."""
    ids, is_extract = {task["id"] for task in batch.tasks}, bool(batch.source and batch.source.is_extract)
    for task in batch.tasks:
        task["after"] = [each for each in task["after"] if each in ids or not (is_extract or each in landed)]
    try:
        for task in batch.tasks:
            if unknown := next((each for each in task["after"] if each not in ids), None):
                problem = f"{task['id']!r} comes after {unknown!r}, which is not in the list.{suggest(unknown, ids)}"
                raise Refused("not_found", problem, {"task": unknown})
        check_links(batch, {})
    except Refused as problem:
        raise batch.locate(problem) from None
    return [
        Change(
            task["id"],
            " ".join(task["title"].split()),
            task.get("body", ""),
            tuple(dict.fromkeys(task["after"])),
            task.get("priority", "normal").lower(),
            tuple(globs.reach(globs.folded(globs.tidy(globs.trimmed(key)))) for key in task.get("leases", ())),
            {unit: task[f"budget_{unit}"] for unit in ("microusd", "tokens") if f"budget_{unit}" in task},
        )
        for task in batch.tasks
    ]


def notes_on(batch: Batch) -> list[str]:
    unused = [name.removesuffix("_s") for name in _PASSED_OVER if any(name in task for task in batch.tasks)]
    notes = [f"A backlog has no use for these fields of {batch.file}: {listed(unused)}."] * bool(unused)
    return [*(batch.source.notes if batch.source else ()), *notes]
