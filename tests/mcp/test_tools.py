"""Tasks, artifacts and the list of tools. Each test keeps to task ids and a queue of its own."""

import json

import pytest


def test_a_task_goes_from_planner_to_worker_and_its_result_comes_back(team):
    tasks = [{"id": "read", "title": "Read", "body": "café"}, {"id": "sum", "title": "Sum up", "after": ["read"]}]
    assert team.lead.call("task_post", tasks=tasks)["tasks"] == ["read", "sum"]
    assert team.lead.call("task_wait", tasks=["sum"], wait_s=0)["settled"] is False
    waiting = team.lead.begin_call("task_wait", tasks=["sum"])

    assert team.worker.call("task_claim", task="read")["body"] == "café"
    assert "read" in [claim["task"] for claim in team.worker.call("status")["claims"]]
    team.worker.call("task_extend", task="read", seconds=90, note="half way")
    team.worker.call("task_complete", task="read", result="fine")
    assert team.worker.call("task_claim", task="sum")["dependencies"][0]["result"] == "fine"
    team.worker.call("task_complete", task="sum", result="all fine")

    waited = json.loads(team.lead.outcome(waiting)[1])
    assert (waited["settled"], waited["tasks"][0]["result"]) == (True, "all fine")
    assert team.worker.call("task_claim", queue="empty")["task"] is None


def test_a_task_can_be_released_and_failed(team):
    team.post("hard")
    team.worker.call("task_claim", task="hard")
    assert team.worker.call("task_release", task="hard")["status"] == "ready"
    assert team.worker.call("task_claim", task="hard")["attempt"] == 1

    assert team.worker.call("task_fail", task="hard", reason="no access", retry="false")["status"] == "dead"
    assert team.lead.call("task_wait", tasks="hard")["tasks"][0]["attempts"][-1]["reason"] == "no access"


def test_a_tool_without_its_grant_is_unlisted_yet_a_call_to_it_is_refused_by_the_broker(team):
    assert team.lead.tools().keys() - team.worker.tools().keys() == {
        f"task_{verb}" for verb in ("post", "cancel", "requeue", "update", "redo")
    }
    assert "task_claim" not in team.lead.tools()

    assert team.worker.refusal("task_post", tasks=[{"title": "mine"}]).startswith("denied: ")
    assert ("w1", "task_post") in [(each["by"], each["command"]) for each in team.records("refused")]


def test_the_tool_list_is_lean_flat_and_annotated(team):
    tools = team.worker.tools()
    text = json.dumps(list((tools | team.lead.tools()).values()))

    assert len(tools) == 19
    assert not any(word in text for word in ('"$ref"', "anyOf", "outputSchema"))
    assert all(tool["annotations"] for tool in tools.values())


def test_a_lost_claim_is_noticed_once_in_the_next_answer(team):
    team.post("moot")
    team.worker.call("task_claim", task="moot")
    team.lead.call("task_cancel", task="moot")

    (notice,) = team.worker.call("task_list", tasks="moot")["notices"]
    assert notice.startswith("claim_lost: ") and "'moot'" in notice and "cancelled" in notice
    assert "notices" not in team.worker.call("status")
    assert team.worker.refusal("task_complete", task="moot", result="late").startswith("claim_lost: ")


def test_arguments_are_taken_as_they_were_meant(team):
    tasks = [{"id": "[x] one", "title": 7, "body": '["text"]', "max_attempts": "2", "meta": '{"n": 1}', "queue": ""}]
    team.lead.call("task_post", tasks=json.dumps(tasks))
    team.lead.call("task_post", tasks={"id": "two", "title": "Two", "after": "[x] one", "priority": "High"})
    (bare,) = team.lead.call("task_post", tasks="Just a title")["tasks"]

    claim = team.worker.call("task_claim", task="[x] one", wait_s="60", queue=None)
    assert (claim["title"], claim["body"], claim["meta"]) == ("7", '["text"]', {"n": 1})
    team.worker.call("task_complete", task="[x] one", result={"ok": True})
    listed = team.lead.call("task_list", tasks=json.dumps(["[x] one", "two", bare]))["tasks"]
    assert (listed[0]["result"], listed[1]["after"], listed[2]["title"]) == (
        '{"ok": true}',
        ["[x] one"],
        "Just a title",
    )


