"""What clients were told, checked against the log: no acknowledged write is lost or doubled, and no read is stale.

Commands are matched to records by what they say, never by the broker's own receipts. A history must hold every
command of each agent that it names, with texts short enough to stay in their records, post no task twice, and
give a body with each update.
"""

import bisect
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from felix_broker.core import limits
from felix_broker.core.checker import Checker
from felix_broker.core.errors import Refused
from felix_broker.core.rules import Answer, Record


class _Effect(NamedTuple):
    kind: str
    fields: tuple[str, ...]
    """Those that the record copies from the command."""
    offset: str | None = None
    """The field of the answer that names the record."""


_EFFECTS = {
    "task_post": _Effect("task_posted", ("title",)),
    "task_redo": _Effect("task_redone", ("task",)),
    "task_update": _Effect("task_updated", ("task", "body")),
    "task_claim": _Effect("task_claimed", (), "fence"),
    "task_complete": _Effect("task_done", ("task", "result")),
    "task_fail": _Effect("task_failed", ("task", "reason")),
    "board_put": _Effect("board_put", ("key", "value"), "version"),
    "lease_take": _Effect("lease_taken", (), "fence"),
    "message_send": _Effect("message_sent", ("body",), "id"),
    "spend_reserve": _Effect("spend_reserved", ("microusd", "tokens"), "id"),
}
_NEVER = 1 << 62
_REMEMBERED_MS = limits.RETRY_WINDOW_S * 1000
_OPS = {effect.kind: op for op, effect in _EFFECTS.items()}


@dataclass(slots=True)
class Note:
    """One command. Without an `outcome` it may or may not have happened."""

    agent: str
    op: str
    arguments: dict[str, Any]
    outcome: Answer | Refused | None = None

    def __str__(self) -> str:
        return f"{self.agent}'s {self.op} {self.arguments}"


class History:
    """Call `start` before a command is sent and `end` after its answer has come, all from one thread."""

    def __init__(self) -> None:
        self.notes: list[Note] = []
        self._events: list[tuple[Note, bool]] = []

    def start(self, agent: str, op: str, arguments: dict[str, Any]) -> Note:
        self.notes.append(note := Note(agent, op, arguments))
        self._events.append((note, False))
        return note

    def end(self, note: Note, outcome: Answer | Refused) -> None:
        note.outcome = outcome
        self._events.append((note, True))

    def check(self, records: Sequence[Record]) -> list[str]:
        """Every broken promise, given the whole log as it is after the last answer. `Checker`'s come first."""
        checker, log = Checker(), _Log(records)
        checker.read(records)
        return [*checker.problems, *self._miscounts(log), *self._misorders(log)]

    def _miscounts(self, log: "_Log") -> Iterator[str]:
        sure, unsure, refused = Counter[Hashable](), Counter[Hashable](), set[Hashable]()
        named = set[tuple[Hashable, int]]()
        for note in self.notes:
            # An answer that grants nothing leaves no receipt. A late copy of its command may be granted after all,
            # and the claim or lease is then taken back because no heartbeat names it.
            if note.outcome is None or (note.op in ("task_claim", "lease_take") and not _offsets(note)):
                unsure.update(_marks(note) * note.arguments.get("limit", 1))
            elif isinstance(note.outcome, Refused):
                refused.update(_marks(note))
            elif note.op in _EFFECTS and _EFFECTS[note.op].offset:
                named.update((_marks(note)[0], offset) for offset in _offsets(note))
                # A call that waits goes on even once its receipt is forgotten, and may then be granted a second time.
                if log.outlasts_receipts and note.arguments.get("wait_s"):
                    unsure.update(_marks(note) * note.arguments.get("limit", 1))
            else:
                sure.update(_marks(note))
        for mark, offset in sorted(named, key=lambda pair: pair[1]):
            if offset in log.marked[mark]:
                sure[mark] += 1
            else:
                yield f"lost acknowledged write: {mark} is not at offset {offset}"
        agents = {note.agent for note in self.notes}
        for mark in [*sure, *(mark for mark in log.marked if mark not in sure and mark[0] in agents)]:
            offsets = log.marked[mark]
            if len(offsets) < sure[mark]:
                yield f"lost acknowledged write: {mark} is on the log {len(offsets)} times, not {sure[mark]}"
            elif len(offsets) > (allowed := sure[mark] + unsure[mark]):
                problem = "refused command took effect" if mark in refused and not allowed else "doubled write"
                yield f"{problem}: {mark} is at offsets {offsets}, and may have happened {allowed} times"

    def _misorders(self, log: "_Log") -> Iterator[str]:
        """A command's floor is the highest offset that anybody had been told of when it started."""
        floors, told, granted = dict[int, int](), 0, set[int]()
        for note, ended in self._events:
            if not ended:
                floors[id(note)] = told
                continue
            floor = floors.pop(id(note))
            if not isinstance(note.outcome, dict):
                continue
            for offset in _offsets(note):
                # Taking a lease that one holds already gives the fence that it has.
                if note.op != "lease_take" and offset <= floor:
                    yield f"fence does not grow: {note} got {offset} after {floor} was acknowledged"
                elif note.op != "lease_take" and offset in granted:
                    yield f"fence does not grow: {note} got {offset}, as did another command"
                granted.add(offset)
                told = max(told, offset)
            if not _offsets(note) and note.op != "task_claim":
                told = max([told, *(log.marked[mark][0] for mark in _marks(note) if log.marked[mark])])
            for what, span in log.spans(note.op, note.outcome):
                if span is None:
                    yield f"read of what the log never held: {note} saw {what}"
                elif span[1] <= floor:
                    yield f"stale read: {note} saw {what}, which ended at {span[1]}, after {floor} was acknowledged"
                else:
                    told = max(told, span[0])


