"""Budgets, in micro-dollars and tokens. Checking a limit and taking from it are one step, so no race can pass it."""

import shlex
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Annotated

from pydantic import Field

from felix_broker.core import limits
from felix_broker.core.agents import find_agent
from felix_broker.core.commands import MAX_SAFE_INTEGER, Command, Count, Key, Line, Name, Timeout, WaitingCommand
from felix_broker.core.errors import Refused
from felix_broker.core.invites import find_invite
from felix_broker.core.lifecycle import find_task
from felix_broker.core.money import RAISE_ADVICE, UNITS, raise_arguments, spoken
from felix_broker.core.records import BudgetSet, LogRecord, SpendReserved, SpendSettled
from felix_broker.core.rules import Answer, Decision, Turn, Wait, decides, denial, folds, present, ticks
from felix_broker.core.state import Agent, Budget, Reservation, State

BUDGET = "budget"
"""The topic for reservations that wait."""

_RESERVATIONS_SEARCHED = 1_000


class AboutBudget(Command):
    agent: Name | None = None
    task: Key | None = None
    invite: Name | None = None

    def resource(self) -> str:
        return self.agent or self.task or self.invite or "run"


class SetBudget(AboutBudget):
    microusd: Count | None = None
    tokens: Count | None = None
    unlimited: bool = False
    """Lift the limits for which no amount is given."""


class ListBudgets(Command):
    cursor: Count = 0
    limit: Annotated[int, Field(ge=1, le=limits.PAGE_ITEMS)] = limits.PAGE_ITEMS


class Reserve(WaitingCommand):
    microusd: Count = 0
    tokens: Count = 0
    task: Key | None = None
    timeout_s: Timeout = 600
    note: Line | None = None
    claimed: bool = False
    """For a call made on a claim's behalf: `task` must be one that the agent holds, and is by default its only one."""
    unpriced: bool = False
    """The call's cost in money is unknown, so no limit in money can cover it."""
    hold_s: Timeout | None = None
    """A promise to name the reservation in a `spend_hold` at least this often."""


class HoldReservations(Command):
    reservations: Annotated[tuple[Count, ...], Field(max_length=limits.RESERVATIONS_PER_AGENT)]


class Settle(Command):
    reservation: Count
    microusd: Count | None = None
    tokens: Count | None = None


def scopes(state: State, agent: str, task: str | None) -> list[str]:
    """The budgets that an agent's spending counts against."""
    invite = state.agents[agent].invite if agent in state.agents else None
    return ["run", f"agent/{agent}", *([f"invite/{invite}"] if invite else []), *([f"task/{task}"] if task else [])]


def describe_budget(state: State, scope: str) -> Answer:
    budget = state.budgets.get(scope) or Budget()
    described: Answer = {"scope": scope}
    for unit in UNITS:
        described |= {f"limit_{unit}": budget.limit.get(unit), f"spent_{unit}": budget.spent[unit]}
        described[f"reserved_{unit}"] = budget.reserved[unit]
    return described


def remaining(state: State, agent: str) -> Answer:
    """What an agent has spent, and the most that it could still reserve, or None where nothing limits it."""
    budgets = [state.budgets[scope] for scope in scopes(state, agent, None) if scope in state.budgets]
    own, answer = state.budgets.get(f"agent/{agent}") or Budget(), Answer()
    for unit in UNITS:
        left = [
            max(budget.limit[unit] - budget.spent[unit] - budget.reserved[unit], 0)
            for budget in budgets
            if unit in budget.limit
        ]
        answer |= {f"spent_{unit}": own.spent[unit], f"left_{unit}": min(left, default=None)}
    return answer


def raise_advice(state: State, scope: str, needs: Mapping[str, int]) -> str:
    options = shlex.join(raise_arguments(describe_budget(state, scope), needs))
    return f"{RAISE_ADVICE} `{state.command_line('budget set', options=options)}`."


