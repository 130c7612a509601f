"""A ledger is the run that holds a tenant's daily budgets for one day, and counts that day's turns.

A caller is an agent there and a service is a task, so one reservation counts against both.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from felix_broker.core import agents, limits
from felix_broker.core.errors import Refused
from felix_broker.core.money import UNITS, spoken
from felix_broker.core.records import LogRecord, TurnCounted
from felix_broker.core.rules import folds, present
from felix_broker.core.state import Budget, State


class Account(NamedTuple):
    scope: str
    limit: Mapping[str, int]
    title: str
    """As a message names it."""


class Funding(NamedTuple):
    """What a turn asks of the day."""

    caller: str
    service_id: str
    budget: Mapping[str, int]
    accounts: tuple[Account, ...]
    note: str
    """Names the turn, so that it reserves only once."""


class Funds(NamedTuple):
    ledger: str
    amounts: Mapping[str, int]
    bound: str = ""
    """Says what limits them, for a turn that runs out."""


def allowance(state: State, ledger: str, funding: Funding) -> Funds:
    """The lesser of the turn's budget and what each account has left. Raises `Refused` if that is nothing."""
    amounts = dict(funding.budget)
    bound = f"The manifest's `budget` for one turn is {' and '.join(spoken(amounts[unit], unit) for unit in amounts)}."
    for account in funding.accounts:
        budget = state.budgets.get(account.scope) or Budget()
        for unit, limit in account.limit.items():
            if unit not in amounts:
                raise Refused("budget_exhausted", without_a_budget(account.title, "the service"))
            if (left := limit - budget.spent[unit] - budget.reserved[unit]) <= 0:
                raise _exhausted(account, unit, may_yet_fit=budget.spent[unit] < limit)
            if left < amounts[unit]:
                amounts[unit] = left
                bound = f"{_daily(account, unit)}, of which {spoken(left, unit)} was free. It renews at 00:00 UTC."
    return Funds(ledger, amounts, bound)


def without_a_budget(title: str, service: str) -> str:
    problem = f"{title} has a daily budget, and {service} has no `budget` for one turn to reserve from it."
    return f"{problem} Give its manifest one, and deploy it again."


def _daily(account: Account, unit: str) -> str:
    return f"{account.title} has a daily budget of {spoken(account.limit[unit], unit)}"


def _exhausted(account: Account, unit: str, *, may_yet_fit: bool) -> Refused:
    end = "turns under way hold the rest of it. Try again" if may_yet_fit else "it is spent. It renews at 00:00 UTC"
    return Refused("budget_exhausted", f"{_daily(account, unit)}, and {end}.", {"may_yet_fit": may_yet_fit})


def reserving(state: State, funding: Funding, amounts: Mapping[str, int], now_ms: int) -> Iterator[list[LogRecord]]:
    """The reservation is the last record."""
    if funding.caller not in state.agents:
        yield [{**agents.added(funding.caller, "viewer", {}), "grants": {}}]
    for account in funding.accounts:
        if (state.budgets.get(account.scope) or Budget()).limit != account.limit:
            yield [{"kind": "budget_set", "scope": account.scope, **present(**account.limit)}]
    yield [
        {
            "by": funding.caller,
            "kind": "spend_reserved",
            "task": funding.service_id,
            "microusd": amounts.get("microusd", 0),
            "tokens": amounts.get("tokens", 0),
            "deadline_ms": now_ms + limits.TIMEOUT_S * 1000,
            "note": funding.note,
        }
    ]


def spent(state: State, scope: str) -> dict[str, int]:
    return {f"spent_{unit}": (state.budgets.get(scope) or Budget()).spent[unit] for unit in UNITS}


@folds
def turn_counted(state: State, record: TurnCounted) -> None:
    counts = state.traffic.setdefault((record["service_id"], record["version"]), Counter())
    counts.update({"turns": 1, record["outcome"]: 1})
    counts.update({name: record[name] for name in ("duration_ms", *UNITS)})
