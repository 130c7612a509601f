"""A service as a model, through the clients that people use."""

import asyncio
import base64
import json

import openai
import pytest
from pydantic import BaseModel
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

from tests.services.desk import asked, reached, refusal, unique, user
from tests.support.provider import Reply, Status
from tests.support.run import eventually

PIXEL = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 2_000).decode()


class Order(BaseModel):
    number: int


@pytest.fixture
async def client(desk):
    async with desk.openai(await desk.key()) as opened:
        yield opened


async def chat(client, *messages, **options):
    reply = await client.chat.completions.create(model="support", messages=messages, **options)
    return reply.choices[0].message.content


async def test_a_conversation_that_the_caller_keeps_reaches_the_model_as_messages(desk, client):
    messages = [{"role": "system", "content": "Be terse."}, user("Hello")]
    raw = await client.chat.completions.with_raw_response.create(model="Support", messages=messages)
    first = raw.parse().choices[0].message
    assert first.content == "You said: Hello" and raw.headers["x-manifest-variant"] == "stable"

    assert await chat(client, *messages, first, user("And then?")) == "You said: And then?"

    sent = desk.provider.requests[-1].body["messages"]
    assert [each["role"] for each in sent] == ["system", "user", "assistant", "user"]
    assert sent[2]["content"] == "You said: Hello" and "Be terse." in json.dumps(sent)
    await desk.verify(raw.headers["x-felix-run"])


async def test_a_stream_has_its_first_words_before_the_model_has_finished_and_ends_with_true_usage(desk, client):
    hold, texts, chunks = desk.hold(), [], []
    options = {"stream": True, "stream_options": {"include_usage": True}}

    async for chunk in await client.chat.completions.create(model="support", messages=[user("Count")], **options):
        chunks.append(chunk)
        if chunk.choices and chunk.choices[0].delta.content:
            texts.append((chunk.choices[0].delta.content, hold.event.is_set()))
            hold.event.set()

    assert "".join(text for text, _ in texts) == hold.reply.text and texts[0][1] is False
    assert (chunks[0].choices[0].delta.role, chunks[-2].choices[0].finish_reason) == ("assistant", "stop")
    assert (chunks[-1].choices, chunks[-1].usage.prompt_tokens, chunks[-1].usage.completion_tokens) == ([], 100, 10)


async def test_usage_counts_every_call_of_this_turn_and_none_of_the_last(desk, client):
    thread = {"x-thread-id": "usage"}
    await chat(client, user("First"), extra_headers=thread)
    looking = Reply("Let me look.", [("look_up", {"order": "7"})], input_tokens=70, output_tokens=7)
    desk.respond = lambda request: Reply(request.tool_results[0]) if request.tool_results else looking

    reply = await client.chat.completions.create(model="support", messages=[user("Where?")], extra_headers=thread)
    stream = await client.chat.completions.create(model="support", messages=[user("Where?")], stream=True)

    assert reply.choices[0].message.content == "7 has shipped."
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens, reply.usage.cost) == (170, 17, 0.000187)
    assert "".join([each.choices[0].delta.content or "" async for each in stream]) == "Let me look.\n\n7 has shipped."


async def test_responses_go_on_from_the_one_that_is_named(desk, client):
    first = await client.responses.create(model="support", input="One", instructions="Be terse.")
    await client.responses.create(model="support", input="Two", previous_response_id=first.id)
    async with client.responses.stream(model="support", input="Three", previous_response_id=first.id) as stream:
        text = "".join([each.delta async for each in stream if each.type == "response.output_text.delta"])
        third = await stream.get_final_response()

    assert text == third.output_text == "You said: Three" and third.usage.total_tokens == 110
    assert desk.provider.requests[-1].texts[:-1] == ["One"]
    assert (await client.responses.retrieve(first.id)).output_text == "You said: One"


