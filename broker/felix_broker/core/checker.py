"""Checks the promises against a log. It keeps books of its own, so that a fault in a rule or a fold cannot hide."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

from felix_broker.core.globs import Steps
from felix_broker.core.holds import Hold, HoldIndex
from felix_broker.core.money import UNITS
from felix_broker.core.ordering import chain_between
from felix_broker.core.rules import Record

_PROBLEMS_KEPT = 100
_GRANTS = ("task_claimed", "lease_taken")
"""The records whose offsets are fences."""
_CLAIM_ENDS = ("task_failed", "task_released", "task_cancelled", "task_requeued")


class Checker:
    def __init__(self) -> None:
        self.problems: list[str] = []
        self._offset = self._time_ms = self._fence = 0
        self._done: set[str] = set()
        self._claims: dict[str, tuple[int, str]] = {}
        """The claim that may finish each task."""
        self._held: set[str] = set()
        self._needs: dict[str, list[str]] = {}
        self._dependents = defaultdict[str, set[str]](set)
        self._assignees: dict[str, str] = {}
        self._redos: dict[str, str] = {}
        self._versions: dict[str, int] = {}
        self._leases = HoldIndex()
        self._task_keys: dict[str, tuple[str, ...]] = {}
        self._lapsed = HoldIndex()
        """The keys of lapsed claims, which may finish only while nobody else has taken them."""
        self._invites: dict[str, str | None] = {}
        """By agent, for every agent."""
        self._limits: dict[str, Record] = {}
        self._used = Counter[tuple[str, str]]()
        self._charges: dict[int, tuple[list[str], Record]] = {}
        self._turns: list[str] = []
        """Those that are open, oldest first."""
        self._checks: dict[str, Callable[[Record], None]] = {
            "agent_added": lambda record: self._invites.update({record["agent"]: record.get("invite")}),
            "task_posted": self._posted,
            "task_updated": self._updated,
            "task_relinked": self._relinked,
            "task_claimed": self._claimed,
            "task_done": self._finished,
            "task_lapsed": self._claim_lapsed,
            **dict.fromkeys(_CLAIM_ENDS, self._claim_ended),
            **dict.fromkeys(("board_put", "board_deleted"), self._written),
            "lease_taken": self._lease_taken,
            **dict.fromkeys(("lease_released", "lease_lapsed"), self._lease_ended),
            "budget_set": lambda record: self._limits.update({record["scope"]: record}),
            "spend_reserved": self._reserved,
            "spend_settled": self._settled,
            "turn_accepted": lambda record: self._turns.append(record["task"]),
            "turn_started": self._turn_started,
            "turn_ended": self._turn_ended,
        }

    def read(self, records: Iterable[Record]) -> None:
        for record in records:
            expected, self._offset = self._offset + 1, record["offset"]
            self._require(self._offset == expected, f"it should have offset {expected}")
            self._require(record["time_ms"] >= self._time_ms, "time goes backwards")
            self._time_ms = record["time_ms"]
            if record["kind"] in _GRANTS:
                self._require(self._offset > self._fence, f"its fence does not grow past {self._fence}")
                self._fence = self._offset
            if check := self._checks.get(record["kind"]):
                check(record)

    def _require(self, holds: bool, problem: str) -> None:
        if not holds and len(self.problems) < _PROBLEMS_KEPT:
            self.problems.append(f"offset {self._offset}: {problem}")

    def _posted(self, record: Record) -> None:
        task = record["task"]
        self._require(task not in self._needs and task not in self._done, f"task {task!r} is posted twice")
        self._link(task, record.get("after", []))
        if "leases" in record:
            self._task_keys[task] = tuple(record["leases"])
        self._assign(record)
        if old := record.get("redo_of"):
            self._require(old in self._done, f"task {old!r} is sent back without a result")
            self._require(self._redos.setdefault(old, task) == task, f"task {old!r} is sent back twice")

    def _updated(self, record: Record) -> None:
        task = record["task"]
        self._require(task in self._needs and task not in self._held, f"task {task!r} is changed while it is not free")
        self._claim_ended(record)
        self._assign(record)
        if "after" in record:
            self._link(task, record["after"])
            cycle = chain_between(record["after"], [task], lambda each: self._needs.get(each, ()), self._followers)
            self._require(cycle is None, f"task {task!r} is made to wait for itself")

    def _relinked(self, record: Record) -> None:
        task, old, new = record["task"], record["old"], record["new"]
        self._require(self._redos.get(old) == new, f"task {task!r} is moved behind {new!r}, which is no redo")
        self._updated({"task": task, "after": [new if each == old else each for each in self._needs.get(task, ())]})

    def _assign(self, record: Record) -> None:
        if record.get("unassigned"):
            self._assignees.pop(record["task"], None)
        elif name := record.get("assignee"):
            self._require(name in self._invites, f"task {record['task']!r} is for {name}, who is no agent")
            self._assignees[record["task"]] = name

    def _link(self, task: str, after: list[str]) -> None:
        if after:
            self._require(len({task, *after}) > len(after), f"task {task!r} needs itself, or one task twice")
        for needed in self._needs.get(task, ()):
            self._dependents.get(needed, set()).discard(task)
        self._needs[task] = after
        for needed in after:
            if needed not in self._done:
                self._dependents[needed].add(task)

    def _followers(self, task: str) -> Iterable[str]:
        return self._dependents.get(task, ())

    def _claimed(self, record: Record) -> None:
        task = record["task"]
        self._require(
            task not in self._held and task not in self._done, f"task {task!r} is claimed while it is not free"
        )
        self._require(self._done.issuperset(self._needs.get(task, ())), f"task {task!r} is claimed before its turn")
        assignee = self._assignees.get(task)
        self._require(assignee in (None, record["by"]), f"task {task!r} is claimed, but it is for {assignee}")
        self._held.add(task)
        self._lapsed.remove("lapsed", task)
        self._claims[task] = record["offset"], record["by"]

    def _claim_lapsed(self, record: Record) -> None:
        task = record["task"]
        self._held.discard(task)
        if task in self._task_keys and task in self._claims:
            self._lapsed.add(Hold("lapsed", task, *self._claims[task], self._task_keys[task], task=task))

    def _claim_ended(self, record: Record) -> None:
        self._lapsed.remove("lapsed", record["task"])
        self._held.discard(record["task"])
        self._claims.pop(record["task"], None)

    def _finished(self, record: Record) -> None:
        task = record["task"]
        self._require(task not in self._done, f"task {task!r} has a second result")
        latest = self._claims.get(task) == (record["fence"], record["by"])
        self._require(latest or task in self._done, f"the result of {task!r} is not from its latest claim")
        self._claim_ended(record)
        for books in (self._needs, self._dependents, self._assignees):
            books.pop(task, None)
        self._done.add(task)

    def _written(self, record: Record) -> None:
        key = record["key"]
        self._require(record["replaces"] == self._versions.pop(key, 0), f"{key!r} is written over a version not read")
        if record["kind"] == "board_put":
            self._versions[key] = record["offset"]

    def _lease_taken(self, record: Record) -> None:
        fence, keys = record["offset"], tuple(record["keys"])
        new = Hold("held", fence, fence, record["by"], keys, record["shared"], record.get("task"))
        for key in keys:
            for old, theirs in self._leases.overlapping(key, Steps()):
                own = old.agent == new.agent and None in (old.task, new.task)
                self._require(
                    own or (old.shared and new.shared), f"the lease on {key!r} overlaps {old.agent}'s {theirs!r}"
                )
        self._leases.add(new)
        for old in {old for key in keys for old, _ in self._lapsed.overlapping(key, Steps())}:
            if old.agent != new.agent or new.task is not None:
                self._claim_ended({"task": old.task})

    def _lease_ended(self, record: Record) -> None:
        hold = self._leases.remove("held", record["fence"])
        self._require(hold is not None, f"lease {record['fence']} ends, but is not held")
        if hold is not None and (kept := tuple(key for key in hold.keys if key not in record["keys"])):
            hold.keys = kept
            self._leases.add(hold)

    def _reserved(self, record: Record) -> None:
        scopes = ["run", f"agent/{record['by']}"]
        scopes += [f"invite/{invite}"] if (invite := self._invites.get(record["by"])) else []
        scopes += [f"task/{record['task']}"] if "task" in record else []
        self._charges[record["offset"]] = scopes, record
        for scope in scopes:
            for unit in UNITS:
                self._used[scope, unit] += record[unit]
                limit = self._limits.get(scope, {}).get(unit)
                self._require(limit is None or self._used[scope, unit] <= limit, f"{scope} is past its limit in {unit}")

    def _settled(self, record: Record) -> None:
        scopes, before = self._charges.pop(record["reservation"], ([], {}))
        self._require(bool(scopes), f"reservation {record['reservation']} is settled, but is not open")
        for scope in scopes:
            for unit in UNITS:
                self._used[scope, unit] += record[unit] - before[unit]
        if record["estimate"]:
            self._charges[record["reservation"]] = scopes, record

    def _turn_started(self, record: Record) -> None:
        self._require(self._turns[:1] == [record["task"]], f"{record['task']!r} starts out of its order")

    def _turn_ended(self, record: Record) -> None:
        task, is_answered = record["task"], record["outcome"] in ("done", "question")
        self._require(task in self._turns, f"{task!r} ends, but is not open")
        self._require(is_answered == (task in self._done), f"the end of {task!r} does not agree with its task")
        self._turns = [each for each in self._turns if each != task]
