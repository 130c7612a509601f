import pytest

from felix_broker.core import limits, mending
from felix_broker.core.checker import Checker
from felix_broker.core.roles import OPERATOR

REF = "0" * 64


def finish(swarm, task, result="", by="w1"):
    swarm.complete(swarm.claim(by, task=task), result)


def test_a_claim_gets_the_task_as_it_was_last_edited(swarm):
    swarm.add("lead", "planner")
    swarm.store(REF, "long")
    swarm.post("a", body_ref=REF, meta={"n": 1})
    swarm.must("lead", "task_update", task="a", body="short", queue="review")
    swarm.update("a", title="New", priority="high")

    assert swarm.claim("w1", queue="default") is None
    claim = swarm.claim("w1", queue="review")

    assert (claim.title, claim.body, claim.queue, claim.priority, claim.meta) == (
        "New",
        "short",
        "review",
        "high",
        {"n": 1},
    )
    assert (claim.by, claim.updated_by) == ("lead", OPERATOR) and not hasattr(claim, "body_ref")
    assert swarm.task("a").items() >= {"title": "New", "body": "short", "queue": "review"}.items()


def test_a_dependency_is_added_and_dropped(swarm):
    for task in "abc":
        swarm.post(task)

    assert swarm.update("a", after=["b"])["status"] == "blocked"
    assert swarm.update("a", add_after="c")["after"] == ["b", "c"]
    finish(swarm, "c", "of c")
    assert swarm.update("a", drop_after="b")["status"] == "ready"
    assert swarm.update("a", drop_after="b").message == "drop_after: 'a' does not need 'b'. It needs c."
    assert [each["result"] for each in swarm.claim("w1", task="a").dependencies] == ["of c"]


def test_dropping_a_dead_dependency_frees_all_that_was_stuck(swarm):
    swarm.post("a")
    swarm.post("b", after="a")
    swarm.post("c", after="b")
    swarm.fail(swarm.claim("w1"), retry=False)
    assert swarm.task("c")["stuck_on"] == "b"

    swarm.update("b", after=[])

    assert swarm.status("b") == "ready" and "stuck_on" not in swarm.task("c")


def test_a_task_that_backs_off_does_not_start_before_a_new_dependency(swarm):
    swarm.post("a")
    swarm.fail(swarm.claim("w1"))
    swarm.post("b")

    swarm.update("a", after="b")
    swarm.advance(5_000)

    assert swarm.task("a")["why"] == "It waits for 'b'."


def test_a_cycle_is_refused_with_its_path(swarm):
    swarm.post("a")
    swarm.post("b", after="a")
    swarm.post("c", after="b")

    assert swarm.update("a", after="c").details == {"cycle": ["a", "c", "b", "a"]}
    assert swarm.update("a", after="a").details == {"cycle": ["a", "a"]}
    assert swarm.update("a", after="nowhere").code == "not_found"
    assert not swarm.records("task_updated")


@pytest.mark.parametrize("order", [list, reversed])
def test_linking_a_chain_from_either_end_never_walks_it(swarm, order, monkeypatch):
    swarm.must(OPERATOR, "task_post", tasks=[{"id": f"t{number}", "title": "x"} for number in range(500)])
    visits, search = [], mending.chain_between

    def counting(later, earlier, *ways):
        return search(later, earlier, *(lambda task, way=way: visits.append(task) or way(task) for way in ways))

    monkeypatch.setattr(mending, "chain_between", counting)
    for number in order(range(1, 500)):
        swarm.must(OPERATOR, "task_update", task=f"t{number}", after=f"t{number - 1}")

    assert len(visits) < 4 * 500


def test_what_is_claimed_or_done_is_not_edited_and_the_advice_works(swarm):
    swarm.post("a")
    swarm.claim("w1")

    assert "Cancel it, update it, and then requeue it." in swarm.update("a", body="x").message
    swarm.cancel("a")
    assert swarm.update("a", body="x")["status"] == "cancelled"
    swarm.requeue("a")
    finish(swarm, "a")
    for refusal in (swarm.update("a", body="y"), swarm.requeue("a"), swarm.cancel("a")):
        assert (refusal.code, refusal.message.endswith("redo it with your feedback.")) == ("conflict", True)