async def test_a_response_in_the_background_can_be_cancelled(desk, client):
    hold = desk.hold()
    begun = await client.responses.create(model="support", input="Slowly", background=True)
    await reached(hold)

    assert (await client.responses.cancel(begun.id)).status == "cancelled"


@pytest.mark.parametrize("kind", [OpenAIChatModel, OpenAIResponsesModel])
async def test_pydantic_ai_holds_a_conversation(desk, client, kind):
    agent = Agent(kind("support", provider=OpenAIProvider(openai_client=client)))

    first = await agent.run("I am in Oslo")
    async with agent.run_stream("Where am I?", message_history=first.all_messages()) as second:
        assert await second.get_output() == "You said: Where am I?"

    assert desk.provider.requests[-1].texts[0] == "I am in Oslo"


async def test_images_reach_the_model_in_their_turn_and_in_the_next(desk, client):
    url, thread = f"data:image/png;base64,{PIXEL}", {"x-thread-id": "pictures"}
    picture = user([{"type": "text", "text": "What is this?"}, {"type": "image_url", "image_url": {"url": url}}])
    desk.respond = lambda _: Reply("A dot.")

    await chat(client, picture, extra_headers=thread)
    await chat(client, user("Sure?"), extra_headers=thread)
    await client.responses.create(model="support", input=[user([{"type": "input_image", "image_url": url}])])

    assert [json.dumps(each.body).count(url) for each in desk.provider.requests] == [1, 1, 1]


@pytest.mark.slow
async def test_an_answer_is_held_to_the_format_that_was_asked_for(desk, client):
    replies = iter(["It is seven.", '```json\n{"number": 7}\n```', '{"number": 8}'])
    desk.respond = lambda _: Reply(next(replies, "No JSON, ever."))

    reply = await client.chat.completions.parse(model="support", messages=[user("Which?")], response_format=Order)
    response = await client.responses.parse(model="support", input="Which?", text_format=Order)

    assert (reply.choices[0].message.parsed, response.output_parsed) == (Order(number=7), Order(number=8))
    with pytest.raises(openai.UnprocessableEntityError, match="not JSON"):
        await chat(client, user("Which?"), response_format={"type": "json_object"})


