"""Takes in a log from elsewhere: checks each record, and then says how the run carries on under its new name."""

from collections.abc import Iterator
from contextlib import contextmanager

from felix_broker.core import budgets, limits, machine, memory
from felix_broker.core.checker import Checker
from felix_broker.core.commands import MAX_SAFE_INTEGER
from felix_broker.core.errors import Refused
from felix_broker.core.money import UNITS
from felix_broker.core.record_checks import TEXT_REFS, check_record
from felix_broker.core.records import AgentLeft, LogRecord
from felix_broker.core.roles import OPERATOR, ROLES
from felix_broker.core.rules import Answer, Record
from felix_broker.core.runs import describe_run
from felix_broker.core.state import State

_CLOCK_SKEW_MS = 86_400_000
_CHANGES_AN_AGENT = ("agent_rotated", "agent_revoked", "grant_added", "grant_removed")
_OPERATOR_NEEDS = ("run.manage", "log.read", "task.read")


class Inspection:
    """Every method raises `Refused` for a log that no broker would have written."""

    def __init__(self, now_ms: int) -> None:
        self.state = State()
        self.quoted: dict[str, set[str]] = {}
        """By space, the items that the log has written or recalled."""
        self._now_ms = now_ms
        self._checker = Checker()

    def read(self, record: Record) -> None:
        offset = self.state.offset + 1
        try:
            check_record(record)
            self._check_place(record)
        except ValueError as error:
            raise _refusal(f"The record at offset {offset} is not valid ({error})") from None
        with _folding(f"The {record['kind']} at offset {offset} does not fit the records before it"):
            self._checker.read([record])
            if self._checker.problems:
                raise _refusal(f"The log breaks a promise at {self._checker.problems[0]}")
            machine.fold(self.state, [record])
        self._check_limits()
        if ids := memory.quoted_in(record):
            self.quoted.setdefault(record["space"], set()).update(ids)

    def close(self, name: str, fork_of: str | None = None) -> tuple[list[list[Record]], Answer]:
        """The records to append, in groups that belong together, and the run as they leave it."""
        state, groups = self.state, []
        if OPERATOR not in state.agents:
            raise _refusal("The log has no operator")
        with _folding("The log ends in a state that no run can be in"):
            for records in self._closing(name, fork_of):
                machine.fold(state, records)
                groups.append(records)
            if state.leases or state.counts["claimed"]:
                raise ValueError("something is held by nobody")
            summary = describe_run(state)
            # A rehearsal of all that time can bring, so that a run is refused now rather than failing later.
            for records in machine.tick(state, MAX_SAFE_INTEGER):
                machine.fold(state, records)
        return groups, summary

    def _closing(self, name: str, fork_of: str | None) -> Iterator[list[Record]]:
        state, cause = self.state, "forked" if fork_of else "imported"
        first: LogRecord = {"kind": "run_imported", "run": name}
        if fork_of:
            first = {"kind": "run_forked", "run": name, "source": fork_of}
        yield machine.stamp(state, [first], None, self._now_ms)
        for agent in state.agents.values():
            if agent.presence == "present":
                left: AgentLeft = {"kind": "agent_left", "agent": agent.name, "cause": cause}
                yield machine.stamp(state, [left], None, self._now_ms)
        yield from machine.follow_up(state, self._now_ms)
        for each in list(state.reservations.values()):
            # A call that was under way at a fork is the other run's, which pays for it.
            settled = budgets.settled(each, dict.fromkeys(UNITS, 0)) if fork_of else budgets.estimated(each, cause)
            yield machine.stamp(state, [settled], None, self._now_ms)

    def _check_place(self, record: Record) -> None:
        state, kind = self.state, record["kind"]
        if (kind == "run_created") != (state.offset == 0):
            raise ValueError("a log has one run_created, at its start")
        if record["time_ms"] > self._now_ms + _CLOCK_SKEW_MS:
            raise ValueError("time_ms: it is more than a day ahead of this broker's clock")
        for ref in filter(None, map(record.get, TEXT_REFS)):
            if not isinstance(ref, str) or ref not in state.artifacts:
                raise ValueError("it names an artifact that the log never stored")
        if kind in _CHANGES_AN_AGENT and record["agent"] == OPERATOR:
            raise ValueError("the built-in operator cannot be changed")
        if kind == "invite_added" and record["role"] not in ROLES:
            raise ValueError("role: there is no such role")
        if kind in ("agent_added", "agent_rotated"):
            self._check_agent(record)

    def _check_agent(self, record: Record) -> None:
        name, credentials = record["agent"], record["credentials"]
        if record["kind"] == "agent_added" and name in self.state.agents:
            raise ValueError(f"agent: {name} is added twice")
        if name == OPERATOR:
            powers = all("**" in record["grants"].get(action, ()) for action in _OPERATOR_NEEDS)
            if credentials != {"agent": OPERATOR} or not powers:
                raise ValueError("the built-in operator lacks its credential or its grants")
        elif any(each == OPERATOR or each in self.state.credentials for each in credentials.values()):
            raise ValueError("credentials: one of them is taken")

    def _check_limits(self) -> None:
        state = self.state
        for count, limit, what in (
            (len(state.agents) - 1, limits.AGENTS, "agents"),
            (len(state.movable), limits.QUEUES, "queues"),
            (len(state.board), limits.BOARD_ENTRIES, "board entries"),
        ):
            if count > limit:
                raise Refused("too_large", f"A run may have at most {limit:,} {what}, and this one has more.")


@contextmanager
def _folding(problem: str) -> Iterator[None]:
    try:
        yield
    except Refused:
        raise
    # Folds trust their records, so one that does not fit can fail in any way.
    except Exception as error:
        raise _refusal(problem) from error


def _refusal(problem: str) -> Refused:
    return Refused("invalid", f"{problem}. Only an export as `agents-tool run export` wrote it can be imported.")
