"""What the broker itself writes in a thread: its beginning, each turn that it accepts, and each hand-over."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from felix_broker.core import agents, claims, limits, memory, runs, turns
from felix_broker.core.artifacts import text_fields
from felix_broker.core.errors import Refused
from felix_broker.core.money import UNITS
from felix_broker.core.names import RUNNER, TURNS
from felix_broker.core.records import LogRecord, TaskPosted, TurnAccepted
from felix_broker.core.rules import TOKENS, Answer, present
from felix_broker.core.services import Limit, Member, Version
from felix_broker.core.state import Attachment, Budget, State, Thread, ThreadTurn
from felix_broker.core.wording import excerpt

_RUNNERS_PER_TURN = 5
_TITLE_CHARS = 80

Changes = Iterator[list[LogRecord]]
"""Each list is folded before the next is made."""


class Text(NamedTuple):
    """Whole, or the ref of an artifact that the thread has."""

    text: str = ""
    ref: str | None = None


class Asked(NamedTuple):
    """A turn that is to be accepted."""

    version: int
    variant: str
    key: str
    digest: str
    title: str
    input: Text
    request: Text
    follows: int | None


def run_name(service_id: str, caller: str, identity: str) -> str:
    return f"thr_{hashlib.sha256(f'{service_id} {caller} {identity}'.encode()).hexdigest()[:26]}"


def opening(run: str, service: str, service_id: str, caller: str, thread: str | None) -> list[LogRecord]:
    named = present(thread=thread)
    return [
        *runs.created(runs.CreateRun(run=run, goal=f"A thread of {service}", ttl_s=limits.THREAD_TTL_S)),
        {"kind": "thread_opened", "service": service, "service_id": service_id, "caller": caller, **named},
        agents.added(RUNNER, "operator", {}),
    ]


def repeated(thread: Thread, key: str, digest: str, joins: str | None) -> ThreadTurn | None:
    """The turn that this request has already made. `joins` takes the same content for the same request."""
    for turn in reversed(thread.turns):
        if turn.key == key:
            if turn.digest != digest:
                raise Refused("conflict", "This idempotency key was used for another request. Use a new one.")
            return turn
    last = thread.turns[-1]
    is_alike = last.digest == digest and ((joins and not last.outcome) or (joins == "last" and last.is_answered))
    return last if is_alike else None


def require_room(state: State, follows: int | None) -> None:
    if state.ended:
        raise Refused("run_ended", "This thread's run was ended. Start a new thread.")
    if follows is not None and follows != turns.ANSWERS_NOTHING:
        turns.find_turn(state, follows)
    if state.thread and len(state.thread.turns) >= limits.TURNS_PER_THREAD:
        raise Refused("too_large", f"A thread may have at most {limits.TURNS_PER_THREAD:,} turns. Start a new one.")
    if state.thread and len(state.thread.open) >= limits.OPEN_TURNS_PER_THREAD:
        message = f"This thread has {limits.OPEN_TURNS_PER_THREAD} turns waiting. Send the next when one has ended."
        raise Refused("too_many_turns", message, {"retry_ms": 1_000})


def acceptance(state: State, asked: Asked) -> list[LogRecord]:
    assert state.thread is not None
    task = f"turn-{len(state.thread.turns) + 1}"
    while task in state.tasks:
        task += "x"
    posted: TaskPosted = {
        "kind": "task_posted",
        "task": task,
        "title": excerpt(asked.title[: 4 * _TITLE_CHARS], _TITLE_CHARS) or task,
        "queue": TURNS,
        "priority": "normal",
        "assignee": RUNNER,
        "max_attempts": _RUNNERS_PER_TURN,
        "timeout_ms": limits.TIMEOUT_S * 1000,
        "status": "ready",
        **text_fields(state, "body", *asked.input),
    }
    accepted: TurnAccepted = {
        "kind": "turn_accepted",
        "task": task,
        "version": asked.version,
        "variant": asked.variant,
        "key": asked.key,
        "digest": asked.digest,
        **present(follows=asked.follows),
        **text_fields(state, "request", *asked.request),
    }
    return [posted, accepted]


class Handover:
    """Gives a turn to a runner, in one commit. New credentials shut out whoever had it before."""

    def __init__(self, state: State, turn: ThreadTurn, version: Version, now_ms: int, session: str) -> None:
        assert state.thread is not None
        self._state, self._turn, self._version, self._now_ms, self._session = state, turn, version, now_ms, session
        self._before = state.thread.started
        self._credentials: dict[str, dict[str, str]] = {}

    def changes(self, runner: str, ledger: str, allowance: Mapping[str, int], text: str) -> Changes:
        """`text` is the turn's input, for the question that it may answer."""
        state, turn = self._state, self._turn
        is_new, asking = not turn.root, self._asking()
        root = turn.root or (asking.root if asking else turn.number)
        yield [{"kind": "turn_started", "task": turn.task, "root": root, "ledger": ledger, "runner": runner}]
        if is_new:
            if asking and asking.approval:
                yield [self._answer(asking.approval, text)]
            while not asking and (left := turns.leftovers(state)):
                yield left
            yield self._limit("run", allowance)
        yield from self._attach()
        yield from self._enrol(is_new)
        yield from self._claim()

    def ticket(self) -> Answer:
        """What the runner needs, once the changes are made."""
        state, turn = self._state, self._turn
        tokens = [
            {"name": name, TOKENS: {"credentials": credentials, "expires_s": None}}
            for name, credentials in self._credentials.items()
        ]
        return turns.describe_turn(state, turn, whole=True) | {
            "task": turn.task,
            "fence": state.tasks[turn.task].fence,
            "accepted": turn.accepted,
            "session": self._session,
            "born_ms": state.created_ms,
            "agents": tokens,
        }

    def _asking(self) -> ThreadTurn | None:
        """The turn whose question this one answers. Another version could not carry on from its tasks."""
        before, turn = self._before, self._turn
        if before is None or before.approval is None or self._state.approvals[before.approval].decided:
            return None
        return before if before.version == turn.version and turn.follows in (None, before.number) else None

    def _answer(self, approval: int, text: str) -> LogRecord:
        """A caller is not held to the options, since nobody could ask again."""
        asked, typed = self._state.approvals[approval], re.sub(r"[.!]+$", "", text.strip()).casefold()
        answer = next((option for option in asked.options if option.casefold() == typed), text)
        answer = answer.encode()[: limits.INLINE_TEXT_BYTES].decode(errors="ignore")
        about = present(task=asked.task)
        return {"by": RUNNER, "kind": "approval_decided", "approval": approval, "answer": answer, **about}

    def _limit(self, scope: str, amounts: Mapping[str, int]) -> list[LogRecord]:
        budget = self._state.budgets.get(scope) or Budget()
        limit = {unit: budget.spent[unit] + amounts[unit] for unit in UNITS if unit in amounts}
        return [] if limit == budget.limit else [{"kind": "budget_set", "scope": scope, **present(**limit)}]

    def _attach(self) -> Changes:
        """Deploying takes an admin, so a version's space counts as attached by one."""
        state, wanted = self._state, self._version.memory
        assert state.thread is not None
        for space in [each for each in state.spaces if not wanted or each != wanted.space]:
            yield memory.detached(state, space)
        if wanted:
            yield memory.attached(state, wanted.space, Attachment(wanted.scope, state.thread.caller))

    def _enrol(self, is_new: bool) -> Changes:
        state, members = self._state, {each.name: each for each in self._version.members}
        is_another_version = self._before is None or self._before.version != self._turn.version
        for agent in agents.members(state) if is_another_version else ():
            if agent.name != RUNNER and agent.name not in members:
                yield agents.revocation(agent)
        yield self._admit(Member(name=RUNNER, role="operator", grants={}), ("agent",))
        for member in members.values():
            yield self._admit(member, ("agent", "runtime"))
            if is_another_version:
                yield list(self._regrant(member))
            if is_new:
                yield self._limit(f"agent/{member.name}", (member.budget or Limit()).amounts)

    def _admit(self, member: Member, kinds: tuple[str, ...]) -> list[LogRecord]:
        seed = f"{self._state.offset} {self._now_ms} {self._session}"
        credentials = {kind: hashlib.sha256(f"{kind} {seed}".encode()).hexdigest()[:12] for kind in kinds}
        self._credentials[member.name] = credentials
        if (known := self._state.agents.get(member.name)) is None:
            return [{**agents.added(member.name, member.role, credentials), "grants": member.grants}]
        return agents.rotation(known, credentials)

    def _regrant(self, member: Member) -> Iterator[LogRecord]:
        def pairs(grants: Mapping[str, list[str]]) -> set[tuple[str, str]]:
            return {(action, pattern) for action, patterns in grants.items() for pattern in patterns}

        held, wanted = pairs(self._state.agents[member.name].grants), pairs(member.grants)
        for action, pattern in sorted(held - wanted):
            yield {"kind": "grant_removed", "agent": member.name, "action": action, "pattern": pattern}
        for action, pattern in sorted(wanted - held):
            yield {"kind": "grant_added", "agent": member.name, "action": action, "pattern": pattern}

    def _claim(self) -> Changes:
        state, task = self._state, self._state.tasks[self._turn.task]
        if task.status == "claimed":
            yield [claims.released(task, "left")]
        state.live.heard_ms[RUNNER] = state.live.granted_ms[state.offset + 2] = self._now_ms
        attempt, due = task.used + 1, self._now_ms + task.timeout_ms
        yield [
            {"by": RUNNER, "kind": "agent_joined", "agent": RUNNER, "session": self._session},
            {"by": RUNNER, "kind": "task_claimed", "task": task.id, "attempt": attempt, "deadline_ms": due},
        ]