def never_fits(state: State, scope: str, amounts: Mapping[str, int]) -> bool:
    """Even if every open reservation came to nothing."""
    budget = state.budgets.get(scope) or Budget()
    return any(budget.spent[unit] + amounts.get(unit, 0) > limit for unit, limit in budget.limit.items())


@decides("run.manage", "closes")
def budget_set(turn: Turn, command: SetBudget) -> Decision:
    scope = _scope(turn.state, command)
    if turn.state.thread and scope == "run":
        message = "A thread's budget is set for each turn, within the daily ones. Change `budget`, and deploy again."
        raise Refused("denied", message, {"resource": scope})
    budget, given = turn.state.budgets.get(scope) or Budget(), present(microusd=command.microusd, tokens=command.tokens)
    if not given and not command.unlimited:
        raise Refused("invalid", "Give a limit in money or in tokens, or lift the limits.")
    for unit, amount in given.items():
        if amount < (used := budget.spent[unit] + budget.reserved[unit]):
            message = f"The {_label(scope)} has already spent or reserved {spoken(used, unit)}. Set at least that."
            raise Refused("conflict", message, describe_budget(turn.state, scope))
    limit = given if command.unlimited else budget.limit | given
    answer = describe_budget(turn.state, scope) | {f"limit_{unit}": limit.get(unit) for unit in UNITS}
    return Decision([{"kind": "budget_set", "scope": scope, **present(**limit)}], answer)


@decides("task.read", "reads", tokens=("agent", "runtime"))
def budget_get(turn: Turn, command: AboutBudget) -> Decision:
    return Decision([], describe_budget(turn.state, _scope(turn.state, command)))


@decides("task.read", "reads")
def budget_list(turn: Turn, command: ListBudgets) -> Decision:
    end = command.cursor + command.limit
    page = [describe_budget(turn.state, scope) for scope in islice(turn.state.budgets, command.cursor, end)]
    return Decision([], {"budgets": page, "cursor": end if end < len(turn.state.budgets) else None})


def _scope(state: State, command: AboutBudget) -> str:
    if sum(map(bool, (command.agent, command.task, command.invite))) > 1:
        raise Refused("invalid", "Name an agent, a task or an invite, and only one.")
    if command.invite:
        return f"invite/{find_invite(state, command.invite).id}"
    if command.agent:
        return f"agent/{find_agent(state, command.agent).name}"
    return f"task/{find_task(state, command.task).id}" if command.task else "run"


def _label(scope: str) -> str:
    kind, _, name = scope.partition("/")
    return f"{kind} {name!r}" if name else kind


@decides("spend.write", tokens=("runtime",))
def spend_reserve(turn: Turn, command: Reserve) -> Decision | Wait:
    state, asked = turn.state, {"microusd": command.microusd, "tokens": command.tokens}
    if state.thread and not state.thread.running:
        raise Refused("denied", "This thread has no turn under way, so nothing can be spent.", {"resource": "run"})
    task = _claimed_task(turn, command.task) if command.claimed else command.task
    if task is not None:
        find_task(state, task)
    _require_countable(state, asked)
    if len(turn.agent.reservations) >= limits.RESERVATIONS_PER_AGENT:
        raise Refused(
            "too_large", f"An agent may have {limits.RESERVATIONS_PER_AGENT:,} reservations open. Settle some."
        )
    budgets = {scope: budget for scope in scopes(state, turn.agent.name, task) if (budget := state.budgets.get(scope))}
    if command.unpriced and (limited := [scope for scope, budget in budgets.items() if "microusd" in budget.limit]):
        message = f"The {_label(limited[0])} has a limit in money, which cannot cover a call whose price is unknown."
        raise Refused("budget_exhausted", message, {"resource": limited[0], "may_yet_fit": False, "unpriced": True})
    short = [
        (budget.spent[unit] + asked[unit] <= limit, scope, unit)
        for scope, budget in budgets.items()
        for unit, limit in budget.limit.items()
        if budget.spent[unit] + budget.reserved[unit] + asked[unit] > limit
    ]
    if short:
        may_yet_fit, scope, unit = min(short)
        if may_yet_fit and turn.may_wait:
            return Wait(BUDGET)
        raise _exhausted(turn, scope, unit, asked, may_yet_fit)
    terms = present(**asked, deadline_ms=turn.now_ms + round(command.timeout_s * 1000), task=task)
    record: SpendReserved = {
        "kind": "spend_reserved",
        "microusd": command.microusd,
        "tokens": command.tokens,
        "deadline_ms": terms["deadline_ms"],
        **present(task=task, note=command.note),
    }
    if command.hold_s is not None:
        record["hold_ms"] = round(command.hold_s * 1000)
    return Decision([record], {"id": state.offset + 1, **terms})


