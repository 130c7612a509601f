"""`transcript`, for calls that went through the proxy."""

import json

import httpx2
import pytest

from tests.proxy.test_proxy import CHAT, MESSAGES, post, url
from tests.support.provider import Reply, Status
from tests.support.run import eventually

ARGUMENTS = '{"path": "a.py"}'
IMAGE = "iVBORw0KGgo="
ASKED = {"role": "user", "content": "Read a.py."}
CONVERSATIONS = {
    MESSAGES: (
        {"system": [{"type": "text", "text": "Be brief."}]},
        "messages",
        [ASKED],
        [
            {
                "role": "assistant",
                "content": [
                    {"type": "thinking", "thinking": "A file.", "signature": "x"},
                    {"type": "text", "text": "Let me\nlook."},
                    {"type": "tool_use", "id": "c1", "name": "read", "input": {"path": "a.py"}},
                ],
            },
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "x = 1"}]},
        ],
    ),
    CHAT: (
        {},
        "messages",
        [{"role": "system", "content": "Be brief."}, ASKED],
        [
            {
                "role": "assistant",
                "content": "Let me\nlook.",
                "tool_calls": [{"id": "c1", "type": "function", "function": {"name": "read", "arguments": ARGUMENTS}}],
            },
            {"role": "tool", "tool_call_id": "c1", "content": "x = 1"},
        ],
    ),
    "openai/v1/responses": (
        {"instructions": "Be brief.", "max_output_tokens": 1000},
        "input",
        [ASKED],
        [
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": "A file."}]},
            {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Let me\nlook."}]},
            {"type": "function_call", "call_id": "c1", "name": "read", "arguments": ARGUMENTS},
            {"type": "function_call_output", "call_id": "c1", "output": "x = 1"},
        ],
    ),
}


async def calls(run, count):
    async def enough():
        return len(await run.records("model_call")) >= count

    await eventually(enough, "the calls are logged")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", CONVERSATIONS)
async def test_each_message_stands_once_with_its_tool_calls_and_cost(run, provider, path, stream):
    fields, key, first, then = CONVERSATIONS[path]
    script = [
        Reply("Let me\nlook.", [("read", {"path": "a.py"})]),
        Status(529),
        Reply('It says\nread {"x": 1}', [("write", '{\n"path": "b.py"\n}' if path != MESSAGES else {"path": "b.py"})]),
    ]
    provider.respond = lambda _: script.pop(0)
    await run.operator.task_post([{"id": "a", "title": "Read"}])
    worker = await run.agent("w")
    await worker.task_claim()
    for count, messages in enumerate((first, first + then, first + then), 1):
        body = {"model": "dime", "stream": stream, key: messages} | (
            fields if key == "input" else fields | {"max_tokens": 1000}
        )
        async with httpx2.AsyncClient() as client:
            await client.post(url(run, path), json=body, headers={"x-api-key": worker.token})
        await calls(run, count)

    turns = run.stack.json("transcript", run.name, "a")["turns"]

    assert [(turn["role"], turn["error"] or turn["text"], turn["microusd"]) for turn in turns] == [
        ("system", "Be brief.", 0),
        ("user", "Read a.py.", 0),
        ("assistant", "Let me\nlook.", 1_000),
        ("tool", "x = 1", 0),
        ("assistant", "provider_error", 0),
        ("assistant", 'It says\nread {"x": 1}', 1_000),
    ]
    assert (
        turns[2]["tool_calls"] == [{"name": "read", "arguments": ARGUMENTS, "id": "c1"}] and turns[3]["tool"] == "read"
    )
    assert turns[2]["thinking"] == ("" if path == CHAT else "A file.")
    assert [(call["name"], json.loads(call["arguments"])) for call in turns[5]["tool_calls"]] == [
        ("write", {"path": "b.py"})
    ]


async def test_a_prompt_that_another_task_sent_first_is_shown_and_an_image_is_only_named(run, provider):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": IMAGE}}
    await run.operator.task_post([{"id": name, "title": name} for name in "ab"])
    worker = await run.agent("w")
    for count, name in enumerate("ab", 1):
        claim = await worker.task_claim(task=name)
        await post(run, worker.token, messages=[{"role": "user", "content": [{"type": "text", "text": "See."}, image]}])
        await calls(run, count)
        await worker.task_complete(claim)

    turns = run.stack.json("transcript", run.name, "b")["turns"]

    assert [turn["text"] for turn in turns] == ["See.\n\n[image]", "Hello."]
