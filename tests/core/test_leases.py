import pytest

from felix_broker.core import limits
from felix_broker.core.roles import OPERATOR
from tests.core.swarm import TTL_MS


@pytest.mark.parametrize(
    ("one", "other", "conflict"),
    [
        ("src/**", "src/app.rs", True),
        ("src/*.py", "src/a*", True),
        ("**/*", "anything", True),
        (".", "anything", True),
        ("src", "src/deep/a.py", True),
        ("src/a.py", "./SRC//x/../A.py", True),
        ("src/a.py", "src\\a.py", True),
        ("caf\u00e9", "CAFE\u0301", True),
        ("a?c", "abc", True),
        ("src/*.py", "src/*.md", False),
        ("src/*.py", "src/deep/a.py", False),
        ("src", "src2", False),
        ("[ab].py", "a.py", False),
    ],
)
def test_two_keys_conflict_in_either_order_if_a_path_could_match_both(swarm, one, other, conflict):
    for first, second in ((one, other), (other, one)):
        swarm.take("w1", first)
        swarm.take("w2", second)
        assert [agent for agent, _ in swarm.leased] == (["w1"] if conflict else ["w1", "w2"])
        swarm.release("w1")
        swarm.release("w2")


@pytest.mark.parametrize("keys", [[], [""], ["../a"], ["a/*/.."], ["a**"], ["a\nb"]])
def test_a_bad_key_is_refused_by_its_field(swarm, keys):
    assert swarm.take("w1", *keys).message.startswith("keys")


def test_a_refusal_names_the_holder_and_its_reason(swarm):
    swarm.take("w1", "src/**", reason="renaming")
    refusal = swarm.take("w2", "src/a.py")

    assert refusal.code == "held"
    assert refusal.details == {"key": "src/a.py", "holder": "w1", "held": "src/**", "reason": "renaming"}
    assert "w1" in refusal.message and "renaming" in refusal.message


def test_a_fence_is_the_offset_of_the_grant_and_asking_again_gives_the_same(swarm):
    first = swarm.take("w1", "a")
    assert swarm.take("w1", "a") == first
    swarm.release("w1")
    second = swarm.take("w2", "a")

    assert [first["fence"], second["fence"]] == [record["offset"] for record in swarm.records("lease_taken")]


def test_several_keys_are_taken_all_or_not_at_all(swarm):
    swarm.take("w1", "b")

    assert swarm.take("w2", "a", "b").code == "held"
    waiting = swarm.queue_for("w2", "a", "b")
    assert swarm.leased == [("w1", "b")]
    swarm.release("w1")
    assert waiting.answer["keys"] == ["a", "b"]


def test_shared_leases_admit_each_other_and_nothing_else(swarm):
    swarm.take("w1", "a", shared=True)
    swarm.take("w2", "a/b", shared=True)
    writer = swarm.queue_for("w3", "a")
    swarm.release("w1")
    assert writer.answer is None
    swarm.release("w2")

    assert swarm.leased == [("w3", "a")]
    assert swarm.take("w1", "a", shared=True).code == "held"


def test_waiters_are_served_in_the_order_in_which_they_came(swarm):
    swarm.take("w0", "report")
    for name in ("w3", "w1", "w2"):
        swarm.queue_for(name, "report")
    swarm.advance(1_000)

    for holder, following in (("w0", "w3"), ("w3", "w1"), ("w1", "w2")):
        swarm.release(holder)
        assert swarm.leased == [(following, "report")]
    assert swarm.records("lease_taken")[-1]["waited_ms"] == 1_000


def test_a_newcomer_does_not_take_a_free_key_for_which_another_is_in_line(swarm):
    swarm.take("w1", "a")
    swarm.queue_for("w2", "a", "b")

    assert "w2 is in line" in swarm.take("w3", "b").message
    assert swarm.take("w3", "c")["keys"] == ["c"]


def test_readers_do_not_starve_a_writer_and_follow_it_together(swarm):
    swarm.take("r1", "a", shared=True)
    swarm.queue_for("writer", "a")
    swarm.queue_for("r2", "a", shared=True)
    swarm.queue_for("r3", "a", shared=True)
    swarm.release("r1")
    assert swarm.leased == [("writer", "a")]
    swarm.release("writer")

    assert swarm.leased == [("r2", "a"), ("r3", "a")]


@pytest.mark.parametrize("how", ["runs out", "is abandoned", "is lost", "leaves", "is revoked"])
def test_a_waiter_that_is_gone_holds_up_nobody(swarm, how):
    swarm.take("w1", "a")
    first = swarm.queue_for("w2", "a", "b", wait_s=60)
    second = swarm.queue_for("w3", "b")
    assert second.answer is None
    {
        "runs out": lambda: swarm.advance(60_000),
        "is abandoned": lambda: swarm.abandon(first.job),
        "is lost": lambda: swarm.let_lapse("w2"),
        "leaves": lambda: swarm.must("w2", "leave"),
        "is revoked": lambda: swarm.must(OPERATOR, "agent_revoke", name="w2"),
    }[how]()

    assert swarm.leased == [("w1", "a"), ("w3", "b")]