@pytest.mark.parametrize(
    ("tool", "arguments", "start"),
    [
        ("task_wait", {"wait_s": "soon"}, "invalid: wait_s: "),
        ("task_wait", {"wait_s": -1}, "invalid: wait_s: "),
        ("task_wait", {"wait": 1}, "invalid: wait: there is no such field. Did you mean 'wait_s'?"),
        ("task_list", {"status": "finished"}, "invalid: status: "),
        ("task_cancel", {}, "invalid: task: "),
        ("task_cancel", {"task": "ghost"}, "not_found: "),
        ("task_cancel", {"task": "x" * 20_000}, "too_large: task: "),
        ("task_post", {"tasks": '[{"title": "cut off'}, "invalid: tasks: "),
        ("task_post", {"tasks": [{"titel": "x"}]}, "invalid: tasks[0].titel: there is no such field. Did you mean"),
        ("artifact_get", {"ref": "0" * 64}, "not_found: "),
        ("artifact_get", {"ref": "notes.txt"}, "invalid: ref: "),
        ("artifact_get", {"ref": "message/1"}, "not_found: "),
        ("artifact_get", {"ref": "board/0/plan"}, "invalid: ref: "),
        ("message_send", {"to": "w2", "body": "x"}, "not_found: "),
        ("message_ask", {"to": "w1", "body": "x", "wait_s": -1}, "invalid: wait_s: "),
        ("artifact_get", {"ref": "run/goal", "offset": 10**6}, "invalid: offset: "),
    ],
)
def test_a_refusal_starts_with_its_code_and_names_the_field(team, tool, arguments, start):
    assert team.lead.refusal(tool, **arguments).startswith(start)


@pytest.mark.parametrize("text", ["x" * 4_096, "\x01" * 4_096, 'é"😀\n' * 9_000], ids=["plain", "escaped", "long"])
def test_a_text_is_whole_or_behind_a_ref_that_gives_all_of_it(team, text):
    meta = {"text": "m" * 4_000}
    (task,) = team.lead.call("task_post", tasks=[{"title": '"' * 1_000, "body": text, "meta": meta}])["tasks"]
    claim = team.worker.call("task_claim", task=task)
    assert team.worker.whole(claim, "body") == text
    team.worker.call("task_complete", task=task, result=text)

    (listed,) = team.lead.call("task_list", tasks=task)["tasks"]
    assert team.lead.whole(listed, "result") == team.lead.whole(listed, "body") == text
    assert team.lead.whole(listed, "meta") in (meta, json.dumps(meta, separators=(",", ":")))


def test_an_artifact_reaches_another_agent(team):
    stored = team.worker.call("artifact_put", text="naïve")

    assert stored["bytes"] == 6
    assert team.lead.call("artifact_get", ref=stored["ref"], offset=2)["text"] == "ïve"


def test_status_fits_whatever_the_goal(team):
    status = team.worker.call("status")

    assert (status["name"], status["teammates"]) == ("w1", {"planner": {"idle": ["lead"]}})
    assert team.worker.whole(status, "goal") == team.operator("run_show")["goal"]


def test_long_lists_come_in_pages_without_gaps_or_repeats(team):
    ids = [f"page-{number:03}-{'x' * 10}" for number in range(600)]
    posted = team.lead.call("task_post", tasks=[{"id": each, "title": "t", "queue": "pages"} for each in ids])
    assert posted["count"] == 600 and "more" in posted

    def listed(first, **arguments):
        pages = [first]
        while pages[-1]["cursor"] is not None:
            assert f"cursor={pages[-1]['cursor']}" in pages[-1]["more"]
            pages.append(team.lead.call("task_list", cursor=pages[-1]["cursor"], **arguments))
        return [task["id"] for page in pages for task in page["tasks"] if task["queue"] == "pages"]

    assert listed(team.lead.call("task_list", status="ready"), status="ready") == ids
    assert listed(team.lead.call("task_wait", wait_s=0)) == ids
    assert listed(team.lead.call("task_wait", tasks=ids, wait_s=0), tasks=ids) == ids


def test_a_claim_with_more_results_than_fit_says_how_to_get_them(team):
    parts = [f"part-{number}" for number in range(40)]
    team.lead.call("task_post", tasks=[*({"id": each, "title": each} for each in parts)])
    team.post("whole", after=parts, body="Join them.")
    for part in parts:
        team.worker.call("task_claim", task=part)
        team.worker.call("task_complete", task=part, result=part * 300)

    claim = team.worker.call("task_claim", task="whole")
    assert (claim["body"], claim["dependency_count"]) == ("Join them.", 40)
    assert team.worker.whole(claim["dependencies"][1], "result") == "part-1" * 300
    assert "task_list" in claim["more"]
    assert team.worker.call("task_list", tasks="whole")["tasks"][0]["after"] == parts


def test_a_cancelled_claim_keeps_no_task_and_uses_no_attempt(team):
    waiting = team.worker.begin_call("task_claim", queue="cancelled", wait_s=50)
    team.worker.call("status")
    team.worker.notify("notifications/cancelled", requestId=waiting)
    team.worker.call("status")
    team.post("after-cancel", queue="cancelled")

    claim = team.worker.call("task_claim", queue="cancelled", wait_s=50)
    assert (claim["task"], claim["attempt"]) == ("after-cancel", 1)
