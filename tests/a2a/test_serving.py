import asyncio
import json
import subprocess
import sys

import httpx2
import pytest
from a2a import types
from a2a.client import A2AClientError
from a2a.utils import errors
from google.protobuf.json_format import MessageToDict, ParseDict

from felix_gateway.a2a.mount import CARD, ROUTES
from tests.a2a.calling import answer, assembled, calling, calls, said, state
from tests.services.desk import Desk, reached
from tests.support.provider import Reply

both_bindings = pytest.mark.parametrize("binding", ["JSONRPC", "HTTP+JSON"])
ASKS = calls(("ask_user", {"question": "Which order?"}))
V1 = {"a2a-version": "1.0"}


def sending(**fields):
    return {"message": {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "Hi"}]} | fields}


@both_bindings
async def test_a_message_is_a_turn_and_its_context_remembers(desk, binding):
    async with calling(desk, token=await desk.key(), binding=binding) as agent:
        first = await agent.send("Hello", message_id="one")
        second = await agent.send("Again", context_id=first.context_id)
        found = await agent.get(first)

    assert (state(first), answer(first), found) == ("completed", "You said: Hello", first)
    assert [(each.message_id, each.parts[0].text) for each in first.history] == [("one", "Hello")]
    assert (second.context_id, second.id != first.id) == (first.context_id, True)
    assert "You said: Hello" in str(desk.provider.requests[-1].body)
    assert first.metadata["spentMicrousd"] == 110
    await desk.verify(first.metadata["run"])


@both_bindings
async def test_a_stream_that_is_left_can_be_taken_up_again(desk, binding):
    held = desk.hold()
    async with calling(desk, binding=binding) as agent:
        stream = agent.stream("Count")
        task = (await anext(stream)).task
        while not (await anext(stream)).HasField("artifact_update"):
            pass
        await stream.aclose()
        again = agent.subscribe(task)
        events = [await anext(again), await anext(again)]
        held.event.set()
        events += [each async for each in again]
        with pytest.raises(errors.UnsupportedOperationError):
            await anext(agent.subscribe(task))

    assert (state(events[0].task), state(events[-1].status_update)) == ("working", "completed")
    assert assembled(events) == held.reply.text
    assert "".join(each.artifact_update.artifact.parts[0].text for each in events[1:-1]) == held.reply.text
    assert events[-2].artifact_update.last_chunk


@both_bindings
async def test_a_question_is_input_required_and_the_next_message_on_the_task_answers_it(desk, binding):
    desk.respond = ASKS
    async with calling(desk, binding=binding) as agent:
        task = await agent.send("Refund me")
        watching = agent.subscribe(task)
        await anext(watching)
        done = await agent.send("A-7", task_id=task.id, message_id="reply")
        events = [each async for each in watching]
        repeated = await agent.send("A-7", task_id=task.id, message_id="reply")
        with pytest.raises(errors.UnsupportedOperationError):
            await agent.send("A-8", task_id=task.id)
        with pytest.raises(errors.InvalidParamsError):
            await agent.send("A-8", task_id=task.id, context_id="another")

    assert (state(task), said(task), list(task.artifacts)) == ("input_required", "Which order?", [])
    assert (done.id, state(done), repeated) == (task.id, "completed", done)
    assert MessageToDict(done.artifacts[0].parts[0].data)["answer"] == "A-7"
    assert [each.parts[0].text for each in done.history] == ["Refund me", "Which order?", "A-7"]
    assert state(events[-1].status_update) == "completed"
    assert len(desk.provider.requests) == 2


async def test_of_answers_that_race_one_is_taken(desk):
    desk.respond = ASKS
    async with calling(desk) as agent:
        task = await agent.send("Refund me")
        sent = [agent.send(f"A-{number}", task_id=task.id) for number in range(4)]
        replies = await asyncio.gather(*sent, return_exceptions=True)

    assert sorted(type(each).__name__ for each in replies) == ["Task"] + ["UnsupportedOperationError"] * 3