def test_a_claim_that_lapsed_cannot_finish_a_task_that_has_changed(swarm):
    swarm.post("a", leases=["src"])
    claim = swarm.claim("w1")
    swarm.let_lapse("w1")

    swarm.update("a", body="Something else")

    assert swarm.complete(claim, "of the old body").code == "claim_lost"


@pytest.mark.parametrize(("change", "steps"), [({"priority": "high"}, 1), ({"body": "Something else"}, 0)])
def test_a_conversation_is_carried_on_only_while_the_task_asks_the_same(swarm, change, steps):
    swarm.post("a")
    claim = swarm.claim("w1")
    swarm.must("w1", "tool_call_log", token="runtime", tool="read", task="a", fence=claim.fence)
    swarm.about(claim, "task_release")

    swarm.update("a", **change)
    swarm.claim("w1")

    assert len(swarm.must("w1", "task_steps", token="runtime", task="a")["steps"]) == steps


def test_a_new_title_keeps_a_tasks_place_in_line_and_no_change_is_no_record(swarm):
    swarm.post("a")
    swarm.post("b")

    swarm.update("a", title="Better")
    swarm.update("a", title="Better", priority="normal", assignee="*", after=[])

    assert (swarm.claim("w1").task, len(swarm.records("task_updated"))) == ("a", 1)
    assert swarm.update("b").code == "invalid"


def test_rewriting_or_moving_a_task_takes_the_grants_to_post_it(swarm):
    swarm.add("lead", "planner")
    swarm.grant("lead", "task.post", "review")
    swarm.grant("lead", "lease.take", "docs/**")
    swarm.post("a")
    swarm.post("b", queue="review", leases=["src/a.py"])
    swarm.post("c", queue="review")

    for task, change in (("a", {"body": "x"}), ("b", {"title": "x"}), ("c", {"queue": "deploy"})):
        assert swarm.send("lead", "task_update", task=task, **change).code == "denied"
    assert swarm.send("lead", "task_update", task="a", priority="high")["status"] == "ready"
    for task in "ab":
        finish(swarm, task)
        assert swarm.send("lead", "task_redo", task=task).code == "denied"


def test_only_its_assignee_gets_a_task_even_when_another_has_waited_longer(swarm):
    swarm.join("w1")
    swarm.join("w2")
    first, second = swarm.park("w1", "task_claim"), swarm.park("w2", "task_claim")

    swarm.post("for-w2", assignee="W2")
    assert first.answer is None and second.answer["claims"][0]["task"] == "for-w2"
    swarm.post("also", assignee="w2")
    assert swarm.must("w1", "task_claim", task="also")["why"] == "It is assigned to w2."
    swarm.update("also", assignee="*")
    assert first.answer["claims"][0]["task"] == "also"


def test_an_assigned_task_keeps_its_turn_and_its_retry(swarm):
    swarm.claim("w2")
    swarm.add("w1")
    swarm.post("first")
    swarm.post("own", assignee="w1")
    swarm.post("urgent", priority="high")

    claims = [swarm.claim("w1") for _ in range(3)]
    swarm.fail(claims[2])
    swarm.advance(1_000)

    assert [claim.task for claim in claims] == ["urgent", "first", "own"]
    assert swarm.claim("w2") is None and swarm.claim("w1").task == "own"


def test_an_assignee_must_be_able_to_claim_and_it_is_said_when_it_no_longer_is(swarm):
    swarm.add("lead", "planner")
    swarm.add("writer")

    assert "Did you mean 'writer'" in swarm.post("a", assignee="writr").message
    assert "may not claim from the queue 'default'" in swarm.post("a", assignee="lead").message
    swarm.post("a", assignee="writer")
    swarm.must(OPERATOR, "agent_revoke", name="writer")
    assert swarm.task("a")["why"].endswith("can no longer claim it. Update it to another assignee.")


