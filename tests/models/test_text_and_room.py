"""Replies and conversations that are odd or too long, and which API and route a call takes."""

import json

import pytest

from agents_run.manifest import providers
from agents_run.worker.worker import AttemptError
from tests.models.rig import in_order, reads
from tests.support import provider_formats
from tests.support.provider import Provider, Reply, Status

OVERFLOWS = [
    Status(400, "prompt is too long: 210000 tokens > 200000 maximum"),
    Status(400, "This model's maximum context length is 8192 tokens. However, you requested 9000 tokens."),
    Status(400, "Your input exceeds the context window of this model."),
    Status(400, "request (9000 tokens) exceeds the available context size (8192 tokens), try increasing it"),
    Status(400, "The input token count (9000) exceeds the maximum number of tokens allowed (8192)."),
    Status(400, "The decoder prompt (length 9000) is longer than the maximum model length of 8192."),
    Status(400, "Trying to keep the first 9000 tokens when context the overflows. It has a context length of 8192."),
    Status(422, "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 8192."),
    Status(413, "Request Entity Too Large"),
    Status(500, "Context size has been exceeded."),
]


def cramped(script, overflow, room_chars=9_000):
    """Turns away a request whose conversation is longer than that."""

    def respond(request):
        said = request.body.get("messages") or request.body["input"]
        return overflow if len(json.dumps(said)) > room_chars else script(request)

    return respond


def pages(folder, count, chars=2_000):
    for number in range(count):
        (folder / str(number)).write_text(f"page-{number} {'x' * chars} end-{number}")
    return [reads(str(number)) for number in range(count)]


async def test_half_an_emoji_is_paid_for_once_logged_and_mended(rig, run, api, tmp_path):
    write = Reply("So \ude00", calls=[("write", {"path": "a.txt", "text": "half \ud83d"})])
    rig = rig(api, in_order(Status(500, "Oops \ud83d"), write, Reply("Seven \ud83d")), tools=["workspace"])
    await rig.post()

    assert [await rig.attempt(), await rig.attempt()] == ["Seven \ufffd"] * 2
    assert len(rig.provider.requests) == len(await run.records("model_call")) == 3
    assert (tmp_path / "a.txt").read_text() == "half \ufffd"


async def test_an_emoji_that_is_split_between_two_deltas_is_whole_again(rig, monkeypatch):
    form = provider_formats.FORMATS["/v1/chat/completions"]
    events = form.events

    def split(request, reply):
        first, text, *rest = events(request, reply)
        halves = [text | {"choices": [{"index": 0, "delta": {"content": half}}]} for half in ("\ud83d", "\ude00")]
        return [first, *halves, *rest]

    monkeypatch.setattr(form, "events", split)
    rig = rig("openai", in_order(Reply("?")))
    await rig.post()

    assert await rig.attempt() == "😀"


async def test_a_call_whose_texts_cannot_be_stored_is_still_logged_and_the_task_goes_on(rig, run, tmp_path):
    rig = rig("openai", in_order(*pages(tmp_path, 1, 6_000), Reply("Seven.")), tools=["workspace"])
    await rig.post()
    member = rig.member

    async def without_artifacts(**changes):
        made = await member(**changes)
        await run.operator.grant_remove(made.agent.name, "artifact.write")
        return made

    rig.member = without_artifacts

    assert [await rig.attempt(), await rig.attempt()] == ["Seven.", "Seven."]
    assert [call["meta"].get("texts_dropped") for call in await run.records("model_call")][:2] == [None, "denied"]
    assert (await run.operator.budget_get())["spent_tokens"] == rig.provider.tally.tokens


@pytest.mark.parametrize(
    ("api", "overflow"),
    [("anthropic", OVERFLOWS[0]), ("responses", OVERFLOWS[2]), *(("openai", each) for each in OVERFLOWS)],
)
async def test_a_history_that_overflows_is_shortened_and_the_task_goes_on(rig, api, overflow, tmp_path):
    rig = rig(api, cramped(in_order(*pages(tmp_path, 6), Reply("Seven.")), overflow), tools=["workspace"])
    await rig.post()

    assert await rig.attempt() == "Seven."

    requests = rig.provider.requests
    assert len({json.dumps(each.body) for each in requests}) == len(requests) == 8
    assert "Walk the marsh." in requests[-1].texts[0] and "are left out" in str(requests[-1].texts)
    assert "page-5" in requests[-1].tool_results[-1]