def _claimed_task(turn: Turn, named: str | None) -> str | None:
    agents = _spent_for(turn.state, turn.agent)
    if named is not None:
        if not any(named in agent.claims for agent in agents):
            message = f"{turn.agent.name} holds no claim on {named!r}, so a call cannot be charged to that task."
            raise Refused("denied", message, denial(turn.agent, "task.claim", named).details)
        return named
    return next(iter(agents[0].claims)) if len(agents) == 1 and len(agents[0].claims) == 1 else None


def _spent_for(state: State, agent: Agent) -> list[Agent]:
    """An invite's windows share one key to the proxy, which spends as a further agent that never joins."""
    if agent.invite is None or agent.presence != "new":
        return [agent]
    members = map(state.agents.__getitem__, state.invites[agent.invite].slots.values())
    return [member for member in members if member.presence == "present"]


def _exhausted(turn: Turn, scope: str, unit: str, asked: dict[str, int], may_yet_fit: bool) -> Refused:
    state, budget = turn.state, turn.state.budgets[scope]
    message = (
        f"The {_label(scope)} has a limit of {spoken(budget.limit[unit], unit)}, with "
        f"{spoken(budget.spent[unit], unit)} spent and {spoken(budget.reserved[unit], unit)} reserved, "
        f"so {spoken(asked[unit], unit)} more does not fit. "
    )
    details = describe_budget(state, scope) | {"resource": scope, "may_yet_fit": may_yet_fit, "asked": asked}
    if not may_yet_fit:
        return Refused("budget_exhausted", message + raise_advice(state, scope, asked), details)
    message += "It may once open reservations settle."
    searched = islice(state.reservations.values(), _RESERVATIONS_SEARCHED)
    in_the_way = (each for each in searched if scope in scopes(state, each.agent, each.task))
    if largest := max(in_the_way, key=lambda each: each.amounts[unit], default=None):
        details["held_until_ms"] = largest.deadline_ms
        message += (
            f" The largest is {largest.agent}'s, which holds {spoken(largest.amounts[unit], unit)} until its call "
            f"ends, and at the latest until {_time_of_day(largest.deadline_ms)}, "
            f"in {max(largest.deadline_ms - turn.now_ms, 0) // 60_000 + 1:,} min."
        )
    return Refused("budget_exhausted", message, details)


