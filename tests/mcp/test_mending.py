"""A planner mends its plan with nothing but its tools."""

import json

import pytest

from felix_broker.core.roles import ROLES


@pytest.mark.slow
def test_a_planner_recovers_from_a_dead_dependency_adds_a_forgotten_one_and_sends_a_result_back(new_team):
    team = new_team()
    lead, worker = team.host("lead", "planner"), team.host("w1")
    plan = [{"id": "fetch", "title": "Fetch", "body": "wrong address"}, {"id": "sum", "title": "Sum", "after": "fetch"}]
    lead.call("task_post", tasks=plan)
    worker.call("task_fail", task=worker.call("task_claim")["task"], reason="404", retry=False)

    assert "Requeue that task" in lead.call("task_wait", tasks="sum")["tasks"][0]["why"]
    assert "task_requeue" in lead.call("task_update", task="fetch", body="right address")["more"]
    assert lead.call("task_requeue", task="fetch")["status"] == "ready"
    claim = worker.call("task_claim")
    assert (claim["body"], claim["author"]) == ("right address", "lead")
    worker.call("task_complete", task="fetch", result="rows")

    lead.call("task_post", tasks={"id": "clean", "title": "Clean", "assignee": "w1"})
    assert lead.call("task_update", task="sum", after=["fetch", "clean"])["status"] == "blocked"
    assert lead.call("task_update", task="sum", drop_after="clean")["after"] == ["fetch"]
    assert lead.call("task_update", task="sum", add_after=["clean"])["after"] == ["fetch", "clean"]
    assert "clean -> sum -> clean" in lead.refusal("task_update", task="clean", after="sum")
    worker.call("task_complete", task=worker.call("task_claim")["task"], result="half clean")

    redo = lead.call("task_redo", task="clean", feedback="Row 7 is still dirty.")
    assert redo["waiting"] == ["sum"]
    claim = worker.call("task_claim")
    assert claim["task"] == redo["task"] and "half clean" in claim["body"] and "Row 7 is still dirty." in claim["body"]
    worker.call("task_complete", task=claim["task"], result="clean")
    assert [each["result"] for each in worker.call("task_claim")["dependencies"]] == ["rows", "clean"]


@pytest.mark.parametrize("role", ROLES)
def test_each_roles_list_of_tools_is_under_8000_characters(new_team, role):
    host = new_team().host("me", role)

    assert 1_000 < len(json.dumps(list(host.tools().values()))) < 8_000