async def test_a_new_task_in_the_context_does_not_answer_an_open_question(desk):
    desk.respond = ASKS
    async with calling(desk) as agent:
        asking = await agent.send("Refund me")
        desk.reset()
        other = await agent.send("Never mind", context_id=asking.context_id)

        assert (answer(other), state(await agent.get(asking))) == ("You said: Never mind", "canceled")
    assert "Which order?" in str(desk.provider.requests[-1].body)
    assert await desk.records(other.metadata["run"], "approval_decided") == []
    await desk.verify(other.metadata["run"])


@both_bindings
async def test_a_task_that_works_or_asks_can_be_cancelled_and_one_that_is_done_cannot(desk, binding):
    async with calling(desk, binding=binding) as agent:
        done, held = await agent.send("Hi"), desk.hold()
        working = await agent.send("Count", wait=False)
        await reached(held)
        desk.respond = ASKS
        asking = await agent.send("Refund me")
        watching = agent.subscribe(asking)
        await anext(watching)

        for task in (working, asking, asking):
            assert state(await agent.cancel(task)) == state(await agent.get(task)) == "canceled"
        assert [state(each.status_update) async for each in watching] == ["canceled"]
        with pytest.raises(errors.UnsupportedOperationError):
            await agent.send("A-7", task_id=asking.id)
        with pytest.raises(errors.TaskNotCancelableError):
            await agent.cancel(done)
    await desk.verify(asking.metadata["run"])


async def test_a_caller_cannot_approve_a_call_by_answering(desk):
    desk.respond = calls(("refund", {"order": "A-7"}))
    async with calling(desk, token=await desk.key()) as agent:
        async for event in agent.stream("Refund me"):
            if event.status_update.status.HasField("message"):
                break
        task = types.Task(id=event.status_update.task_id)

        assert (state(event.status_update), "approval" in said(event.status_update)) == ("working", True)
        with pytest.raises(errors.UnsupportedOperationError):
            await agent.send("approve", task_id=task.id)
        await agent.cancel(task)


async def test_a_repeated_message_is_one_turn(desk):
    async with calling(desk, token=await desk.key()) as agent:
        tasks = await asyncio.gather(*(agent.send("Once", message_id="same") for _ in range(5)))
        assert len({each.id for each in tasks}) == len(desk.provider.requests) == 1

        other = await agent.send("Twice", message_id="same")

    assert other.id != tasks[0].id and [each.message_id for each in other.history] == ["same"]


@both_bindings
async def test_a_task_is_only_its_own_callers_and_its_own_services(desk, stack, tmp_path, binding):
    desk.respond, key = ASKS, await desk.key()
    async with calling(desk, token=key, binding=binding) as owner:
        task = await owner.send("Mine", context_id="shared-name", message_id="m")
        with Desk.on(stack, tmp_path) as foreign:
            await foreign.deploy_function(name="support")
            others = [("support", each) for each in (await desk.key(), desk.token, await foreign.key())]
        for service, token in [*others, ("echo", key)]:
            async with calling(desk, service, token, binding) as other:
                for attempt in (other.get(task), other.cancel(task), anext(other.subscribe(task))):
                    with pytest.raises(errors.TaskNotFoundError):
                        await attempt
                with pytest.raises(errors.TaskNotFoundError):
                    await other.send("Theirs", task_id=task.id)
                assert task.id not in [each.id for each in (await other.list(page_size=100)).tasks]
                assert not (await other.list(context_id="shared-name")).tasks
        async with calling(desk, token=others[0][1], binding=binding) as other:
            assert (await other.send("Mine", context_id="shared-name", message_id="m")).id != task.id

        assert await owner.get(task) == task