def _time_of_day(time_ms: int) -> str:
    hours, minutes = divmod(time_ms // 60_000 % 1_440, 60)
    return f"{hours:02}:{minutes:02} UTC"


def _require_countable(state: State, amounts: dict[str, int]) -> None:
    run = state.budgets.get("run") or Budget()
    for unit in UNITS:
        if run.spent[unit] + run.reserved[unit] + amounts[unit] > MAX_SAFE_INTEGER:
            raise Refused("too_large", f"{unit}: a run's total may be at most {MAX_SAFE_INTEGER:,}.", {"field": unit})


@decides(None, "closes", tokens=("runtime",))
def spend_hold(turn: Turn, command: HoldReservations) -> Decision:
    """Says that these calls are still under way."""
    held = turn.agent.reservations.keys() & command.reservations
    turn.state.live.held_ms.update(dict.fromkeys(held, turn.now_ms))
    return Decision([], {})


@decides(None, "closes", tokens=("runtime",))
def spend_settle(turn: Turn, command: Settle) -> Decision:
    """An amount that is not given is charged as it was reserved."""
    record = settlement(turn, command.reservation, present(microusd=command.microusd, tokens=command.tokens))
    return Decision([record], {"id": command.reservation, **{unit: record[unit] for unit in UNITS}})


def settlement(turn: Turn, key: int, cost: dict[str, int] | None, *, estimate: bool = False) -> SpendSettled:
    """Settles one of the sender's reservations: at `cost`, or with None in full and as an estimate."""
    reservation = turn.state.reservations.get(key) or turn.state.estimates.get(key)
    if reservation is None:
        raise Refused(
            "conflict", f"Reservation {key} is not open: its first settlement is final, or it was never made."
        )
    if reservation.agent != turn.agent.name:
        raise Refused("denied", f"Reservation {key} is {reservation.agent}'s.", {"resource": str(key)})
    if cost is None:
        return estimated(reservation, "unmeasured")
    _require_countable(turn.state, reservation.amounts | cost)
    return settled(reservation, reservation.amounts | cost, "unmeasured" if estimate else None)


def estimated(reservation: Reservation, cause: str) -> SpendSettled:
    """Nobody knows what the call cost, so it is charged in full."""
    return settled(reservation, reservation.amounts, cause)


def settled(reservation: Reservation, cost: dict[str, int], cause: str | None = None) -> SpendSettled:
    """With a cause, it is an estimate."""
    return {
        "kind": "spend_settled",
        "reservation": reservation.id,
        "agent": reservation.agent,
        "microusd": cost["microusd"],
        "tokens": cost["tokens"],
        "estimate": cause is not None,
        **present(task=reservation.task, cause=cause),
    }


@ticks
def estimate_overdue_reservations(state: State, now_ms: int) -> Iterator[list[LogRecord]]:
    live = state.live
    for each in list(state.reservations.values()):
        if each.deadline_ms <= now_ms:
            yield [estimated(each, "timeout")]
        elif each.hold_ms and max(live.held_ms.setdefault(each.id, now_ms), live.resumed_ms) + each.hold_ms <= now_ms:
            yield [estimated(each, "lost")]


def _budget(state: State, scope: str, offset: int) -> Budget:
    budget = state.budgets.get(scope) or state.budgets.setdefault(scope, Budget())
    budget.changed = offset
    return budget


@folds
def budget_set_(state: State, record: BudgetSet) -> None:
    _budget(state, record["scope"], record["offset"]).limit = {unit: record[unit] for unit in UNITS if unit in record}
    state.live.wake(BUDGET)
    kind, _, name = record["scope"].partition("/")
    if kind == "task" and (task := state.tasks.get(name)) and task.unfunded:
        task.unfunded = None
        state.live.unsettled[task.id] = None


@folds
def spend_reserved(state: State, record: SpendReserved) -> None:
    amounts, offset = {unit: record[unit] for unit in UNITS}, record["offset"]
    terms = amounts, record["deadline_ms"], record.get("hold_ms", 0)
    reservation = Reservation(offset, record["by"], record.get("task"), *terms)
    state.reservations[offset] = state.agents[reservation.agent].reservations[offset] = reservation
    for scope in scopes(state, reservation.agent, reservation.task):
        budget = _budget(state, scope, offset)
        for unit in UNITS:
            budget.reserved[unit] += amounts[unit]


@folds
def spend_settled(state: State, record: SpendSettled) -> None:
    was_open = record["reservation"] in state.reservations
    reservation = (state.reservations if was_open else state.estimates).pop(record["reservation"])
    state.agents[reservation.agent].reservations.pop(reservation.id, None)
    state.live.held_ms.pop(reservation.id, None)
    if record["estimate"]:
        state.estimates[reservation.id] = reservation._replace(amounts={unit: record[unit] for unit in UNITS})
    for scope in scopes(state, reservation.agent, reservation.task):
        budget = _budget(state, scope, record["offset"])
        for unit in UNITS:
            (budget.reserved if was_open else budget.spent)[unit] -= reservation.amounts[unit]
            budget.spent[unit] += record[unit]
    state.live.wake(BUDGET)
