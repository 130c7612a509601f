"""A wait ends when its agent is asked something. Each test's wait would otherwise outlast the asker's."""

import asyncio
import json

import pytest

from felix_broker.client.channel import waits_ended_by
from tests.mcp.http_host import NEWEST, OLDEST, HttpHost

MAIL = "mail: You have 1 unread message. Call message_read."
WAITS = {
    "task_wait": ({}, '"settled":false'),
    "task_wait ": ({"tasks": ["open"]}, '"settled":false'),
    "task_claim": ({"queue": "empty"}, '"task":null'),
    "board_get": ({"key": "shared/absent", "after_version": 0}, '"version":0'),
    "lease_take": ({"keys": ["held.md"]}, "held: 'held.md' is not free"),
    "message_ask": ({"to": "operator", "body": "And you?"}, '"reply":null'),
}


@pytest.fixture(scope="module", params=["stdio", OLDEST, NEWEST])
def pair(request, new_team, stack):
    team = new_team()
    team.post("open")
    team.asker = HttpHost(stack.running.http_url, team.token_file("w1").read_text())
    team.asker.call("lease_take", keys=["held.md"])
    token = team.token_file("lead", "operator").read_text()
    over_http = request.param != "stdio"
    team.waiter = HttpHost(stack.running.http_url, token, request.param) if over_http else team.host("lead")
    return team


@pytest.mark.parametrize("tool", WAITS)
def test_a_question_ends_any_wait_in_time_to_be_answered(pair, tool):
    arguments, unfinished = WAITS[tool]
    waiting = pair.waiter.begin_call(tool.strip(), wait_s=50, **arguments)
    pair.waiter.call("status")
    asking = pair.asker.begin_call("message_ask", to="lead", body="Which file?", wait_s=25)

    _, text = pair.waiter.outcome(waiting)
    (question,) = pair.waiter.call("message_read")["messages"]
    pair.waiter.call("message_send", to="w1", body="That one.", reply_to=question["id"])

    assert unfinished in text
    mail, asked = json.loads(text.rpartition("\n")[2])["notices"]
    assert mail == MAIL and asked.startswith(f"asked: w1 wants your reply to message {question['id']},")
    assert json.loads(pair.asker.outcome(asking)[1])["reply"]["body"] == "That one."


@pytest.mark.parametrize("name", ["task_clam", "x" * 20_000], ids=["misspelt", "long"])
def test_an_unknown_tool_is_the_protocols_error(pair, name):
    error = pair.waiter.message(pair.waiter.begin_call(name))["error"]

    hint = " Did you mean 'task_claim'?" * (name == "task_clam")
    assert (error["code"], error["message"]) == (-32602, f"not_found: There is no tool {name[:64]!r}.{hint}")


async def test_questions_left_unread_end_one_wait_and_other_mail_ends_none(run, new_model):
    lead = new_model(await run.token("lead", "planner"))
    for _ in range(3):
        await run.operator.message_ask("lead", "Well?", wait_s=0)
    assert "asked: operator" in (await lead.call("board_get", key="k", after_version=0, wait_s=50))["notices"][1]

    waiting = asyncio.create_task(lead.call("board_get", key="k", after_version=0, wait_s=50))
    await run.operator.message_send("lead", "No need to reply.")
    for _ in range(5):
        await lead.call("status")
    await run.operator.board_put("k", "at last")

    answer = await waiting
    assert (answer["value"], answer["notices"]) == ("at last", ["mail: You have 4 unread messages. Call message_read."])


@pytest.mark.parametrize("question_first", [True, False])
async def test_a_lease_granted_as_a_question_comes_is_shown_and_kept(run, new_model, question_first):
    model, other = new_model(await run.token("w1")), await run.agent("w2")
    await other.lease_take("db:users")
    waiting = asyncio.create_task(model.call("lease_take", keys="db:users", wait_s=50))
    for _ in range(5):
        await model.call("status")

    # Sent in one envelope, so that the broker decides both before the waiter hears of either.
    both = [other.call("message_send", to="w1", ask=True), other.call("lease_release")]
    await asyncio.gather(*(both if question_first else reversed(both)))

    assert [(each.agent, each.fence) for each in await other.lease_list()] == [("w1", (await waiting)["fence"])]
    assert (await model.call("status"))["leases"] == [{"keys": ["db:users"]}]


async def test_a_wait_that_is_ended_early_still_gets_a_claim_that_is_on_its_way(run):
    worker, ended = await run.agent("w1"), asyncio.Future()
    ended.set_result(None)
    with waits_ended_by(ended):
        assert await worker.task_claim(wait_s=3_600) is None
        await run.operator.task_post([{"id": "a", "title": "A"}])
        claim = await worker.task_claim(wait_s=3_600)

    assert (await worker.task_complete(claim))["status"] == "done"
    assert len(await run.records("task_claimed")) == 1


async def test_a_claim_that_a_lease_blocks_shows_why(run, new_model):
    model, other = new_model(await run.token("w1")), await run.agent("w2")
    await other.lease_take("db:users")
    await run.operator.task_post([{"id": "a", "title": "A", "leases": ["db:users"]}])

    for which in ({}, {"task": "a"}, {"wait_s": 0.05}):
        answer = await model.call("task_claim", **which)
        assert (answer["task"], answer["why"]) == (None, "Task 'a' needs 'db:users', and w2 holds 'db:users'.")
