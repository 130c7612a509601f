import pytest

from felix_broker.core.commands import MAX_SAFE_INTEGER
from felix_broker.core.money import UNITS, dollars, parse_dollars, spoken
from felix_broker.core.roles import OPERATOR


@pytest.fixture
def run(swarm):
    """Two workers and a limit of 100 micro-dollars."""
    swarm.join("w1")
    swarm.join("w2")
    swarm.must(OPERATOR, "budget_set", microusd=100)
    return swarm


def reserve(swarm, who, microusd=0, **arguments):
    return swarm.send(who, "spend_reserve", token="runtime", microusd=microusd, **arguments)


def queue(swarm, who, microusd):
    return swarm.park(who, "spend_reserve", token="runtime", microusd=microusd)


def settle(swarm, who, reservation, microusd=None):
    return swarm.send(who, "spend_settle", token="runtime", reservation=reservation["id"], microusd=microusd)


def used(swarm, **budget):
    budget = swarm.must(OPERATOR, "budget_get", **budget)
    return budget["spent_microusd"], budget["reserved_microusd"]


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize(("budget", "scope"), [({}, "run"), ({"agent": "w1"}, "agent/w1"), ({"task": "t"}, "task/t")])
def test_a_reservation_is_granted_only_if_spent_reserved_and_asked_fit(run, budget, scope, unit):
    run.post("t")
    run.claim("w1")
    run.must(OPERATOR, "budget_set", **budget, **{unit: 10})
    settle(run, "w1", reserve(run, "w1", task="t", **{unit: 3}))
    reserve(run, "w1", task="t", **{unit: 3})
    refusal = reserve(run, "w1", task="t", **{unit: 5})

    assert (refusal.code, refusal.details["scope"]) == ("budget_exhausted", scope)
    assert run.log[-1].items() >= {"kind": "refused", "by": "w1", "code": "budget_exhausted"}.items()
    assert reserve(run, "w1", task="t", **{unit: 4})[unit] == 4


def test_limits_given_with_an_agent_or_a_task_bind_only_that_one(run):
    run.must(OPERATOR, "agent_add", name="w3", role="worker", budget_microusd=5)
    run.post("t", budget_microusd=7)
    run.claim("w1")

    assert reserve(run, "w3", 6).code == reserve(run, "w1", 8, task="t").code == "budget_exhausted"
    assert reserve(run, "w1", 97)["microusd"] == 97
    assert run.must("w3", "status")["budget"]["left_microusd"] == 3


@pytest.mark.parametrize(("cost", "spent"), [(10, 10), (0, 0), (None, 60), (150, 150)])
def test_a_call_is_charged_what_it_cost_even_if_that_is_more(run, cost, spent):
    reservation = reserve(run, "w1", 60)
    settle(run, "w1", reservation, cost)

    assert used(run) == used(run, agent="w1") == (spent, 0)
    assert settle(run, "w1", reservation, 1).code == "conflict"


def test_only_its_owner_settles_a_reservation(run):
    assert settle(run, "w2", reserve(run, "w1", 60), 0).code == "denied"
    assert used(run) == (0, 60)


def test_a_caller_blocked_only_by_open_reservations_waits_for_them(run):
    first = reserve(run, "w1", 80)
    fits_later, never_fits = queue(run, "w2", 50), queue(run, "w2", 95)
    assert queue(run, "w2", 101).answer.code == "budget_exhausted"
    assert fits_later.answer is never_fits.answer is None
    settle(run, "w1", first, 10)

    assert fits_later.answer["microusd"] == 50
    assert never_fits.answer.code == "budget_exhausted"


@pytest.mark.parametrize("change", [{"microusd": 130}, {"unlimited": True}])
def test_raising_a_limit_wakes_a_waiter(run, change):
    reserve(run, "w1", 80)
    waiting = queue(run, "w2", 50)
    run.must(OPERATOR, "budget_set", microusd=129)
    assert waiting.answer is None
    run.must(OPERATOR, "budget_set", **change)

    assert waiting.answer["microusd"] == 50


def test_a_limit_cannot_go_below_what_is_used_and_leaves_the_other_unit_alone(run):
    reserve(run, "w1", 80)

    assert run.send(OPERATOR, "budget_set", microusd=79).code == "conflict"
    assert run.must(OPERATOR, "budget_set", tokens=5)["limit_microusd"] == 100


