"""Grants: what an agent may do, and to what. They only allow, and a change applies to the very next command."""

from typing import Annotated, Literal

from pydantic import AfterValidator

from felix_broker.core import globs, limits
from felix_broker.core.agents import AboutAgent, managed, members
from felix_broker.core.commands import AnyCase, Command, Key
from felix_broker.core.errors import Refused
from felix_broker.core.names import suggest
from felix_broker.core.records import GrantChanged, LogRecord
from felix_broker.core.roles import ACTIONS, MEMORY_ACTIONS
from felix_broker.core.rules import Answer, Decision, Turn, decides, folds
from felix_broker.core.state import EVERYTHING, State

_ON_NAMES = ("task.post", "task.claim", "task.manage", "task.read", "message.send", *MEMORY_ACTIONS)
_ON_KEYS = ("board.read", "board.write", "lease.take")


def _check_action(action: str) -> str:
    if action not in ACTIONS:
        raise ValueError(f"the actions are {', '.join(ACTIONS)}.{suggest(action, ACTIONS)}")
    return action


class ChangeGrant(AboutAgent):
    action: Annotated[str, AfterValidator(_check_action), AnyCase]
    pattern: Annotated[Key, AfterValidator(globs.check_pattern)] | None = None

    def resource(self) -> str:
        return f"{self.name} {self.action} {self.pattern or '**'}"

    @property
    def canonical_pattern(self) -> str:
        pattern = self.pattern or "**"
        if self.action in _ON_NAMES:
            return pattern.lower()
        if self.action == "lease.take":
            try:
                return globs.tidy(pattern)
            except ValueError as error:
                raise Refused("invalid", f"pattern: {error}.", {"field": "pattern"}) from None
        if self.action not in _ON_KEYS and pattern != "**":
            raise Refused("invalid", f"pattern: {self.action} applies to the whole run, so it takes none.")
        return pattern


def _change(kind: Literal["grant_added", "grant_removed"], name: str, action: str, pattern: str) -> LogRecord:
    return {"kind": kind, "agent": name, "action": action, "pattern": pattern}


def _answer(name: str, action: str, patterns: list[str]) -> Answer:
    return {"agent": name, "action": action, "patterns": patterns}


@decides("run.manage")
def grant_add(turn: Turn, command: ChangeGrant) -> Decision:
    agent, pattern = managed(turn, command.name), command.canonical_pattern
    patterns = agent.grants.get(command.action, [])
    if pattern in patterns:
        return Decision([], _answer(agent.name, command.action, list(patterns)))
    if len(patterns) >= limits.PATTERNS_PER_GRANT:
        raise Refused("too_large", f"An agent may have at most {limits.PATTERNS_PER_GRANT} patterns for one action.")
    added = _change("grant_added", agent.name, command.action, pattern)
    return Decision([added], _answer(agent.name, command.action, [*patterns, pattern]))


@decides("run.manage", "closes")
def grant_remove(turn: Turn, command: ChangeGrant) -> Decision:
    """One pattern, or with none given the whole action."""
    agent = managed(turn, command.name)
    patterns = agent.grants.get(command.action, [])
    doomed = patterns if command.pattern is None else [command.canonical_pattern]
    if not set(doomed) <= set(patterns):
        raise Refused(
            "not_found",
            f"{agent.name} has {command.action} on {', '.join(patterns) or 'nothing'}, and not as {doomed[0]!r}. "
            "Grants only allow: to narrow one, remove it and add what should remain.",
        )
    records = [_change("grant_removed", agent.name, command.action, pattern) for pattern in doomed]
    return Decision(records, _answer(agent.name, command.action, [each for each in patterns if each not in doomed]))


@decides("log.read", "reads")
def grant_list(turn: Turn, command: Command) -> Decision:
    grants = [
        _answer(agent.name, action, list(patterns))
        for agent in members(turn.state)
        for action, patterns in agent.grants.items()
    ]
    return Decision([], {"grants": grants})


@folds
def grant_added(state: State, record: GrantChanged) -> None:
    state.agents[record["agent"]].grants.setdefault(record["action"], []).append(record["pattern"])
    state.live.wake(EVERYTHING)


@folds
def grant_removed(state: State, record: GrantChanged) -> None:
    grants = state.agents[record["agent"]].grants
    grants[record["action"]].remove(record["pattern"])
    if not grants[record["action"]]:
        del grants[record["action"]]
    state.live.wake(EVERYTHING)