def test_a_redo_is_a_new_task_for_which_those_that_have_not_started_wait(swarm):
    swarm.post("input")
    swarm.post("a", after="input", priority="high", leases=["src"], budget_microusd=50, max_attempts=2)
    swarm.post("other")
    for task in ("finished", "working", "ready"):
        swarm.post(task, after="a")
    swarm.post("blocked", after=["a", "other"])
    for task in ("input", "a", "finished"):
        finish(swarm, task, f"of {task}")
    swarm.claim("w2", task="working")

    redo = swarm.redo("a", body="Again")

    assert (redo["task"], redo["waiting"], redo["started"]) == ("a-redo-1", ["ready", "blocked"], ["working"])
    assert (swarm.status("ready"), swarm.task("blocked")["after"]) == ("blocked", ["a-redo-1", "other"])
    claim = swarm.claim("w1")
    assert (claim.task, claim.leases, claim.dependencies[0]["result"]) == ("a-redo-1", ["src"], "of input")
    assert swarm.must(OPERATOR, "budget_get", task="a-redo-1")["limit_microusd"] == 50
    swarm.complete(claim, "better")
    assert swarm.claim("w1", task="ready").dependencies[0]["result"] == "better"
    assert (swarm.results["a"], swarm.task("a")["redone_as"]) == ("of a", "a-redo-1")


def test_a_result_is_sent_back_once_and_its_redo_may_be_in_turn(swarm):
    swarm.post("a")
    assert swarm.redo("a").message.endswith("has no result to send back. Update it instead.")
    finish(swarm, "a")
    swarm.redo("a")
    finish(swarm, "a-redo-1")

    assert swarm.redo("a").message.endswith("sent back as 'a-redo-1', which is done. Redo that one.")
    assert swarm.redo("a-redo-1")["task"] == "a-redo-2"


def test_a_redo_waits_for_the_redo_of_what_it_needs_unless_that_closes_a_cycle(swarm):
    swarm.post("a")
    swarm.post("b", after="a")
    swarm.post("c", after="b")
    finish(swarm, "a")
    finish(swarm, "b")
    swarm.redo("a")
    swarm.update("a-redo-1", after="c")

    assert swarm.redo("b").details == {"cycle": ["b-redo-1", "a-redo-1", "c", "b-redo-1"]}
    swarm.update("a-redo-1", after=[])
    assert swarm.redo("b")["status"] == "blocked"
    assert swarm.task("b-redo-1")["after"] == ["a-redo-1"]


def test_a_redo_of_the_longest_id_gets_a_short_one(swarm):
    swarm.post(longest := "x" * limits.KEY_BYTES)
    finish(swarm, longest)

    assert swarm.redo(longest)["task"].startswith("t-")


def test_advice_to_requeue_is_only_for_those_who_may(swarm):
    swarm.add("lead", "planner")
    swarm.post("a")
    swarm.post("b", after="a")
    swarm.fail(swarm.claim("w1"), retry=False)

    def why(reader):
        return swarm.must(reader, "task_list", tasks="b")["tasks"][0]["why"].removeprefix(
            "It needs 'a', which is dead."
        )

    assert why("lead") == " Requeue that task to let this one run."
    assert why("w1").startswith(" Only an agent with task.manage")
    assert "It needs 'a'" in swarm.requeue("b").message
    swarm.must(OPERATOR, "run_end")
    assert why("lead") == ""


@pytest.mark.parametrize(
    ("forged", "problem"),
    [
        ({"kind": "task_updated", "task": "held"}, "'held' is changed while it is not free"),
        ({"kind": "task_updated", "task": "done"}, "'done' is changed while it is not free"),
        ({"kind": "task_updated", "task": "own", "after": ["next"]}, "'own' is made to wait for itself"),
        ({"kind": "task_updated", "task": "own", "after": ["done", "done"]}, "'own' needs itself, or one task twice"),
        ({"kind": "task_updated", "task": "own", "assignee": "ghost"}, "'own' is for ghost, who is no agent"),
        ({"kind": "task_claimed", "task": "own"}, "'own' is claimed, but it is for w1"),
        ({"kind": "task_posted", "task": "new", "redo_of": "held"}, "'held' is sent back without a result"),
        ({"kind": "task_relinked", "task": "next", "old": "own", "new": "held"}, "'held', which is no redo"),
    ],
)
def test_the_checker_finds_a_mending_that_breaks_a_promise(swarm, forged, problem):
    swarm.post("done")
    swarm.post("held")
    finish(swarm, "done")
    swarm.claim("w1")
    swarm.post("own", assignee="w1")
    swarm.post("next", after="own")
    checker = Checker()

    checker.read([*swarm.log, {"offset": swarm.state.offset + 1, "time_ms": swarm.now_ms, "by": "w2", **forged}])

    assert len(checker.problems) == 1 and checker.problems[0].endswith(problem)