@both_bindings
async def test_tasks_are_listed_newest_first_in_pages_and_by_filters(desk, binding):
    async with calling(desk, token=await desk.key(), binding=binding) as agent:
        tasks = [await agent.send(f"Task {number}", context_id="ab"[number % 2]) for number in range(3)]
        desk.respond = ASKS
        tasks.append(await agent.send("Refund me"))
        first = await agent.list(page_size=3, history_length=0)
        second = await agent.list(page_size=3, page_token=first.next_page_token, include_artifacts=True)

        assert [each.id for each in (*first.tasks, *second.tasks)] == [each.id for each in reversed(tasks)]
        assert (first.total_size, second.next_page_token, second.tasks[0]) == (4, "", tasks[0])
        assert not any(each.artifacts or each.history for each in first.tasks)
        for filters, wanted in (
            ({"context_id": "a"}, [2, 0]),
            ({"status": "TASK_STATE_INPUT_REQUIRED"}, [3]),
            ({"status_timestamp_after": tasks[2].status.timestamp}, [3, 2]),
        ):
            assert [each.id for each in (await agent.list(**filters)).tasks] == [tasks[each].id for each in wanted]
        for wrong in ({"page_token": "nonsense"}, {"page_size": 101}):
            with pytest.raises(errors.InvalidParamsError):
                await agent.list(**wrong)


async def test_a_task_with_many_questions_in_a_long_context_keeps_its_id(desk):
    async with calling(desk) as agent:
        context = (await agent.send("Hi")).context_id
        desk.respond = calls(*[("ask_user", {"question": f"Question {number}?"}) for number in range(6)])
        first = task = await agent.send("Quiz me", context_id=context)
        for number in range(6):
            task = await agent.send(f"Answer {number}", task_id=task.id)

        assert (task.id, state(task), len(task.history)) == (first.id, "completed", 13)
        with pytest.raises(errors.TaskNotFoundError):
            await agent.get(types.Task(id=f"{task.metadata['run']}-7"))


async def test_data_and_files_go_in_and_come_out(desk):
    data, notes = ParseDict({"data": {"order": 42}}, types.Part()), "\ufeffcafé".encode()
    async with calling(desk, "echo") as echo, calling(desk) as agent:
        assert (await echo.send(data)).artifacts[0].parts[0].data == data.data
        file = types.Part(raw=notes, media_type="Text/Plain; charset=utf-8", filename="notes.txt")
        assert answer(await echo.send("See", data, file)) == 'See\n\n{"order": 42}\n\nnotes.txt:\ncafé'
        for text in ('{"id": 12345678901234567890}', '{"n": 1e999}', '{"a":' * 90 + "1" + "}" * 90, "z" * 600_000):
            assert answer(await echo.send(text)) == text
        with pytest.raises(errors.ContentTypeNotSupportedError):
            await echo.send(types.Part(url=f"{desk.url}/healthz", media_type="application/pdf"))
        desk.respond = calls(("attach", {"path": "label.txt"}))
        task = await agent.send("A label, please")
        desk.reset()
        later = await agent.send("Thanks", context_id=task.context_id)

    assert task.artifacts[1].parts[0] == types.Part(raw=b"Return label", filename="label.txt", media_type="text/plain")
    assert len(later.artifacts) == 1


@pytest.mark.parametrize(
    ("body", "headers", "cause"),
    [
        (sending(parts=[{"text": " "}]), V1, "must not be empty"),
        (sending(parts=[{}]), V1, "each must have one of"),
        (sending(parts=[{"raw": "/w==", "mediaType": "text/csv"}]), V1, "UTF-8"),
        (sending(parts=[{"text": "a"}] * 10_000), V1, "at most 20,000 values"),
        (sending(parts=[{"text": "\ud83d"}]), V1, "urrogate"),
        (sending(role="ROLE_AGENT"), V1, "ROLE_USER"),
        (sending(messageId="m" * 600), V1, "messageId"),
        (sending(contextId="a\nb"), V1, "contextId"),
        (sending() | {"configuration": {"taskPushNotificationConfig": {"url": "http://127.0.0.1:1"}}}, V1, "Push"),
        (sending(), V1 | {"x-felix-hops": "5"}, "limit is 4 hops"),
        (sending(), V1 | {"x-felix-hops": "-1"}, "whole number"),
        (sending(), {}, "version"),
    ],
)
async def test_a_bad_message_is_refused_with_its_cause_and_costs_nothing(desk, body, headers, cause):
    async with desk.http() as http:
        response = await http.post("/a2a/support/message:send", content=json.dumps(body), headers=headers)

    assert (response.status_code, desk.provider.requests) == (400, [])
    assert cause in response.json()["error"]["message"]


