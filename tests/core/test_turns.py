import random
from collections import Counter

import pytest

from felix_broker.core.checker import Checker
from felix_broker.core.names import RUNNER
from felix_broker.core.roles import OPERATOR, ROLES
from tests.core.invariants import replay_equals_the_live_state
from tests.core.thread import ThreadSwarm


@pytest.mark.parametrize("role", ROLES)
def test_no_member_can_speak_for_the_runner_or_change_a_turn_or_its_budget(role):
    thread = ThreadSwarm(role)
    thread.accept()
    thread.hand_over()
    thread.accept()
    thread.join("me")
    claim = {"task": "turn-1", "fence": thread.state.tasks["turn-1"].fence}

    for op, arguments in [
        ("turn_delta", claim | {"at": 0, "text": "Planted"}),
        ("turn_finish", claim | {"result": "Planted"}),
        ("task_complete", claim | {"result": "Planted"}),
        ("task_update", {"task": "turn-2", "body": "Planted"}),
        ("budget_set", {"microusd": 10**9}),
    ]:
        assert not isinstance(thread.send("me", op, **arguments), dict), op
    thread.send("me", "task_claim", task="turn-2")
    assert thread.status("turn-2") == "ready"
    reads = [
        isinstance(thread.send("me", op, **more), dict)
        for op, more in (("turn_follow", {"turn": 1}), ("turn_list", {}))
    ]

    assert reads == [role in ("viewer", "operator")] * 2
    assert isinstance(thread.send("me", "turn_cancel", turn=1), dict) == (role == "operator")


@pytest.mark.parametrize("seed", range(60))
def test_each_turn_ends_once_and_spends_only_its_allowance_whatever_happens(seed):
    rng, thread, runners = random.Random(seed), ThreadSwarm(), []

    def hand_over():
        waiting = next(iter(thread.state.thread.open), None)
        if waiting and thread.state.tasks[waiting].status == "ready" and not thread.state.reservations:
            runners.append(thread.hand_over(100))

    def spend():
        if isinstance(made := thread.send("me", "spend_reserve", token="runtime", microusd=40), dict):
            thread.must("me", "spend_settle", token="runtime", reservation=made["id"], microusd=40)

    thread.accept()
    hand_over()
    moves = [
        *[hand_over, spend] * 4,
        thread.accept,
        lambda: rng.choice(runners[-3:])("turn_finish", result="An answer"),
        lambda: rng.choice(runners[-3:])("turn_finish", result="It broke.", code="swarm_failed"),
        lambda: rng.choice(runners[-3:])("turn_delta", at=0, text="An"),
        lambda: thread.send(OPERATOR, "turn_cancel", turn=rng.randint(1, len(thread.state.thread.turns))),
        lambda: thread.advance(20_000, silent=[RUNNER]),
        thread.restart,
    ]
    for _ in range(150):
        rng.choice(moves)()
    thread.must(OPERATOR, "run_end")

    assert sorted(each["task"] for each in thread.records("turn_ended")) == sorted(
        each["task"] for each in thread.records("turn_accepted")
    )
    spent, running = Counter(), None
    for record in thread.log:
        if record["kind"] == "turn_started":
            running = record["task"]
        elif record["kind"] == "turn_ended" and record["task"] == running:
            running = None
        spent[running] += record["microusd"] if record["kind"] == "spend_settled" else 0
    assert not spent[None] and max(spent.values()) <= 100
    assert problems(thread.log) == []
    replay_equals_the_live_state(thread)


def problems(log):
    checker = Checker()
    checker.read(log)
    return checker.problems


def test_the_checker_finds_a_turn_that_ends_twice():
    thread = ThreadSwarm()
    thread.accept()
    thread.hand_over()("turn_finish", result="An answer")

    again = thread.records("turn_ended")[0] | {"offset": len(thread.log) + 1}

    assert "ends, but is not open" in problems([*thread.log, again])[0]