@pytest.mark.parametrize("size", [2, 4])
def test_the_wait_that_would_close_a_circle_is_refused(swarm, size):
    for number in range(size):
        swarm.take(f"w{number}", f"k{number}")
    *earlier, last = [swarm.queue_for(f"w{number}", f"k{(number + 1) % size}") for number in range(size)]

    assert last.answer.details["deadlock"]
    assert [each.answer for each in earlier] == [None] * (size - 1)
    swarm.release(f"w{size - 1}")
    assert earlier[-1].answer["keys"] == [f"k{size - 1}"]


def test_of_two_readers_that_both_want_to_write_the_second_is_refused(swarm):
    swarm.take("w1", "a", shared=True)
    swarm.take("w2", "a", shared=True)
    first = swarm.queue_for("w1", "a")

    assert swarm.queue_for("w2", "a").answer.details["deadlock"]
    swarm.release("w2")
    assert first.answer["shared"] is False


def test_a_deadlock_is_seen_through_a_lease_that_was_partly_released(swarm):
    swarm.take("w1", "a", "spare")
    swarm.take("w2", "b")
    swarm.take("w3", "c")
    swarm.queue_for("w2", "a", "c")
    swarm.release("w1", "spare")

    assert swarm.queue_for("w1", "b").answer.details["deadlock"]


def test_a_holder_does_not_queue_behind_those_who_wait_for_it(swarm):
    swarm.take("w1", "a")
    swarm.queue_for("w2", "a", "b")

    assert swarm.take("w1", "b")["keys"] == ["b"]


def test_a_call_in_line_goes_ahead_once_those_before_it_wait_for_its_agent(swarm):
    swarm.take("w0", "a")
    swarm.queue_for("w1", "a")
    swarm.queue_for("w2", "a", "b")
    swarm.queue_for("w1", "b")
    swarm.release("w0")

    assert swarm.leased == [("w1", "a"), ("w1", "b")]


def test_releasing_some_keys_keeps_the_rest_and_frees_nobody_elses(swarm):
    fence = swarm.take("w1", "a", "b")["fence"]
    waiting = swarm.queue_for("w2", "a")

    assert swarm.release("w2", "b") == swarm.must("w2", "lease_release", fence=fence)["released"] == []
    assert swarm.release("w1", "./A") == ["a"]
    assert waiting.answer["keys"] == ["a"]
    assert swarm.state.leases[fence].keys == ("b",)


def test_a_lease_lasts_while_it_is_named_and_lapses_with_its_session(swarm):
    fence = swarm.take("w1", "a")["fence"]
    swarm.restart(down_ms=10 * TTL_MS)
    waiting = swarm.queue_for("w2", "a")
    swarm.advance(3 * TTL_MS)
    assert waiting.answer is None
    swarm.let_lapse("w1")

    assert waiting.answer["fence"] > fence
    assert swarm.records("lease_lapsed")[0]["cause"] == "lost"
    assert swarm.heartbeat("w1") == {"lost": [fence]}


def test_a_lease_that_is_never_named_is_released_a_ttl_after_it_was_last_asked_for(swarm):
    swarm.join("w1")
    swarm.must("w1", "lease_take", keys="a")
    swarm.advance(TTL_MS - 1)
    swarm.must("w1", "lease_take", keys="a")
    swarm.advance(TTL_MS)
    assert swarm.leased == [("w1", "a")]
    swarm.heartbeat("w1")

    assert swarm.records("lease_released")[0]["cause"] == "unnamed"


def test_an_operator_can_break_a_lease(swarm):
    fence = swarm.take("w1", "a")["fence"]
    swarm.queue_for("w2", "a")
    swarm.must(OPERATOR, "lease_break", fence=fence)

    assert swarm.leased == [("w2", "a")]
    assert swarm.heartbeat("w1") == {"lost": [fence]}
    assert swarm.send(OPERATOR, "lease_break", fence=fence).code == "not_found"


def test_a_check_names_the_files_that_others_hold(swarm):
    swarm.take("w1", "**/*.md")
    swarm.take("w2", "*.py")
    conflicts = swarm.must("w2", "lease_check", paths=["Docs/A.md", "docs/a.txt", "a.py", "docs/*"])["conflicts"]

    assert conflicts == [{"path": "Docs/A.md", "holder": "w1", "held": "**/*.md"}]


def test_leases_are_listed_in_pages(swarm):
    fences = [swarm.take("w1", key)["fence"] for key in "abc"]
    first = swarm.must("w1", "lease_list", limit=2)
    second = swarm.must("w1", "lease_list", cursor=first["cursor"])

    assert [lease["fence"] for lease in first["leases"] + second["leases"]] == fences
    assert second["cursor"] is None


def test_a_lease_needs_a_session_and_room(swarm, monkeypatch):
    monkeypatch.setattr(limits, "LEASE_KEYS_PER_AGENT", 2)

    assert "session" in swarm.send(OPERATOR, "lease_take", keys="a").message
    assert swarm.take("w1", "a", "b", "c").code == "too_large"


def test_a_clock_that_steps_back_costs_nobody_a_lease(swarm):
    swarm.take("w1", "a")
    swarm.jump(-5_000)

    assert swarm.take("w1", "b")["keys"] == ["b"]