@pytest.mark.parametrize("cause", ["timeout", "lost", "run_ended"])
def test_an_unsettled_reservation_is_charged_in_full_until_the_first_true_figure(run, cause):
    reservation = reserve(run, "w1", 60, timeout_s=30)
    {
        "timeout": lambda: run.advance(30_000),
        "lost": lambda: run.let_lapse("w1"),
        "run_ended": lambda: run.must(OPERATOR, "run_end"),
    }[cause]()
    run.restart()

    assert [(each["estimate"], each["cause"]) for each in run.records("spend_settled")] == [(True, cause)]
    assert used(run) == (60, 0)
    settle(run, "w1", reservation, 7)
    assert settle(run, "w1", reservation, 1).code == "conflict"
    assert used(run) == used(run, agent="w1") == (7, 0)


def test_a_reservation_made_after_its_agent_was_lost_stays_open_across_a_restart(run):
    run.let_lapse("w1")
    reserve(run, "w1", 60)
    run.restart()

    assert used(run) == (0, 60)


def test_no_total_grows_past_what_json_readers_can_hold(run):
    reserve(run, "w1", tokens=MAX_SAFE_INTEGER)

    assert reserve(run, "w2", tokens=1).code == "too_large"


AMOUNTS = {"$0.00": 0, "$0.000001": 1, "$0.10": 100_000, "$2.505": 2_505_000, "$1,234,567.00": 1_234_567_000_000}


@pytest.mark.parametrize(("text", "microusd"), AMOUNTS.items())
def test_an_amount_is_written_exactly_and_reads_back(text, microusd):
    assert dollars(microusd) == spoken(microusd, "microusd") == text
    assert parse_dollars(text) == microusd


@pytest.mark.parametrize(
    ("text", "microusd"), [("2", 2_000_000), (" $ 2.5 ", 2_500_000), (".07", 70_000), ("8.2", 8_200_000)]
)
def test_an_amount_may_be_typed_in_the_usual_ways(text, microusd):
    assert parse_dollars(text) == microusd


@pytest.mark.parametrize("text", ["", "$", ".", "-1", "2,50", "0,500", "1e3", "nan", "0.0000001", "2 USD", "\u0663"])
def test_anything_else_is_not_an_amount(text):
    with pytest.raises(ValueError, match=r"such as 2\.50"):
        parse_dollars(text)


def test_a_held_reservation_lasts_while_it_is_named_and_through_a_restart_but_no_longer(swarm):
    swarm.add("w1")
    held = swarm.must("w1", "spend_reserve", token="runtime", microusd=50, timeout_s=3_600, hold_s=8)["id"]
    for _ in range(10):
        swarm.jump(5_000)
        swarm.must("w1", "spend_hold", token="runtime", reservations=[held])
    swarm.restart(60_000)
    swarm.jump(0)
    swarm.jump(7_000)
    assert swarm.records("spend_settled") == []

    swarm.jump(1_000)

    assert [(each["microusd"], each["cause"]) for each in swarm.records("spend_settled")] == [(50, "lost")]


def test_a_refusal_says_what_is_held_and_until_when(swarm):
    swarm.add("w1")
    swarm.must(OPERATOR, "budget_set", microusd=150_000)
    swarm.must("w1", "spend_reserve", token="runtime", microusd=100_000, timeout_s=3_690)

    refusal = swarm.send("w1", "spend_reserve", token="runtime", microusd=100_000)

    assert "w1's, which holds $0.10" in refusal.message and "09:01 UTC, in 62 min" in refusal.message


def test_a_partial_estimate_gives_way_to_the_true_cost(swarm):
    swarm.add("w1")
    held = swarm.must("w1", "spend_reserve", token="runtime", microusd=50)["id"]
    swarm.must("w1", "model_call_log", token="runtime", reservation=held, model="m", microusd=20, estimate=True)
    assert swarm.must(OPERATOR, "budget_get")["spent_microusd"] == 20

    swarm.must("w1", "spend_settle", token="runtime", reservation=held, microusd=5)

    assert swarm.must(OPERATOR, "budget_get")["spent_microusd"] == 5
