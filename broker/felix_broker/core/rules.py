"""The shape of a rule, and the tables in which each concern lists its own.

A rule (`@decides`) looks at the state and returns records with an answer, asks to wait, or refuses. It changes nothing
that the log holds. A fold (`@folds`) applies one record, whatever it says. A follow-up is the writer's own command:
`@follows` runs after every change and `@ticks` as time passes, from `machine.first_due_ms` on. Each list that one
yields is folded before it resumes.
"""

from collections.abc import Callable, Container, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar, get_type_hints

from felix_broker.core import globs
from felix_broker.core.commands import Command
from felix_broker.core.errors import Refused
from felix_broker.core.fields import present as present
from felix_broker.core.records import LogRecord
from felix_broker.core.state import Agent, State

Record = Mapping[str, Any]
"""A record of any kind or version, for code that stores records or reads them without their declarations."""
Answer = dict[str, Any]

# Marks in an answer, which the service replaces on the way out. No name or key can start with a NUL.
FROM_RECORDS = "\0from"
"""A list of offsets: add the fields that `CARRIED` lists for each of those records."""
RECORD_RANGE = "\0range"
"""A first and a last offset: add those records, or as many as fit in a page, as `records`."""
TOKENS = "\0tokens"
"""An agent's credentials: add its signed tokens, which must never enter the log."""

CARRIED: dict[str, tuple[str, ...]] = {}
_REPLACING = "task_updated"


def carry(record: Record, answer: Answer) -> None:
    """Adds a record's `CARRIED` fields. An update's take the place of the post's, which may hold a text differently."""
    replaces = record["kind"] == _REPLACING
    for name in CARRIED[record["kind"]]:
        if name in record:
            answer[name] = record[name]
        elif replaces:
            answer.pop(name, None)


class Decision(NamedTuple):
    records: list[LogRecord]
    answer: Answer | Refused


class Wait(NamedTuple):
    """Decide again when `topic` is woken, and a last time when the caller's patience ends."""

    topic: Hashable
    peers: Hashable = None
    """Calls with the same peers are served in order: while one must wait, so must those behind it."""
    for_offer: bool = False
    """A task is claimable and its offer is on the way, so this wait outlasts the caller's."""


class Visit(NamedTuple):
    """The call is allowed, and needs something that no run holds. The service goes for it, beside the writer."""

    request: object
    conclude: Callable[[State, Answer], Decision]
    """Takes the state as it is by then, and what was found."""


@dataclass(slots=True)
class Turn:
    """Everything that a rule may look at."""

    state: State
    now_ms: int
    agent: Agent
    session: str | None
    command_id: str
    may_wait: bool
    offered: Container[int] | None
    """The offers that have come through the task stream, or None to go by the state alone."""

    def may(self, action: str, resource: str) -> bool:
        return may(self.agent, action, resource)

    def require(self, action: str, resource: str) -> None:
        if not self.may(action, resource):
            raise denial(self.agent, action, resource)


def may(agent: Agent, action: str, resource: str) -> bool:
    patterns = agent.grants.get(action, ())
    return "**" in patterns or any(globs.covers(pattern, resource) for pattern in patterns)


def denial(agent: Agent, action: str, resource: str | None) -> Refused:
    patterns = agent.grants.get(action)
    if patterns:
        message = f"{agent.name} has {action} only on {', '.join(patterns[:8])}, not on {resource!r}."
    else:
        message = f"{agent.name} ({agent.role}) does not have {action}."
    # No record has given a person their grants.
    advice = "That comes with a user's role." if not agent.changed else "Only an operator can grant it."
    return Refused("denied", f"{message} {advice}", {"action": action, "resource": resource})


@dataclass(frozen=True, slots=True)
class Rule:
    model: type[Command]
    decide: Callable[[Turn, Any], Decision | Wait | Visit]
    action: str | None
    """A grant that the sender needs on something. The rule itself checks on what."""
    effect: str
    """`opens` is under every limit; `closes` winds something up and is exempt; `reads` also works after the end."""
    tokens: Sequence[str]


Fold = Callable[[State, Any], None]
FollowUp = Callable[[State, int], Iterator[list[LogRecord]]]

RULES: dict[str, Rule] = {}
FOLDS: dict[str, Fold] = {}
FOLLOW_UPS: list[FollowUp] = []
TICKS: list[FollowUp] = []

D = TypeVar("D", bound=Callable[[Turn, Any], Decision | Wait | Visit])
F = TypeVar("F", bound=Fold)


def decides(action: str | None, effect: str = "opens", tokens: Sequence[str] = ("agent",)) -> Callable[[D], D]:
    """Registers a rule under its function's name, for the type of its `command` argument."""

    def register(decide: D) -> D:
        RULES[decide.__name__] = Rule(get_type_hints(decide)["command"], decide, action, effect, tokens)
        return decide

    return register


def folds(fold: F) -> F:
    """Registers a fold under its function's name. A last `_` sets it apart from a rule."""
    FOLDS[fold.__name__.removesuffix("_")] = fold
    return fold


def follows(follow_up: FollowUp) -> FollowUp:
    FOLLOW_UPS.append(follow_up)
    return follow_up


def ticks(follow_up: FollowUp) -> FollowUp:
    TICKS.append(follow_up)
    return follow_up
