"""A task that is not being worked on says why."""

from felix_broker.core.roles import OPERATOR


def test_a_task_that_backs_off_says_until_when(swarm):
    swarm.post("a")
    swarm.post("b", after=["a"])
    for pause_ms in (1_000, 2_000):
        swarm.fail(swarm.claim("w1"))
        assert (swarm.status("a"), swarm.task("a")["retry_ms"]) == ("blocked", swarm.now_ms + pause_ms)
        assert swarm.task("a")["why"].endswith(f"will be retried in {pause_ms // 1000} s.")
        swarm.advance(pause_ms - 500)
        assert swarm.task("a")["why"].endswith("will be retried in 1 s.")
        assert [each["id"] for each in swarm.must(OPERATOR, "task_list", retrying=True)["tasks"]] == ["a"]
        swarm.advance(500)

    assert "retry_ms" not in swarm.task("a") | swarm.task("b")


def test_no_retry_is_promised_in_a_run_that_has_ended(swarm):
    swarm.post("a")
    swarm.fail(swarm.claim("w1"))
    swarm.must(OPERATOR, "run_end")

    assert swarm.task("a")["why"] == "It is backing off after attempt 1 failed, and the run has ended."
    assert "retry_ms" not in swarm.task("a")


def test_a_claim_that_a_lease_blocks_says_who_holds_what(swarm):
    swarm.post("edit", leases=["README.md", "src/a.py"])
    swarm.take("w1", "docs", "src/**", reason="renaming")
    swarm.join("w2")
    why = "Task 'edit' needs 'src/a.py', and w1 holds 'src/**' (its reason: 'renaming')."

    for which in ({}, {"queue": "default"}, {"task": "edit"}):
        assert swarm.must("w2", "task_claim", **which) == {"claims": [], "idle": False, "why": why}
    assert (swarm.status("edit"), swarm.task("edit")["why"]) == ("ready", why)
    assert "why" not in swarm.must("w2", "task_claim", queue="other")

    swarm.release("w1")
    assert "why" not in swarm.task("edit")


def test_a_blocked_claim_names_the_task_or_the_caller_that_is_ahead_of_it(swarm):
    for task, key in (("first", "src"), ("second", "src/a.py"), ("third", "docs")):
        swarm.post(task, leases=[key])
    swarm.claim("w1")
    swarm.queue_for("w2", "src", "docs/**")
    swarm.join("w3")

    assert swarm.must("w1", "task_claim", task="second")["why"].endswith("w1 holds 'src' for task 'first'.")
    assert swarm.must("w3", "task_claim", task="third")["why"].endswith("w2 is in line for 'docs/**'.")
