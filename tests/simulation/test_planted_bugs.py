"""Each bug is planted in the real code, and some seed that passes without it must name it."""

import dataclasses

import pytest

from felix_broker.core import budgets, dispatch, leases, mending
from felix_broker.core.rules import RULES
from felix_broker.service.ownership import SharedOwnership
from felix_broker.service.receipts import Receipts
from felix_broker.service.writer import Writer
from felix_broker.store.views import Views
from tests.simulation.world import simulate

SEEDS = 300


def no_retry_check(patch):
    patch.setattr(Receipts, "find", lambda self, credential, command_id: None)


def answering_before_the_append(patch):
    commit = Writer._commit

    async def hasty(self):
        self._outbox.send()
        await commit(self)

    patch.setattr(Writer, "_commit", hasty)


def serving_without_the_lease(patch):
    patch.setattr(SharedOwnership, "owns", lambda self, run_id: True)


def granting_a_held_lease(patch):
    patch.setattr(leases, "_obstacles", lambda *arguments: {})


def a_budget_check_that_ignores_reservations(patch):
    def decide(turn, command):
        budget = turn.state.budgets["run"]
        reserved, budget.reserved = budget.reserved, dict.fromkeys(budget.reserved, 0)
        try:
            return budgets.spend_reserve(turn, command)
        finally:
            budget.reserved = reserved

    patch.setitem(RULES, "spend_reserve", dataclasses.replace(RULES["spend_reserve"], decide=decide))


def handing_a_task_to_any_agent(patch):
    def ready(turn, queues):
        return (task for task in turn.state.posted if task.status == "ready")

    patch.setattr(dispatch, "_ready", ready)


def no_search_for_cycles(patch):
    patch.setattr(mending, "_chain", lambda *arguments: None)


def sending_a_result_back_twice(patch):
    patch.setattr(mending, "_latest", lambda state, task_id: task_id)


def a_view_that_misses_writes(patch):
    feed = Views.feed

    def forgetful(self, records, state):
        feed(self, [record for record in records if record["kind"] != "board_put"] or [_NOTHING], state)

    patch.setattr(Views, "feed", forgetful)


_NOTHING = {"kind": "nothing", "by": None, "offset": 0}

BUGS = {
    no_retry_check: "doubled write",
    answering_before_the_append: "lost acknowledged write",
    serving_without_the_lease: "stale read",
    granting_a_held_lease: "overlaps",
    a_budget_check_that_ignores_reservations: "run is past its limit in microusd",
    handing_a_task_to_any_agent: "is claimed, but it is for",
    no_search_for_cycles: "is made to wait for itself",
    sending_a_result_back_twice: "is sent back twice",
    a_view_that_misses_writes: "board: differs from the log",
}


@pytest.mark.parametrize("plant", BUGS)
def test_a_planted_bug_is_caught_with_the_right_complaint(plant):
    with pytest.MonkeyPatch.context() as patch:
        plant(patch)
        outcomes = map(simulate, range(SEEDS))
        caught = next((each for each in outcomes if any(BUGS[plant] in problem for problem in each.problems)), None)

    assert caught is not None, f"None of {SEEDS} seeds complained of {BUGS[plant]!r}."
    assert simulate(caught.seed).problems == []
