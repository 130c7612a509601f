import pytest

from felix_broker.core import limits
from felix_broker.core.roles import OPERATOR


@pytest.mark.parametrize(
    ("field", "value", "code"),
    [
        ("title", " ", "invalid"),
        ("title", None, "invalid"),
        ("title", "\ud800", "invalid"),
        ("title", "x" * (limits.LINE_BYTES + 1), "too_large"),
        ("body", "é" * limits.INLINE_TEXT_BYTES, "too_large"),
        ("id", "a\nb", "invalid"),
        ("id", "é" * (limits.KEY_BYTES // 2 + 1), "too_large"),
        ("queue", "a.>", "invalid"),
        ("priority", "urgent", "invalid"),
        ("after", {"a": 1}, "invalid"),
        ("after", ["a"] * (limits.DEPENDENCIES_PER_TASK + 1), "too_large"),
        ("max_attempts", 0, "invalid"),
        ("timeout_s", "soon", "invalid"),
        ("timeout_s", float("inf"), "invalid"),
        ("meta", [1], "invalid"),
        ("meta", {"n": 2**53}, "invalid"),
        ("meta", {"n": float("nan")}, "invalid"),
        ("meta", {"text": "x" * limits.META_BYTES}, "too_large"),
    ],
    ids=lambda value: ascii(value)[:16],
)
def test_a_bad_field_is_named_and_nothing_is_posted(swarm, field, value, code):
    offset = swarm.state.offset
    refusal = swarm.send(OPERATOR, "task_post", tasks=[{"title": "fine"}, {"title": "x", field: value}])

    assert refusal.code == code
    assert refusal.message.startswith(f"tasks[1].{field}")
    assert swarm.state.offset == offset


def test_a_misspelt_field_command_or_agent_gets_a_suggestion(swarm):
    swarm.add("reviewer")

    assert "'title'?" in swarm.send(OPERATOR, "task_post", tasks=[{"titel": "x"}]).message
    assert "'task_claim'?" in swarm.send(OPERATOR, "task_clam").message
    assert "'reviewer'?" in swarm.send(OPERATOR, "agent_revoke", name="reveiwer").message


@pytest.mark.parametrize("arguments", [None, [], "a", 7])
def test_arguments_must_be_an_object(swarm, arguments):
    assert swarm.send_raw(OPERATOR, "task_list", arguments).message.startswith("arguments: ")


def test_an_id_may_appear_once_in_a_post(swarm):
    assert "twice" in swarm.send(OPERATOR, "task_post", tasks=[{"id": "a", "title": "x"}] * 2).message


def test_a_post_past_a_limit_names_the_limit(swarm, monkeypatch):
    assert "1,000" in swarm.send(OPERATOR, "task_post", tasks=[{"title": "x"}] * 1_001).message
    monkeypatch.setattr(limits, "OPEN_TASKS", 1)
    swarm.post("a")

    assert "at most 1 open tasks" in swarm.post("b").message
    swarm.cancel("a")
    assert swarm.post("b") == {"tasks": ["b"]}


@pytest.mark.parametrize("op", ["task_claim", "task_complete", "task_fail", "task_cancel", "task_requeue"])
def test_an_unknown_task_is_not_found(swarm, op):
    swarm.add("boss", "operator")
    swarm.join("boss")

    assert swarm.send("boss", op, task="ghost").code == "not_found"


def test_a_refused_result_leaves_the_claim_in_place(swarm):
    swarm.post("a")
    claim = swarm.claim("w1")

    assert swarm.about(claim, "task_complete", result_ref="0" * 64).code == "not_found"
    assert swarm.complete(claim, {"not": "text"}).code == "invalid"
    assert swarm.complete(claim)["status"] == "done"


@pytest.mark.parametrize(
    ("role", "op"),
    [("worker", "task_cancel"), ("worker", "log_read"), ("planner", "task_claim"), ("viewer", "artifact_put")],
)
def test_a_role_is_denied_what_it_lacks_whatever_the_arguments(swarm, role, op):
    swarm.add("someone", role)

    assert swarm.send("someone", op, nonsense=1).code == "denied"
