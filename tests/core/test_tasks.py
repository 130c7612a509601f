from felix_broker.core.roles import OPERATOR
from felix_broker.core.rules import Wait


def post_all(swarm, **after):
    tasks = [{"id": task, "title": task, "after": list(needs)} for task, needs in after.items()]
    return swarm.send(OPERATOR, "task_post", tasks=tasks)


def test_a_task_has_three_attempts_and_an_hour_by_default(swarm):
    swarm.post("a")

    posted = swarm.records("task_posted")[0]
    assert (posted["max_attempts"], posted["timeout_ms"], posted["priority"]) == (3, 3_600_000, "normal")


def test_a_made_up_id_never_collides_with_a_chosen_one(swarm):
    taken = f"t-{swarm.state.offset + 1}"
    ids = swarm.must(OPERATOR, "task_post", tasks=[{"title": "x"}, {"id": taken, "title": "y"}])["tasks"]

    assert ids[1] == taken != ids[0]


def test_a_task_waits_for_its_dependencies_and_arrives_with_their_results(swarm):
    assert post_all(swarm, c="ab", a="", b="")["tasks"] == ["c", "a", "b"]
    swarm.complete(swarm.claim("w1", task="a"), "one")
    assert swarm.task("c")["why"] == "It waits for 'b'."
    swarm.complete(swarm.claim("w1"), "two")

    assert [(each["id"], each["result"]) for each in swarm.claim("w1").dependencies] == [("a", "one"), ("b", "two")]


def test_a_cycle_is_refused_by_name_and_nothing_is_posted(swarm):
    refusal = post_all(swarm, fine="", a="b", b="c", c="a")

    assert (refusal.code, set(refusal.details["cycle"])) == ("invalid", {"a", "b", "c"})
    assert "a -> a" in post_all(swarm, a="a").message
    assert swarm.state.tasks == {}


def test_an_unknown_dependency_is_refused_by_name_and_nothing_is_posted(swarm):
    refusal = post_all(swarm, fine="", a=["ghost"])

    assert refusal.code == "not_found" and "'ghost'" in refusal.message
    assert swarm.state.tasks == {}


def test_posting_the_same_task_again_changes_nothing_and_other_content_is_a_conflict(swarm):
    swarm.post("a", body="x")
    swarm.complete(swarm.claim("w1"))
    offset = swarm.state.offset

    assert swarm.post("a", body="x", max_attempts=3) == {"tasks": ["a"]}
    assert swarm.post("a", body="y").code == "conflict"
    assert swarm.state.offset == offset


def test_a_thousand_tasks_share_one_commit(swarm):
    swarm.must(OPERATOR, "task_post", tasks=[{"title": "x"}] * 1_000)

    assert len(swarm.commits[-1]) == 1_000


def test_a_dead_task_blocks_all_behind_it_until_it_is_requeued(swarm):
    post_all(swarm, a="", b="a", c="b")
    assert isinstance(swarm.send(OPERATOR, "task_wait", tasks="c", wait_s=5), Wait)
    swarm.fail(swarm.claim("w1"), retry=False)

    assert "'a', which is dead" in swarm.task("b")["why"]
    assert "'b', which is stuck behind 'a'" in swarm.task("c")["why"]
    assert swarm.must(OPERATOR, "task_wait", tasks="c", wait_s=5)["settled"]
    assert swarm.must(OPERATOR, "task_wait", wait_s=5)["settled"]

    swarm.requeue("a")
    assert isinstance(swarm.send(OPERATOR, "task_wait", wait_s=5), Wait)
    while claim := swarm.claim("w1"):
        swarm.complete(claim)
    assert list(swarm.results) == ["a", "b", "c"]


def test_a_task_behind_two_cancelled_ones_names_the_one_that_is_left(swarm):
    post_all(swarm, a="", b="")
    swarm.cancel("a")
    swarm.cancel("b")
    swarm.post("c", after=["a", "b"])
    assert swarm.task("c")["stuck_on"] == "a"
    swarm.requeue("a")

    assert swarm.task("c")["stuck_on"] == "b"


def test_a_very_long_chain_gets_stuck_without_recursion(swarm):
    post_all(swarm, **{f"t{n}": [f"t{n - 1}"] * (n > 0) for n in range(1_000)})
    swarm.cancel("t0")

    assert swarm.task("t999")["stuck_on"] == "t998"


def test_a_wait_whose_time_is_up_returns_the_tasks_as_they_are(swarm):
    swarm.post("a")
    answer = swarm.must(OPERATOR, "task_wait", tasks=["a"], wait_s=5, patient=False)

    assert (answer["settled"], answer["tasks"][0]["status"]) == (False, "ready")


def test_a_waiting_call_is_woken_by_what_it_waits_for(swarm):
    swarm.join("w1")
    for_work = swarm.park("w1", "task_claim")
    swarm.post("a")
    assert for_work.answer["claims"][0]["task"] == "a"

    waits = [swarm.park(OPERATOR, "task_wait", tasks="a"), swarm.park(OPERATOR, "task_wait")]
    assert [each.answer for each in waits] == [None, None]
    swarm.cancel("a")
    assert all(each.answer["settled"] for each in waits)


def test_a_filtered_list_pages_without_gaps_or_repeats(swarm):
    post_all(swarm, a="", b="a", c="", d="a", e="")
    first = swarm.must(OPERATOR, "task_list", status="ready", limit=2)
    rest = swarm.must(OPERATOR, "task_list", status="ready", limit=2, cursor=first["cursor"])

    assert [task["id"] for task in first["tasks"] + rest["tasks"]] == ["a", "c", "e"]
    assert rest["cursor"] is None


def test_an_id_means_the_same_however_its_accents_are_encoded(swarm):
    swarm.post("caf\u00e9")

    assert swarm.claim("w1", task="cafe\u0301").task == "caf\u00e9"
