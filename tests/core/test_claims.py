import pytest

from felix_broker.core.rules import Wait
from tests.core.swarm import TTL_MS


def test_a_claim_carries_the_task_and_its_fence_is_its_offset(swarm):
    swarm.post("a", body="Do it.", meta={"n": 1})
    claim = swarm.claim("w1")

    assert (claim.task, claim.attempt, claim.body, claim.meta) == ("a", 1, "Do it.", {"n": 1})
    assert claim.fence == swarm.records("task_claimed")[0]["offset"]
    assert swarm.claim("w2") is None


def test_tasks_go_out_by_priority_and_then_by_age_across_queues(swarm):
    swarm.post("low", priority="low")
    swarm.post("first", queue="x")
    swarm.post("second", queue="y")
    swarm.post("third", queue="x")
    swarm.post("high", priority="HIGH", queue="y")

    assert [swarm.claim("w1").task for _ in range(5)] == ["high", "first", "second", "third", "low"]


def test_a_claim_can_name_a_queue_or_a_task(swarm):
    swarm.post("a")
    swarm.post("b")
    swarm.post("c", queue="review")

    assert swarm.claim("w1", queue="Review").task == "c"
    assert swarm.claim("w1", queue="review") is None
    assert swarm.claim("w1", task="b").task == "b"
    assert swarm.must("w1", "task_claim", task="b")["why"] == "It is claimed."


def test_a_claim_waits_only_if_asked_to(swarm):
    assert swarm.claim("w1") is None
    assert isinstance(swarm.send("w1", "task_claim", wait_s=5), Wait)
    assert swarm.claim("w1", wait_s=5, patient=False) is None
    assert swarm.must("w1", "task_claim", wait_s=5, until_idle=True)["idle"]


def test_a_claim_never_finds_nothing_while_an_offer_is_on_its_way(swarm):
    swarm.post("a")
    swarm.join("w1")

    assert swarm.send("w1", "task_claim", offered=set(), patient=False).for_offer
    assert swarm.claim("w1", offered={swarm.records("task_posted")[0]["offset"]}).task == "a"


def test_a_timeout_ends_a_claim_whose_process_still_heartbeats(swarm):
    swarm.post("a", timeout_s=60)
    claim = swarm.claim("w1")
    swarm.advance(59_999)
    assert swarm.status("a") == "claimed"
    swarm.advance(1)

    assert swarm.task("a")["attempts"][0]["cause"] == "timeout"
    assert not swarm.about(claim, "claim_check")["worth_finishing"]
    assert swarm.claim("w2").attempt == 2


def test_extending_moves_the_timeout_and_notes_progress(swarm):
    swarm.post("a", timeout_s=60)
    claim = swarm.claim("w1")
    swarm.advance(50_000)
    swarm.about(claim, "task_extend", seconds=100, note="half way")
    swarm.advance(99_999)
    assert swarm.status("a") == "claimed"
    swarm.advance(1)

    assert swarm.status("a") == "ready"
    assert swarm.records("task_extended")[0]["note"] == "half way"


def test_a_failure_uses_an_attempt_and_backs_off_for_longer_each_time(swarm):
    swarm.post("a")
    for attempt, back_off_ms in [(1, 1_000), (2, 2_000)]:
        claim = swarm.claim("w1")
        assert claim.attempt == attempt
        swarm.fail(claim, "no")
        swarm.advance(back_off_ms - 1)
        assert swarm.claim("w1") is None
        assert "backing off" in swarm.task("a")["why"]
        swarm.advance(1)

    assert swarm.fail(swarm.claim("w1"))["status"] == "dead"


def test_a_failure_with_no_retry_is_final(swarm):
    swarm.post("a")
    swarm.fail(swarm.claim("w1"), "hopeless", retry=False)

    assert swarm.status("a") == "dead"


def test_a_release_uses_no_attempt_and_does_not_back_off(swarm):
    swarm.post("a", max_attempts=1)
    swarm.about(swarm.claim("w1"), "task_release")

    assert swarm.claim("w2").attempt == 1


def test_a_task_that_kills_its_workers_is_dead_with_each_cause_and_can_be_requeued(swarm):
    swarm.post("poison")
    swarm.fail(swarm.claim("w1"), "out of memory")
    swarm.advance(1_000)
    for name in ("w2", "w3"):
        swarm.claim(name)
        swarm.let_lapse(name)

    causes = [(each["agent"], each["cause"], each["reason"]) for each in swarm.task("poison")["attempts"]]
    assert causes == [("w1", "failed", "out of memory"), ("w2", "lost", ""), ("w3", "lost", "")]
    assert swarm.status("poison") == "dead"
    swarm.requeue("poison")
    assert swarm.claim("w4").attempt == 1


