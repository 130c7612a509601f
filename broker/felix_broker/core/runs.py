"""A run's beginning and end, and the reads that look at it as a whole."""

from itertools import islice
from typing import Annotated

from pydantic import Field

from felix_broker.core import agents, attention, budgets, leases, limits, memory, messages, people
from felix_broker.core.commands import Command, Count, InlineText, Name, WaitingCommand, WithBudget
from felix_broker.core.records import LogRecord, OwnerChanged, RunCreated, RunEnded, RunForked, RunImported
from felix_broker.core.roles import OPERATOR, PERSON
from felix_broker.core.rules import RECORD_RANGE, Answer, Decision, Turn, Wait, decides, folds
from felix_broker.core.state import EVERYTHING, State
from felix_broker.core.task_reads import task_counts

LOG = "log"
"""The topic for reads that follow the log."""

_LISTED_IN_STATUS = 20
_RECORDS_PER_PAGE = 2_000


class AboutRun(Command):
    run: Name


class CreateRun(AboutRun, WithBudget):
    goal: InlineText = ""
    ttl_s: Annotated[float, Field(ge=limits.MIN_TTL_S, le=limits.MAX_TTL_S)] = 15
    rate: Count = limits.COMMANDS_PER_S


class ReadLog(WaitingCommand):
    start: Count = 1
    limit: Annotated[int, Field(ge=1, le=_RECORDS_PER_PAGE)] = _RECORDS_PER_PAGE


def created(command: CreateRun, person: str = "") -> list[LogRecord]:
    ttl_ms = round(command.ttl_s * 1000)
    return [
        {"kind": "run_created", "run": command.run, "goal": command.goal, "ttl_ms": ttl_ms, "rate_per_s": command.rate},
        agents.added(OPERATOR, "operator", {"agent": OPERATOR}),
        *([people.added(person)] if person else []),
        *command.budget_records("run"),
    ]


def describe_run(state: State) -> Answer:
    return {
        "run": state.name,
        "goal": state.goal,
        "ended": state.ended,
        "offset": state.offset,
        "created_ms": state.created_ms,
        "time_ms": state.time_ms,
        "ttl_ms": state.ttl_ms,
        "rate_per_s": state.rate_per_s,
        "tasks": task_counts(state),
        "leases": len(state.leases),
        "board_entries": len(state.board),
        "messages": len(state.senders),
        **attention.summary(state),
        **memory.summary(state),
        **({"fork_of": state.fork_of, "forked_at": state.forked_at} if state.fork_of else {}),
        **({"is_case": True} if state.is_case else {}),
        **{name: amount for name, amount in budgets.describe_budget(state, "run").items() if name != "scope"},
    }


@decides("task.read", "reads")
def run_show(turn: Turn, command: Command) -> Decision:
    named = [each.name for each in turn.state.agents.values() if each.role == PERSON]
    return Decision([], describe_run(turn.state) | ({"people": named} if named else {}))


@decides("run.manage", "closes")
def run_end(turn: Turn, command: Command) -> Decision:
    return Decision([] if turn.state.ended else [{"kind": "run_ended"}], {"run": turn.state.name, "ended": True})


@decides("log.read", "reads")
def log_read(turn: Turn, command: ReadLog) -> Decision | Wait:
    state, start = turn.state, max(command.start, 1)
    if start > state.offset and turn.may_wait and not state.ended:
        return Wait(LOG)
    last = min(state.offset, start + command.limit - 1)
    return Decision([], {"offset": state.offset, "ended": state.ended, RECORD_RANGE: [start, last]})


@decides(None, "reads", tokens=("agent", "runtime"))
def status(turn: Turn, command: Command) -> Decision:
    """All that an agent which has forgotten everything needs in order to carry on."""
    state, agent = turn.state, turn.agent
    others = [each for each in agents.members(state) if each is not agent and not each.revoked]
    others.sort(key=lambda each: each.presence != "present")
    claims = [
        {
            "task": task.id,
            "title": task.title,
            "attempt": task.used + 1,
            "fence": task.fence,
            "deadline_ms": task.due_ms,
        }
        for task in islice(agent.claims.values(), _LISTED_IN_STATUS)
    ]
    answer = {
        "name": agent.name,
        "role": agent.role,
        "run": state.name,
        "goal": state.goal,
        "ended": state.ended,
        "grants": {action: list(patterns) for action, patterns in agent.grants.items()},
        "claims": claims,
        "claim_count": len(agent.claims),
        "leases": [leases.describe_lease(each) for each in islice(agent.leases.values(), _LISTED_IN_STATUS)],
        "lease_count": len(agent.leases),
        "unread": len(agent.unread),
        **messages.open_questions(state, agent, _LISTED_IN_STATUS),
        "budget": budgets.remaining(state, agent.name),
        "teammates": [
            {"name": each.name, "role": each.role, "state": each.state} for each in others[:_LISTED_IN_STATUS]
        ],
        "teammate_count": len(others),
    }
    if spaces := memory.spaces_of(state, agent):
        answer["spaces"] = spaces
    if "task.read" in agent.grants:
        answer["tasks"] = task_counts(state)
    return Decision([], answer)


@folds
def run_created(state: State, record: RunCreated) -> None:
    state.name, state.goal, state.created_ms = record["run"], record["goal"], record["time_ms"]
    state.ttl_ms, state.rate_per_s = record["ttl_ms"], record["rate_per_s"]


@folds
def run_imported(state: State, record: RunImported) -> None:
    _become_another_run(state, record["run"])


def _become_another_run(state: State, name: str) -> None:
    state.name = name
    for key, credential in state.credentials.items():
        state.credentials[key] = credential._replace(valid=key == OPERATOR)
    for invite in state.invites.values():
        invite.revoked = True
    for space in list(state.spaces):
        memory.detach(state, space)


@folds
def run_forked(state: State, record: RunForked) -> None:
    _become_another_run(state, record["run"])
    state.fork_of, state.forked_at, state.is_case = record["source"], record["offset"] - 1, False
    state.created_ms = record["time_ms"]


@folds
def run_ended(state: State, record: RunEnded) -> None:
    state.ended = True
    state.live.wake(EVERYTHING)


@folds
def owner_changed(state: State, record: OwnerChanged) -> None:
    state.owner = record["broker"]
