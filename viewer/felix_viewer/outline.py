"""A few numbers for every record, in columns: all that the page needs for its timeline, filters and histories.

`static/model/outline.js` reads these pages, and builds the same columns from records that arrive live.
"""

from __future__ import annotations

import base64
import bisect
from array import array
from operator import itemgetter
from typing import Any

from felix_broker.core.rules import Record
from felix_broker.core.sentences import MARKS
from felix_broker.core.wording import mark

PAGE_RECORDS = 10_000
_PAGE_DEPENDENCIES = 200_000
_TITLE_CHARS = 80
_EDITED = ("offset", "task", "title", "queue", "after", "old", "new")
_SETTLED = itemgetter("reservation", "microusd", "tokens", "estimate")


class _Names:
    """Numbered from 1 in the order of their first use."""

    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}
        self._names: list[Any] = []
        self._offsets = array("Q")

    def add(self, name: str, offset: int, row: Any = None) -> int:
        self._names.append(row or name)
        self._offsets.append(offset)
        self.numbers[name] = len(self._names)
        return len(self._names)

    def between(self, first: int, last: int) -> list[Any]:
        return self._names[bisect.bisect_left(self._offsets, first) : bisect.bisect_right(self._offsets, last)]


class Outline:
    def __init__(self) -> None:
        self.tasks = _Names()
        self._kinds, self._agents, self._keys = _Names(), _Names(), _Names()
        self._columns: dict[str, array[Any]] = {
            "kind": array("H"),
            "agent": array("H"),
            "subject": array("I"),
            "time": array("d"),
        }
        self._settlements: list[tuple[int, int, int, int, bool]] = []
        self._edits = _Names()

    def add(self, records: list[Record]) -> None:
        kind_column, agent_column, subject_column, time_column = self._columns.values()
        kinds, agents, keys, tasks = self._kinds, self._agents, self._keys, self.tasks
        for record in records:
            offset, kind, name = record["offset"], record["kind"], record.get("agent") or record["by"]
            if kind == "task_posted":
                row = (record["task"], record["title"][:_TITLE_CHARS], record["queue"], offset, record.get("after", ()))
                subject = tasks.add(record["task"], offset, row)
            elif kind.startswith("board_"):
                subject = keys.numbers.get(record["key"]) or keys.add(record["key"], offset)
            else:
                subject = tasks.numbers.get(record.get("task", ""), 0)
                if kind == "spend_settled":
                    self._settlements.append((offset, *_SETTLED(record)))
                elif kind in ("task_updated", "task_relinked"):
                    edit = {name: record[name] for name in _EDITED if name in record}
                    edit |= {"title": edit["title"][:_TITLE_CHARS]} if "title" in edit else {}
                    self._edits.add(record["task"], offset, edit)
                kind = mark(record) if kind in MARKS else kind
            kind_column.append(kinds.numbers.get(kind) or kinds.add(kind, offset))
            agent_column.append(agents.numbers.get(name) or agents.add(name, offset) if name else 0)
            subject_column.append(subject)
            time_column.append(record["time_ms"])

    def offset_at(self, time_ms: float) -> int:
        """The last offset at or before a time, or 0."""
        return bisect.bisect_right(self._columns["time"], time_ms)

    def page(self, first: int) -> dict[str, Any]:
        last, links = min(first + PAGE_RECORDS - 1, len(self._columns["time"])), 0
        sizes = [(offset, len(after)) for *_, offset, after in self.tasks.between(first, last)]
        sizes += [(edit["offset"], len(edit.get("after", ()))) for edit in self._edits.between(first, last)]
        for offset, size in sorted(sizes):
            if (links := links + size) > _PAGE_DEPENDENCIES:
                last = offset
                break
        start, end = (bisect.bisect_left(self._settlements, (offset,)) for offset in (first, last + 1))
        return {
            **{name: base64.b64encode(column[first - 1 : last]).decode() for name, column in self._columns.items()},
            "kinds": self._kinds.between(first, last),
            "agents": self._agents.between(first, last),
            "keys": self._keys.between(first, last),
            "tasks": self.tasks.between(first, last),
            "edits": self._edits.between(first, last),
            "settlements": self._settlements[start:end],
            "last": last,
        }
