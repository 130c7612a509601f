import pytest

from felix_broker.core.roles import OPERATOR


def fail_once(swarm, name, task="job", reason="no quota"):
    swarm.fail(swarm.claim(name, task=task), reason)


def test_a_retry_goes_to_another_agent_even_from_behind_in_the_line(swarm):
    swarm.post("job")
    fail_once(swarm, "w1")
    swarm.join("w2")
    first, second = swarm.park("w1", "task_claim"), swarm.park("w2", "task_claim")

    swarm.advance(1_000)

    assert first.answer is None
    assert second.answer["claims"][0]["task"] == "job"


def test_a_retry_waits_for_an_agent_that_is_busy_while_its_last_holder_takes_other_work(swarm):
    for task in ("long", "job"):
        swarm.post(task)
    long = swarm.claim("w2")
    fail_once(swarm, "w1")
    swarm.advance(60_000)
    swarm.post("new")

    assert swarm.claim("w1").task == "new"
    assert "left to another" in swarm.must("w1", "task_claim")["why"]
    swarm.complete(long)
    assert swarm.claim("w1") is None
    assert swarm.claim("w2").task == "job"


@pytest.mark.parametrize("other", ["leaves", "stops asking", "takes another queue", "loses its grant"])
def test_a_retry_comes_back_once_nobody_else_will_take_it(swarm, other):
    swarm.claim("w2", queue="elsewhere" if other == "takes another queue" else None)
    swarm.post("job")
    fail_once(swarm, "w1")
    waiting = swarm.park("w1", "task_claim")
    if other == "leaves":
        swarm.must("w2", "leave")
    elif other == "loses its grant":
        swarm.grant("w2", "task.claim", "elsewhere")

    swarm.advance(1_000)
    if other == "stops asking":
        assert waiting.answer is None
        swarm.advance(5_000)

    assert waiting.answer["claims"][0]["attempt"] == 2


def test_agents_that_have_both_failed_a_task_do_not_leave_it_to_each_other(swarm):
    swarm.post("job")
    for name in ("w1", "w2"):
        swarm.fail(swarm.claim(name))
        swarm.advance(2_000)

    assert swarm.claim("w2").attempt == 3


def test_an_agent_that_fails_everything_leaves_retries_to_one_that_does_not(swarm):
    for task in ("a", "b", "c"):
        swarm.post(task, max_attempts=1)
        fail_once(swarm, "broken", task)
    swarm.claim("healthy")
    swarm.post("job")
    fail_once(swarm, "w1")
    swarm.advance(1_000)

    assert swarm.claim("broken") is None
    assert swarm.claim("healthy").task == "job"


def test_a_claim_tells_how_the_earlier_ones_ended(swarm):
    swarm.post("job", max_attempts=5)
    claim = swarm.claim("w1")
    for note in ("began", "halfway", None):
        swarm.about(claim, "task_extend", note=note)
    swarm.fail(claim, "x" * 4_000)
    swarm.advance(1_000)
    swarm.about(swarm.claim("w2"), "task_release")
    swarm.claim("w3")
    swarm.let_lapse("w3")

    first, second = swarm.claim("w4").previous_attempts

    assert first == {"agent": "w1", "cause": "failed", "reason": "x" * 4_000, "note": "halfway"}
    assert (second["agent"], second["note"], "not heard from" in second["reason"]) == ("w3", None, True)


def test_a_task_whose_own_budget_is_out_waits_for_a_raise_and_uses_no_attempt(swarm):
    swarm.post("job", budget_microusd=10)
    swarm.about(swarm.claim("w1"), "task_release", needs={"microusd": 50})
    swarm.restart()

    assert swarm.claim("w1") is None
    assert "`agents-tool budget set test 1.00 --task job`" in swarm.task("job")["why"]
    swarm.must(OPERATOR, "budget_set", task="job", microusd=100)
    claim = swarm.claim("w1")
    assert claim.attempt == 1
    assert swarm.about(claim, "task_release", needs={"microusd": 50})["status"] == "ready"
