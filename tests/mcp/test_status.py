import json

GOAL = "Review the parser and its tests, and report each fault with a way to reproduce it. " * 4


def test_one_small_status_restores_a_host_that_forgot_everything(new_team):
    team = new_team(goal=GOAL, budget_microusd=2_500_000)
    host = team.host("w1")
    for number in range(19):
        team.token_file(f"reviewer-of-the-parser-and-all-of-its-tests-{number:02}")
    team.token_file("lead", "planner")
    team.post("review-lexer", title="Review the lexer's handling of strings", leases=["db:lexer"])
    host.call("task_claim")
    host.call("lease_take", keys="report.md", reason="adding my findings")
    asked = host.call("message_ask", to="lead", body="Are raw strings in scope? " * 20, wait_s=0)
    team.operator("message_send", to="w1", body="Be brief.")

    text = host.outcome(host.begin_call("status"))[1]
    status = json.loads(text)
    assert len(text.encode()) < 2_000
    assert (status["name"], status["goal"], status["unread"]) == ("w1", GOAL, 1)
    assert [claim["task"] for claim in status["claims"]] == ["review-lexer"]
    assert status["leases"] == [
        {"keys": ["db:lexer"], "task": "review-lexer"},
        {"keys": ["report.md"], "reason": "adding my findings"},
    ]
    assert [(each["id"], each["to"]) for each in status["asked"]] == [(asked["id"], "lead")]
    assert status["budget"] == {"spent_microusd": 0, "left_microusd": 2_500_000}
    assert "board.write: agents/w1/**, shared/**" in status["grants"]
    assert (list(status["teammates"]["planner"].values()), status["teammate_count"]) == ([["lead"]], 20)


async def test_status_shows_some_of_everything_however_much_there_is(new_run, new_model):
    run = await new_run(goal="g" * 4_000)
    model = new_model(await run.token("w1"))
    await run.operator.task_post([{"title": "t" * 1_000} for _ in range(21)])
    for number in range(21):
        await run.operator.grant_add("w1", "board.write", f"{number}/{'k' * 400}")
        await run.operator.message_ask("w1", "q" * 200, wait_s=0)
        await model.call("task_claim", wait_s=50)
        await model.call("lease_take", keys=f"db:{number}{'k' * 400}", reason="r" * 1_000)
        await model.call("message_ask", to="operator", body="q" * 200, wait_s=0)

    status = await model.call("status")
    assert all(status[name] for name in ("claims", "leases", "asked", "to_answer", "notices", "goal_ref"))
    assert (status["claim_count"], status["lease_count"]) == (21, 21)
    assert "board.write" in (await model.call("artifact_get", ref=status["grants_ref"]))["text"]