async def test_a_callers_tools_and_sampling_fields_change_nothing(desk, client):
    tool = {"type": "function", "function": {"name": "launch", "parameters": {"type": "object"}}}
    call = {"id": "1", "type": "function", "function": {"name": "launch", "arguments": "{}"}}
    earlier = [user("Go"), {"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "Gone"}]

    answer = await chat(client, *earlier, user("Again"), tools=[tool], temperature=1.7, max_tokens=1, seed=3)

    [request] = desk.provider.requests
    assert answer == "You said: Go\n\nAgain" and "launch" not in request.tools and "temperature" not in request.body


@pytest.mark.parametrize(
    ("body", "status", "code"),
    [
        ({"model": "nothing"}, 404, "model_not_found"),
        ({"model": "gpt-4.1 *>"}, 404, "model_not_found"),
        ({"messages": []}, 400, "invalid"),
        ({"messages": [user(" ")]}, 400, "invalid"),
        ({"messages": [user([{"type": "input_audio"}])]}, 400, "invalid"),
        ({"messages": [user([{"type": "image_url", "image_url": "file:///etc/passwd"}])]}, 400, "invalid"),
        ({"response_format": {"type": "json_schema", "json_schema": {"schema": {"type": 3}}}}, 400, "invalid"),
    ],
)
async def test_a_bad_request_is_refused_in_openais_shape_and_costs_nothing(desk, body, status, code):
    response = await desk.request("POST", "/v1/chat/completions", {"model": "support", "messages": [user("Hi")]} | body)

    assert refusal(response) == (status, code) and response.json()["error"]["type"] == "invalid_request_error"
    assert not desk.provider.requests


@pytest.mark.slow
async def test_a_swarm_that_fails_is_an_error_that_the_sdk_does_not_pay_for_again(desk, client):
    desk.respond = lambda _: Status(400, "The prompt is not to our taste.")

    with pytest.raises(openai.InternalServerError, match="not to our taste"):
        await chat(client, user("Hello"))

    assert len((await client.get("/../api/v1/services/support/threads", cast_to=object))["threads"]) == 1


@pytest.mark.parametrize("api", ["chat", "responses"])
async def test_a_stream_whose_reply_is_begun_again_in_other_words_ends_in_an_error(desk, client, api):
    hold = desk.hold("The answer is certainly yes, without a doubt", after=3)
    hold.then_cut = True
    create = client.responses.create if api == "responses" else client.chat.completions.create
    said = {"input": "Well?"} if api == "responses" else {"messages": [user("Well?")]}

    with pytest.raises(openai.APIError, match="cannot be continued"):
        async for event in await create(model="support", stream=True, **said):
            if "The" in event.model_dump_json():
                hold.event.set()


async def test_a_request_that_is_sent_twice_more_after_timeouts_is_one_turn(desk):
    hold, key, tries = desk.hold(), await desk.key(), []

    async def release_at_the_third(request):
        tries.append(request)
        if len(tries) == 3:
            request.extensions["timeout"] = dict.fromkeys(request.extensions["timeout"], 60)
            await reached(hold)
            hold.event.set()

    http = desk.http(event_hooks={"request": [release_at_the_third]})
    async with desk.openai(key, timeout=0.5, http_client=http) as client:
        answer = await chat(client, user("Count"), extra_headers={"x-thread-id": "patient"})

    [thread] = (await desk.request("GET", "/api/v1/services/support/threads", token=key)).json()["threads"]
    assert (answer, len(tries), thread["turns"], len(desk.provider.requests)) == (hold.reply.text, 3, 1, 1)


@pytest.mark.parametrize("stream", [False, True])
async def test_a_caller_with_no_thread_who_hangs_up_cancels_the_turn_and_its_spending(desk, stream):
    key, hold = await desk.key(), desk.hold()
    hold.reply.calls = [("look_up", {"order": "7"})]
    body = {"model": "support", "messages": [user("Count")], "stream": stream}
    calling = asyncio.create_task(desk.request("POST", "/v1/chat/completions", body, key))
    await reached(hold)

    calling.cancel()

    async def cancelled():
        [thread] = (await desk.request("GET", "/api/v1/services/support/threads", token=key)).json()["threads"]
        return thread["status"] == "cancelled" and await desk.records(thread["run"], "spend_settled") and thread

    thread = await eventually(cancelled, "the turn is cancelled and its call settled")
    hold.event.set()
    await desk.verify(thread["run"])
    assert len(desk.provider.requests) == 1 and not await desk.records(thread["run"], "tool_called")


async def test_an_idempotency_key_gives_the_first_answer_again_and_only_for_the_same_request(desk, client):
    once = {"idempotency-key": unique("order")}

    answers = await asyncio.gather(*(chat(client, user("Pay"), extra_headers=once) for _ in range(3)))

    assert answers == ["You said: Pay"] * 3 and len(desk.provider.requests) == 1
    with pytest.raises(openai.ConflictError, match="another request"):
        await chat(client, user("Pay double"), extra_headers=once)


async def test_a_chat_uis_request_for_a_title_stays_out_of_the_thread(desk, client):
    ui = {"X-OpenWebUI-Chat-Id": "chat-1"}

    await chat(client, user("Hello"), extra_headers=ui)
    await chat(client, user("### Task:\nGenerate a concise title"), extra_headers=ui)
    await chat(client, user("Goodbye"), extra_headers=ui)

    last = desk.provider.requests[-1]
    assert last.texts[:-1] == ["Hello"] and asked(last) == "Goodbye"


@pytest.mark.parametrize("base", ["", "/v1/v1", "/api/v1"])
async def test_a_wrong_base_url_is_told_the_right_one(desk, base):
    response = await desk.request("POST", f"{base}/chat/completions", {})

    assert response.status_code == 404 and "with /v1" in response.text