class _Log:
    def __init__(self, records: Sequence[Record]) -> None:
        self.marked = defaultdict[Any, list[int]](list)
        self.outlasts_receipts = bool(records) and records[-1]["time_ms"] - records[0]["time_ms"] > _REMEMBERED_MS
        self._last = records[-1]["offset"] if records else 0
        self._writes = defaultdict[str, list[Record]](list)
        self._done: dict[str, int] = {}
        for record in records:
            if "redo_of" in record:
                record = {**record, "kind": "task_redone", "task": record["redo_of"]}
            # A lease that comes with a claim has no command of its own.
            if (op := _OPS.get(record["kind"])) and not (op == "lease_take" and "task" in record):
                self.marked[_mark(record["by"], op, record)].append(record["offset"])
            if record["kind"] in ("board_put", "board_deleted"):
                self._writes[record["key"]].append(record)
            elif record["kind"] == "task_done":
                self._done[record["task"]] = record["offset"]

    def spans(self, op: str, answer: Answer) -> Iterator[tuple[str, tuple[int, int] | None]]:
        """Each thing that a read saw, with the offset from which it was true and the one that ended it."""
        if op in ("board_get", "board_list"):
            for entry in answer.get("entries", [answer]):
                yield f"version {entry['version']} of {entry['key']!r}", self._entry_span(entry)
        elif op == "run_show":
            offset = answer["offset"]
            yield f"offset {offset}", (offset, offset + 1) if offset <= self._last else None
        elif op in ("task_list", "task_wait"):
            for task in answer.get("tasks", ()):
                done = self._done.get(task["id"], _NEVER)
                if task["status"] != "done":
                    yield f"task {task['id']!r} without a result", (0, done)
                else:
                    yield f"task {task['id']!r} done", (done, _NEVER) if done <= self._last else None

    def _entry_span(self, entry: Answer) -> tuple[int, int] | None:
        writes = self._writes[entry["key"]]
        ends = [*(write["offset"] for write in writes), _NEVER]
        if not entry["version"]:
            deleted = [index + 1 for index, write in enumerate(writes) if write["kind"] == "board_deleted"]
            return 0, ends[max(deleted, default=0)]
        index = bisect.bisect_left(ends, entry["version"])
        if ends[index] != entry["version"] or ("value" in entry and entry["value"] != writes[index].get("value", "")):
            return None
        return ends[index], ends[index + 1]


def _mark(agent: str, op: str, fields: dict[str, Any]) -> Hashable:
    return agent, op, *(fields.get(name) or None for name in _EFFECTS[op].fields)


def _marks(note: Note) -> list[Hashable]:
    if note.op == "task_complete_many":
        return [_mark(note.agent, "task_complete", part) for part in note.arguments["results"]]
    if note.op not in _EFFECTS or note.arguments.get("check_only"):
        return []
    parts = note.arguments["tasks"] if note.op == "task_post" else [note.arguments]
    return [_mark(note.agent, note.op, part) for part in parts]


def _offsets(note: Note) -> list[int]:
    if note.op not in _EFFECTS or not isinstance(note.outcome, dict) or not (field := _EFFECTS[note.op].offset):
        return []
    return [each[field] for each in note.outcome.get("claims", [note.outcome])]