async def test_a_stranger_gets_only_a_card_that_is_the_same_for_any_name(desk):
    narrow = await desk.key(services=["echo"])
    async with httpx2.AsyncClient(base_url=desk.url) as stranger:
        real, made_up = [await stranger.get(CARD.format(service=name)) for name in ("echo", "zzzz")]
        for method, path in (each for each in ROUTES if each[1] != CARD):
            response = await stranger.request(method, path.format(service="support", id="t", push_id="p"))
            assert (response.status_code, "Bearer" in response.headers["www-authenticate"]) == (401, True), path
    cards = [await desk.request("GET", CARD.format(service="support"), token=each) for each in (None, "wrong", narrow)]
    async with calling(desk) as agent:
        extended = await agent.sdk.get_extended_agent_card(types.GetExtendedAgentCardRequest())

    assert real.text.replace("echo", "zzzz") == made_up.text
    assert real.json()["securitySchemes"]["bearer"]["httpAuthSecurityScheme"]["scheme"] == "Bearer"
    assert [each.status_code for each in cards] == [200, 401, 403]
    assert cards[0].json()["description"] == extended.description == "Help with orders"
    assert cards[0].headers["cache-control"].startswith("private")


async def test_a_spent_budget_fails_the_task_and_a_keys_rate_is_a_429(desk):
    service = await desk.deploy_model(budget="0.000001")
    async with calling(desk, service, await desk.key(rate=1)) as agent:
        events = [each async for each in agent.stream("Hi")]
        with pytest.raises(A2AClientError, match="429"):
            await agent.send("Again")

    ending = events[-1].status_update
    assert (state(ending), ending.metadata["code"], desk.provider.requests) == ("failed", "budget_exhausted", [])
    assert "too little left" in said(ending)


@pytest.mark.slow
async def test_a_task_outlives_its_runner_and_its_broker(lone_desk, own_stack):
    desk = lone_desk
    service = await desk.deploy_model(agent={"tools": ["ask_user"]})
    runner, desk.respond = await desk.runner(), ASKS
    async with calling(desk, service) as agent:
        asking = await agent.send("Refund me")
    await asyncio.to_thread(own_stack.kill_broker)
    await asyncio.to_thread(own_stack.start)
    desk.url, desk.respond = own_stack.running.http_url, lambda _: Reply("Other words", word_by_word=True)
    held = desk.hold()

    async with calling(desk, service) as agent:
        assert await agent.get(asking) == asking
        stream, events = agent.stream("A-7", task_id=asking.id), []
        while not assembled(events):
            events.append(await anext(stream))
        await runner.stop()
        await desk.runner()
        events += [each async for each in stream]

    assert not held.event.is_set()
    assert (assembled(events), state(events[-1].status_update)) == ("Other words", "completed")
    await desk.verify(asking.metadata["run"])


def test_without_the_extra_the_gateway_starts_and_names_the_install_command():
    program = """
import sys
sys.modules["a2a"] = None
from starlette.testclient import TestClient
from felix_gateway.a2a.mount import A2AMount
from felix_gateway.app import create_app
print(TestClient(create_app(None, A2AMount(None, "http://localhost").routes)).post("/a2a/support").text)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)

    assert "pip install 'felix-agents[a2a]'" in done.stdout, done.stderr
