"""Leases that come and go with a claim."""

import pytest

from felix_broker.core.roles import OPERATOR


@pytest.mark.parametrize("ending", ["done", "failed", "released", "cancelled", "timeout", "lost", "left"])
def test_a_tasks_leases_come_with_its_claim_and_go_however_it_ends(swarm, ending):
    swarm.post("t", leases=["src/**"], timeout_s=60)
    claim = swarm.claim("w1")
    swarm.queue_for("w2", "src/a.py")
    assert swarm.state.leases[claim.lease_fence].task == "t"
    assert swarm.leased == [("w1", "src/**")]
    {
        "done": lambda: swarm.complete(claim),
        "failed": lambda: swarm.fail(claim),
        "released": lambda: swarm.about(claim, "task_release"),
        "cancelled": lambda: swarm.cancel("t"),
        "timeout": lambda: swarm.advance(60_000),
        "lost": lambda: swarm.let_lapse("w1"),
        "left": lambda: swarm.must("w1", "leave"),
    }[ending]()

    assert swarm.leased == [("w2", "src/a.py")]
    assert swarm.log[-2]["cause"] == ending


def test_a_tasks_lease_cannot_be_released_or_broken_apart_from_its_claim(swarm):
    swarm.post("t", leases="a")
    claim = swarm.claim("w1")

    assert swarm.release("w1") == swarm.release("w1", "a") == []
    assert swarm.send(OPERATOR, "lease_break", fence=claim.lease_fence).code == "conflict"


def test_a_task_whose_leases_are_held_is_passed_over_until_they_are_free(swarm):
    swarm.take("w1", "a")
    swarm.post("first", leases="a", priority="high")
    swarm.post("second")

    assert swarm.claim("w2").task == "second"
    assert "w1" in swarm.must("w2", "task_claim", task="first")["why"]
    waiting = swarm.park("w2", "task_claim")
    swarm.release("w1")
    assert waiting.answer["claims"][0]["task"] == "first"


def test_a_claim_does_not_jump_the_line_for_a_lease(swarm):
    swarm.take("w1", "a")
    waiting = swarm.queue_for("w2", "a", "b")
    swarm.post("t", leases="b")
    swarm.join("w3")
    claiming = swarm.park("w3", "task_claim")

    assert claiming.answer is None
    swarm.abandon(waiting.job)
    assert claiming.answer["claims"][0]["task"] == "t"


def test_a_wait_for_a_named_task_ends_when_that_is_cancelled(swarm):
    swarm.take("w1", "a")
    swarm.post("t", leases="a")
    swarm.post("other")
    swarm.join("w2")
    waiting = swarm.park("w2", "task_claim", task="t")
    swarm.cancel("t")

    assert waiting.answer["claims"] == []


def test_two_tasks_with_overlapping_leases_never_run_together_even_for_one_agent(swarm):
    swarm.post("one", leases="src/**")
    swarm.post("two", leases="src/a.py")
    first = swarm.claim("w1", limit=5)

    assert swarm.status("two") == "ready"
    assert swarm.claim("w1") is None
    swarm.complete(first)
    assert swarm.claim("w1").task == "two"


def test_an_agents_own_lease_and_its_tasks_do_not_block_each_other(swarm):
    swarm.take("w1", "src/a.py")
    swarm.post("t", leases="src/**")
    claim = swarm.claim("w1")
    swarm.take("w1", "src/b.py")
    swarm.complete(claim)

    assert swarm.leased == [("w1", "src/a.py"), ("w1", "src/b.py")]


@pytest.mark.parametrize(("who", "key"), [("w2", "docs"), ("w1", "src/a.py")])
def test_a_lapsed_claim_may_finish_if_nobody_else_took_its_leases(swarm, who, key):
    swarm.post("t", leases="src/**")
    claim = swarm.claim("w1")
    swarm.let_lapse("w1")
    swarm.take(who, key)

    assert swarm.complete(claim, "late")["status"] == "done"


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("by", ["a lease", "a shared lease", "another's task", "its own other task"])
def test_a_late_result_is_refused_once_its_leases_were_retaken_even_if_they_are_free_again(swarm, by, restart):
    swarm.post("t", leases="src/**")
    swarm.post("other", leases="src/a.py")
    claim = swarm.claim("w1")
    swarm.let_lapse("w1")
    if restart:
        swarm.restart()
    if "lease" in by:
        swarm.take("w2", "src/a.py", shared="shared" in by)
        swarm.release("w2")
    else:
        swarm.complete(swarm.claim("w1" if "own" in by else "w2", task="other"))

    assert not swarm.about(claim, "claim_check")["worth_finishing"]
    assert swarm.complete(claim, "late").code == "claim_lost"
    assert swarm.records("task_duplicate")[0]["result"] == "late"
    assert swarm.status("t") == "ready"
