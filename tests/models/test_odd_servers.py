"""Servers that keep to the protocol only loosely."""

import json

import pytest

from agents_run.worker.worker import AttemptError
from tests.models.rig import in_order, reads
from tests.support import provider_formats
from tests.support.provider import Reply

PATHS = {"anthropic": "/v1/messages", "openai": "/v1/chat/completions", "responses": "/v1/responses"}


@pytest.fixture(params=["anthropic", "openai"])
def api(request):
    return request.param


@pytest.fixture
def rewrite_first_reply(api, monkeypatch):
    form = provider_formats.FORMATS[PATHS[api]]

    def install(change):
        events, changes = form.events, in_order(change, list)
        monkeypatch.setattr(form, "events", lambda request, reply: changes(request)(list(events(request, reply))))

    return install


def ending_at_the_cap(events):
    text = json.dumps(events).replace('"end_turn"', '"max_tokens"').replace('"stop"', '"length"')
    return json.loads(text)


async def test_a_stream_that_ends_early_but_politely_is_not_a_result(rig, run, api, rewrite_first_reply):
    rewrite_first_reply(lambda events: events[:-3])
    rig = rig(api, in_order(Reply("Sev"), Reply("Seven.")))
    await rig.post()

    assert await rig.attempt() == "Seven."
    assert [each["estimate"] for each in await run.records("spend_settled")] == [True, False]


@pytest.mark.parametrize("api", ["openai"])
async def test_a_reply_without_usage_is_used_and_stays_an_estimate(rig, run, api, rewrite_first_reply):
    rewrite_first_reply(lambda events: events[:-2] + events[-1:])
    rig = rig(api, in_order(Reply("Seven."), Reply("Eight.")))
    await rig.post()

    assert [await rig.attempt(), await rig.attempt()] == ["Seven.", "Seven."]
    assert [each["estimate"] for each in await run.records("spend_settled")] == [True]


async def test_a_reply_cut_at_the_cap_is_not_a_result(rig, api, rewrite_first_reply):
    rewrite_first_reply(ending_at_the_cap)
    rig = rig(api, in_order(Reply("Sev"), Reply("Seven.")))
    await rig.post()

    assert await rig.attempt() == "Seven."


async def test_a_reply_that_reaches_the_cap_unbegun_does_not_doom_the_next_attempt(rig, api, rewrite_first_reply):
    rewrite_first_reply(ending_at_the_cap)
    rig = rig(api, in_order(Reply(""), Reply("Seven.")))
    await rig.post()

    with pytest.raises(AttemptError, match="max_tokens"):
        await rig.attempt()
    assert await rig.attempt() == "Seven."


async def test_a_repeated_tool_call_id_does_not_replay_another_calls_result(rig, api, tmp_path, monkeypatch):
    monkeypatch.setattr(provider_formats, "_id", lambda prefix: f"{prefix}_0")
    (tmp_path / "a").write_text("herons")
    (tmp_path / "b").write_text("egrets")
    rig = rig(api, in_order(reads("a"), reads("b"), Reply("Seven.")), tools=["workspace"])
    await rig.post()

    with pytest.raises(AttemptError, match="turns"):
        await rig.attempt(limits={"turns": 1})
    await rig.attempt()

    first, second = rig.provider.requests[-1].tool_results
    assert "herons" in first and "egrets" in second


@pytest.mark.parametrize("api", ["responses"])
async def test_a_response_that_never_completes_is_not_a_result(rig, run, api, rewrite_first_reply):
    rewrite_first_reply(lambda events: events[:-1])
    rig = rig(api, in_order(Reply("Sev"), Reply("Seven.")))
    await rig.post()

    assert await rig.attempt() == "Seven."
    assert [each["estimate"] for each in await run.records("spend_settled")] == [True, False]


@pytest.mark.parametrize("api", ["responses"])
async def test_a_response_that_reaches_the_cap_is_charged_as_counted_and_asked_for_again(
    rig, run, api, rewrite_first_reply
):
    def incomplete(events):
        ending = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
        return [*events[:-1], {"type": "response.incomplete", "response": events[-1]["response"] | ending}]

    rewrite_first_reply(incomplete)
    rig = rig(api, in_order(Reply("Sev"), Reply("Seven.")))
    await rig.post()

    assert await rig.attempt() == "Seven."
    assert "cut off" in rig.provider.requests[1].texts[-1]
    assert [each["estimate"] for each in await run.records("spend_settled")] == [False, False]


@pytest.mark.parametrize("api", ["responses"])
async def test_a_later_attempt_gives_a_response_its_reasoning_back(rig, api, rewrite_first_reply):
    thought = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "gAAA-sk-" + "x7Kq2Rm9Zb" * 9}
    steps = [{"type": f"response.output_item.{step}", "output_index": 9, "item": thought} for step in ("added", "done")]
    rewrite_first_reply(lambda events: [events[0], *steps, *events[1:]])
    rig = rig(api, in_order(reads("a"), Reply("Seven.")), tools=["workspace"], model="openai:gpt-6.2-sol")
    await rig.post()
    with pytest.raises(AttemptError, match="turns"):
        await rig.attempt(limits={"turns": 1})

    assert await rig.attempt() == "Seven."
    assert thought["encrypted_content"] in json.dumps(rig.provider.requests[1].body["input"])