async def test_one_result_that_overflows_loses_its_middle_and_a_later_attempt_remembers_the_room(rig, tmp_path):
    script = in_order(*pages(tmp_path, 2, 11_000), Reply("Seven."))
    rig = rig("anthropic", cramped(script, OVERFLOWS[0]), tools=["workspace"])
    await rig.post()

    with pytest.raises(AttemptError, match="2 turns"):
        await rig.attempt(limits={"turns": 2})
    sent = len(rig.provider.requests)

    assert await rig.attempt() == "Seven."
    (last,) = rig.provider.requests[sent:]
    assert all(text in last.tool_results[-1] for text in ("page-1", "characters are left out", "end-1"))


async def test_a_summary_that_overflows_is_asked_for_with_less(rig, tmp_path):
    work = in_order(*pages(tmp_path, 4, 3_000), Reply("Seven."))

    def respond(request):
        return work(request) if request.tools else cramped(in_order(Reply("gist")), OVERFLOWS[1], 5_000)(request)

    rig = rig("openai", respond, tools=["workspace"], history="summarizing:4")
    await rig.post()

    assert await rig.attempt() == "Seven."
    assert "gist" in str(rig.provider.requests[-1].texts)


async def test_a_task_that_is_too_long_by_itself_is_sent_once_and_not_retried(rig):
    rig = rig("openai", in_order(OVERFLOWS[3]))
    await rig.post()

    with pytest.raises(AttemptError, match="too long for the model even with no history") as failure:
        await rig.attempt()

    assert (failure.value.retry, len(rig.provider.requests)) == (False, 1)


async def test_a_limit_on_tokens_a_minute_is_no_overflow(rig, tmp_path):
    slow_down = Status(429, "Request too large: too many tokens per min.")
    rig = rig("openai", in_order(*pages(tmp_path, 1), slow_down, Reply("Seven.")), tools=["workspace"])
    await rig.post()

    await rig.attempt()

    assert rig.provider.requests[1].body == rig.provider.requests[2].body


@pytest.mark.parametrize(
    ("fields", "variable", "api"),
    [({}, None, "responses"), ({}, "OPENAI_BASE_URL", "chat"), ({"api": "chat"}, None, "chat")],
)
async def test_openai_is_called_through_responses_unless_something_says_otherwise(
    rig, monkeypatch, fields, variable, api
):
    rig = rig("openai", in_order(reads("a"), Reply("Seven.")), tools=["workspace"])
    url = rig.spec.pop("base_url")
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    monkeypatch.setitem(providers.PROVIDERS, "openai", providers.PROVIDERS["openai"]._replace(url=url))
    if variable:
        monkeypatch.setenv(variable, url)
    await rig.post()

    assert await rig.attempt(**fields) == "Seven."
    assert [(each.api, len(each.tool_results)) for each in rig.provider.requests] == [(api, 0), (api, 1)]


async def test_a_conversation_that_began_in_chat_completions_goes_on_through_responses(rig, tmp_path):
    rig = rig("openai", in_order(*pages(tmp_path, 1), Reply("Seven.")), tools=["workspace"])
    await rig.post()
    with pytest.raises(AttemptError, match="turns"):
        await rig.attempt(limits={"turns": 1})

    assert await rig.attempt(api="responses") == "Seven."

    call, result = rig.provider.requests[1].body["input"][-2:]
    assert call["call_id"] == result["call_id"] and "page-0" in result["output"]


async def test_a_model_on_loopback_is_not_called_through_a_proxy(rig, api, monkeypatch):
    with Provider(in_order(Reply("Waylaid."))) as proxy:
        for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY"):
            monkeypatch.setenv(name, proxy.url)
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        rig = rig(api, in_order(Reply("Seven.")))
        await rig.post()

        assert (await rig.attempt(), proxy.requests) == ("Seven.", [])
