"""Turns what a file holds into tasks, checked by the broker's own rules while their lines are still known."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from agents_run.files.values import FileError, Object, Scalar, plain
from agents_run.task_files.items import TaskList
from felix_broker.client.paths import lease_keys
from felix_broker.core.commands import parse
from felix_broker.core.durations import parse_duration_s
from felix_broker.core.errors import Refused
from felix_broker.core.money import parse_dollars
from felix_broker.core.tasks import TaskSpec

Spec = dict[str, Any]

_OTHER_NAMES = {"timeout": "timeout_s", "lease": "leases"}


@dataclass
class Batch:
    tasks: list[Spec] = field(default_factory=list)
    file: str | None = None
    lines: list[int | None] = field(default_factory=list)
    """Of each task. A bare title in JSON has none."""
    source: TaskList | None = None
    """If it is another tool's list. Each task then has an id."""
    skipped: int = 0

    def add(self, item: Any, defaults: Spec) -> None:
        self._add(getattr(item, "line", None), lambda: defaults | _spec(item))

    def add_task(self, line: int, task: Spec) -> None:
        self._add(line, lambda: task)

    def _add(self, line: int | None, build: Callable[[], Spec]) -> None:
        self.lines.append(line)
        try:
            task = build()
            check(task)
        except Refused as refusal:
            raise self._at(len(self.tasks), refusal) from None
        except RecursionError:
            raise self._at(len(self.tasks), Refused("too_large", "a value is nested too deeply.")) from None
        self.tasks.append(task)

    def locate(self, refusal: Refused) -> Refused:
        """Adds the line to a refusal of the whole post, if one task is to blame."""
        if numbered := re.match(r"tasks\[(\d+)][.:] ?", refusal.message):
            rest = Refused(refusal.code, refusal.message[numbered.end() :], refusal.details)
            return self._at(int(numbered[1]), rest)
        named = refusal.details.get("task") or refusal.details.get("cycle", [None])[0]
        for index, task in enumerate(self.tasks):
            if named is not None and named in (task.get("id"), *task.get("after", ())):
                return self._at(index, refusal)
        return refusal

    def _at(self, index: int, refusal: Refused) -> Refused:
        if self.file is None:
            return refusal
        line = self.lines[index]
        place = f"line {line}" if line else f"task {index + 1}"
        details = refusal.details | {"file": self.file, "line": line}
        return Refused(refusal.code, f"{self.file}, {place}: {refusal.message}", details)


def check(task: Spec) -> None:
    if "leases" in task:
        task = task | {"leases": lease_keys(task["leases"])}
    # A body may be longer than a command allows, since the client moves it into an artifact.
    parse(TaskSpec, task | {"body": ""} if isinstance(task.get("body"), str) else task)


def items(documents: Iterable[Any]) -> Iterator[Any]:
    """A document is a list of tasks, an object with that list under `tasks`, or one task."""
    for document in documents:
        if isinstance(document, Object) and any(_field_name(key) == "tasks" for key in document):
            document = _listed(document)
        for item in document if isinstance(document, list) else [document]:
            if not (isinstance(item, Scalar) and item.value is None and not item.text):
                yield item


def _listed(document: Object) -> list[Any]:
    lists = [value for key, value in document.items() if _field_name(key) == "tasks" and isinstance(value, list)]
    if not lists:
        raise FileError(document.line, "`tasks` must be a list.")
    if sum(not key.startswith("x-") for key in document) > 1:
        other = next((key for key in document if _field_name(key) != "tasks" and not key.startswith("x-")), "tasks")
        raise FileError(document.line, f"{other[:64]!r} cannot stand beside `tasks`. Move it into each task.")
    return lists[0]


def _spec(item: Any) -> Spec:
    if isinstance(item, str | Scalar):
        return {"title": _typed(item)}
    if not isinstance(item, Object):
        raise Refused("invalid", 'a task is a title, or an object such as {"title": "..."}.')
    fields = Object(item.line, ((_field_name(key), value) for key, value in item.items()))
    if len(fields) == 1 and not fields.keys() & {"budget", *TaskSpec.model_fields}:
        key = next(iter(item))[:64]
        raise Refused("invalid", f"this task has no `title`, only {key!r}. A title that holds `: ` needs quotes.")
    return own_fields(fields)


def own_fields(fields: Object) -> Spec:
    spec = {name: _field(name, value) for name, value in fields.items() if name == "title" or not _is_null(value)}
    if "budget" in spec:
        if "budget_microusd" in spec:
            raise Refused("invalid", "give `budget` or `budget_microusd`, not both.", {"field": "budget"})
        spec["budget_microusd"] = _microusd(spec.pop("budget"))
    return spec


def _microusd(dollars: Any) -> int:
    try:
        # Python would write a small float with an exponent.
        return parse_dollars(f"{Decimal(str(dollars)):f}" if isinstance(dollars, float) else str(dollars)[:40])
    except ValueError as error:
        raise Refused("invalid", f"budget: {error}.", {"field": "budget"}) from None


def _field_name(key: str) -> str:
    name = re.sub(r"[ -]", "_", key.strip().lower())
    return _OTHER_NAMES.get(name, name)


def _is_null(value: Any) -> bool:
    return value is None or (isinstance(value, Scalar) and value.value is None)


def _field(name: str, value: Any) -> Any:
    if name in ("after", "leases"):
        return [_typed(each) for each in (value if isinstance(value, list) else [value])]
    if name == "timeout_s" and isinstance(value, Scalar) and isinstance(value.value, float):
        return value.value
    if name == "timeout_s" and isinstance(text := _typed(value), str):
        try:
            return parse_duration_s(text)
        except ValueError as error:
            raise Refused("invalid", f"timeout: {error}.", {"field": name}) from None
    return _typed(value)


def _typed(value: Any) -> Any:
    return value.text if isinstance(value, Scalar) else plain(value)