def test_a_superseded_worker_cannot_record_a_result(swarm):
    swarm.post("a")
    first = swarm.claim("w1")
    swarm.let_lapse("w1")
    second = swarm.claim("w2")

    for op in ("task_complete", "task_fail", "task_extend", "task_release"):
        refusal = swarm.about(first, op)
        assert (refusal.code, refusal.details["holder"]) == ("claim_lost", "w2")
    swarm.complete(second, "fresh")
    assert swarm.results == {"a": "fresh"}


def test_an_old_fence_is_refused_even_from_the_agent_that_holds_the_task_again(swarm):
    swarm.post("a")
    first = swarm.claim("w1")
    swarm.let_lapse("w1")
    second = swarm.claim("w1")

    assert second.fence > first.fence
    assert swarm.complete(first).code == "claim_lost"
    assert swarm.status("a") == "claimed"


def test_the_first_result_wins_and_one_late_result_is_kept(swarm):
    swarm.post("a")
    claim = swarm.claim("w1")
    swarm.complete(claim, "first")

    assert swarm.complete(claim, "second").code == swarm.complete(claim, "third").code == "claim_lost"
    assert swarm.results == {"a": "first"}
    assert [record["result"] for record in swarm.records("task_duplicate")] == ["second"]


@pytest.mark.parametrize("op", ["task_complete", "task_fail", "task_extend", "task_release"])
def test_only_the_agent_that_claimed_a_task_may_report_on_it(swarm, op):
    swarm.post("a")
    claim = swarm.claim("w1")
    swarm.join("w2")

    assert swarm.send("w2", op, task="a", fence=claim.fence).code == "denied"
    assert (swarm.log[-1]["kind"], swarm.log[-1]["by"]) == ("refused", "w2")
    assert swarm.status("a") == "claimed"


@pytest.mark.parametrize("max_attempts", [1, 3])
def test_a_lapsed_claim_may_finish_if_nothing_has_happened_since(swarm, max_attempts):
    swarm.post("a", max_attempts=max_attempts)
    swarm.post("b", after="a")
    claim = swarm.claim("w1")
    swarm.let_lapse("w1")
    swarm.advance(10 * TTL_MS)

    assert swarm.about(claim, "claim_check")["worth_finishing"]
    swarm.complete(claim, "late")
    assert (swarm.results, swarm.status("b")) == ({"a": "late"}, "ready")


@pytest.mark.parametrize("since", ["cancel", "requeue"])
def test_a_lapsed_claim_may_not_finish_a_task_that_was_cancelled_or_requeued(swarm, since):
    swarm.post("a", max_attempts=1)
    claim = swarm.claim("w1")
    swarm.let_lapse("w1")
    getattr(swarm, since)("a")

    assert swarm.complete(claim, "late").code == "claim_lost"
    assert (swarm.results, swarm.records("task_duplicate")[0]["result"]) == ({}, "late")


def test_cancelling_takes_a_task_from_its_holder_and_says_so(swarm):
    swarm.post("a")
    claim = swarm.claim("w1")
    swarm.cancel("a")
    swarm.cancel("a")

    assert swarm.heartbeat("w1") == {"lost": [claim.fence]}
    assert "cancelled" in swarm.complete(claim).message
    assert len(swarm.records("task_cancelled")) == 1


def test_a_done_task_can_be_neither_cancelled_nor_requeued(swarm):
    swarm.post("a")
    swarm.complete(swarm.claim("w1"))

    assert swarm.cancel("a").code == swarm.requeue("a").code == "conflict"


def complete_many(swarm, who, *tasks):
    return swarm.send(who, "task_complete_many", results=[{"task": task, "result": task.upper()} for task in tasks])


def test_several_results_are_recorded_together_and_ready_what_waited_for_them(swarm):
    for task in "ab":
        swarm.post(task)
        swarm.claim("w1")
    swarm.post("c", after=["a", "b"])

    assert complete_many(swarm, "w1", "a", "b") == {"done": 2}
    assert [(each["task"], each["result"]) for each in swarm.records("task_done")] == [("a", "A"), ("b", "B")]
    assert swarm.status("c") == "ready"


@pytest.mark.parametrize(("other", "code"), [("mine", "invalid"), ("cancelled", "claim_lost"), ("theirs", "denied")])
def test_one_result_that_would_be_refused_keeps_the_others_from_being_recorded(swarm, other, code):
    for task, who in [("mine", "w1"), ("cancelled", "w1"), ("theirs", "w2")]:
        swarm.post(task)
        swarm.claim(who)
    swarm.cancel("cancelled")

    assert complete_many(swarm, "w1", "mine", other).code == code
    assert not swarm.records("task_done")
    assert len(swarm.records("refused")) == (code == "denied")
