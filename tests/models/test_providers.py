"""Each provider's own SDK, against the scripted API."""

import asyncio
import json
import os
import subprocess
import sys
import threading
from contextlib import AsyncExitStack, aclosing

import pytest
from anyio.to_thread import current_default_thread_limiter
from pydantic_ai.messages import BinaryContent, ModelRequest, UserPromptPart
from pydantic_ai.models import ModelRequestParameters

from agents_run.manifest.providers import PROVIDERS
from agents_run.model.handler import model_handler
from agents_run.model.meter import TRIES, Call, MeteredModel
from agents_run.model.sdks import open_model
from agents_run.worker.attempts import BudgetOut
from agents_run.worker.task_clock import TaskClock
from agents_run.worker.worker import AttemptError
from felix_broker.core.errors import Refused
from tests.models.rig import KEY, in_order, reads, served_by
from tests.models.test_spend import TEN_CENTS_A_CALL, race
from tests.support.provider import Cut, Hold, Overloaded, Reply, Status

pytestmark = pytest.mark.filterwarnings("ignore:Model .* is deprecated")

CLAUDE = "anthropic.claude-sonnet-4-5-20250929-v1:0"
SECRET, SESSION = "wJalr0tnFEMI7K7MDENGbPxRfiCY", "FQoG0ZXIvYXdzE7session1token"


@pytest.fixture(params=["google", "openrouter", "bedrock", "groq", "mistral"])
def api(request):
    return request.param


async def amounts(run, kind):
    return [each["microusd"] for each in await run.records(kind)]


async def send(rig, content, **fields):
    member = await rig.member()
    claim, messages = await member.agent.task_claim(wait_s=30), [ModelRequest([UserPromptPart(content)])]
    async with open_model(member.spec) as model, aclosing(MeteredModel(member, model, str)) as meter:
        return await meter.send(Call(claim, TaskClock(60), messages, ModelRequestParameters(), [], {}, **fields))


@pytest.mark.parametrize("api", PROVIDERS)
async def test_every_provider_calls_a_tool_with_a_cap_its_key_and_one_reservation_a_request(rig, run, api, tmp_path):
    rig = rig(api, in_order(Status(500), Status(429), reads("a"), Reply("Seven.")), tools=["workspace"])
    (tmp_path / "a").write_text("seven herons")
    await rig.post()

    assert await rig.attempt() == "Seven."

    last, reserved = rig.provider.requests[-1], await amounts(run, "spend_reserved")
    assert (last.max_tokens, "seven herons" in last.tool_results[0], KEY in str(last.headers)) == (4_096, True, True)
    assert len(rig.provider.requests) == len(reserved) == 4
    assert await amounts(run, "spend_settled") == [0, 0, 150, 150]
    assert min(reserved) > 5 * 4_096 + len("".join([last.system, *last.texts]))
    calls = await run.records("model_call")
    assert [each.get("code") for each in calls] == ["provider_error", "rate_limited", None, None]
    assert {each["model"] for each in calls} == {rig.spec["model"]}


async def test_text_reaches_the_calls_reader_while_the_reply_is_still_open(rig, api):
    hold = Hold(Reply("Seven herons."), threading.Event(), after=2)
    rig = rig(api, in_order(hold))
    await rig.post()
    finished_at_each = []

    async def read(stream):
        async for _ in stream:
            finished_at_each.append(bool(rig.provider.finished))
            hold.event.set()

    reply, _ = await send(rig, "Count.", read=read)

    assert (reply.text, finished_at_each[0]) == ("Seven herons.", False)


async def test_a_cut_or_failed_stream_is_an_estimate_within_its_reservation(rig, run, api):
    rig = rig(api, in_order(Cut(Reply("half of this")), Overloaded(Reply("half of this"), 2), Reply("Seven.")))
    await rig.post()

    assert await rig.attempt() == "Seven."

    reserved, settled = await amounts(run, "spend_reserved"), await run.records("spend_settled")
    assert [each["estimate"] for each in settled] == [True, True, False]
    assert all(100 < each["microusd"] < most for each, most in zip(settled, reserved, strict=True))
    assert (await run.records("model_call"))[0]["code"] == "transport_unavailable"


async def test_a_spent_budget_makes_no_request_and_a_raised_one_resumes_from_the_log(rig, run, api):
    rig = rig(api, in_order(reads("a"), Reply("Seven.")), tools=["workspace"], price={"input": 0, "output": 1})
    await rig.post()
    for microusd, requests in ((4_000, 0), (4_100, 1)):
        await run.operator.budget_set(microusd=microusd)
        with pytest.raises(BudgetOut):
            await rig.attempt()
        assert len(rig.provider.requests) == requests

    await run.operator.budget_set(microusd=10_000)

    assert await rig.attempt() == "Seven."
    assert [len(each.tool_results) for each in rig.provider.requests] == [0, 1]
    assert api != "google" or "c2lnbmVk" in str(rig.provider.requests[1].body)


async def test_a_refused_key_is_named_and_never_shown(rig, run, api):
    rig = rig(api, in_order(Status(401, f"No luck with {KEY}")))
    await rig.post()

    with pytest.raises(AttemptError, match=f"Check the key in {PROVIDERS[api].keys[0]}") as failure:
        await rig.attempt()

    assert len(rig.provider.requests) == 1
    assert KEY not in f"{failure.value} {await run.records()}"


async def test_a_server_that_is_not_there_costs_nothing(rig, run, api):
    rig = rig(api, in_order(Reply()))
    rig.provider.__exit__()
    await rig.post()

    with pytest.raises(AttemptError, match=f"transport_unavailable: .* failed {TRIES} times"):
        await rig.attempt()

    assert await amounts(run, "spend_settled") == [0] * TRIES


@pytest.mark.parametrize(
    ("api", "words"),
    [
        ("google", "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576)."),
        ("bedrock", "Input is too long for requested model."),
        ("groq", "Please reduce the length of the messages or completion."),
        ("mistral", "Prompt contains 40000 tokens, too large for model with 32768 maximum context length"),
        ("openrouter", "This endpoint's maximum context length is 8192 tokens."),
    ],
)
async def test_an_overflow_is_known_in_each_providers_words(rig, api, words):
    rig = rig(api, in_order(Status(400, words)))
    await rig.post()

    with pytest.raises(AttemptError, match="too long for the model"):
        await rig.attempt()


@pytest.mark.parametrize("after", [0, 2])
async def test_a_cancelled_call_is_charged_as_an_estimate(rig, run, api, after):
    hold = Hold(Reply("Never whole."), threading.Event(), after=after)
    rig = rig(api, in_order(hold))
    await rig.post()
    attempt = asyncio.create_task(rig.attempt())
    assert await asyncio.to_thread(hold.reached.wait, 90)

    attempt.cancel()
    await asyncio.wait([attempt])
    hold.event.set()

    assert attempt.cancelled()
    assert [each["estimate"] for each in await run.records("spend_settled")] == [True]
    assert [each["code"] for each in await run.records("model_call")] == ["interrupted"]


async def test_a_budget_admits_exactly_what_fits_under_a_race(rig, run, api):
    rig = rig(api, in_order(Reply("Done.", output_tokens=1_000)), **TEN_CENTS_A_CALL)
    await run.operator.budget_set(microusd=500_000)
    await rig.post(20)

    assert await race(rig, 10) == len(rig.provider.requests) == 5


async def test_bedrock_calls_that_wait_for_room_leave_threads_for_the_call_that_has_it(rig, run):
    current_default_thread_limiter().total_tokens = 2
    rig = rig("bedrock", in_order(Reply("Done.", output_tokens=200)), **TEN_CENTS_A_CALL)
    await run.operator.budget_set(microusd=160_000)
    await rig.post(10)

    assert await race(rig, 6) == 4
    assert current_default_thread_limiter().total_tokens == 2


async def test_a_bedrock_call_that_is_cancelled_while_it_waits_for_room_is_never_sent(rig, run):
    hold = Hold(Reply("Done.", output_tokens=1), threading.Event())
    rig = rig("bedrock", in_order(hold), **TEN_CENTS_A_CALL)
    await run.operator.budget_set(microusd=150_000)
    await rig.post(2)
    first = asyncio.create_task(rig.attempt())
    assert await asyncio.to_thread(hold.reached.wait, 90)
    member, waiting, ended = await rig.member(), asyncio.Event(), asyncio.Event()
    reserve = member.runtime.spend_reserve

    async def watched(*arguments, **options):
        waiting.set()
        try:
            return await reserve(*arguments, **options)
        finally:
            ended.set()

    member.runtime.spend_reserve = watched
    async with AsyncExitStack() as parts:
        handle = await parts.enter_async_context(model_handler(member))
        second = asyncio.create_task(handle(await member.agent.task_claim()))
        await waiting.wait()
        second.cancel()
        await asyncio.wait([second])
        assert ended.is_set()
        hold.event.set()
        await first

    assert len(rig.provider.requests) == 1


async def test_bedrock_signs_with_aws_credentials_and_masks_them(rig, run, monkeypatch):
    rig = rig("bedrock", in_order(Status(403, f"Not with {SECRET} and {SESSION}")))
    monkeypatch.delenv("AWS_BEARER_TOKEN_BEDROCK")
    aws = {"ACCESS_KEY_ID": "dummy", "SECRET_ACCESS_KEY": SECRET, "SESSION_TOKEN": SESSION, "MAX_ATTEMPTS": "5"}
    for name, value in aws.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    await rig.post()

    with pytest.raises(AttemptError, match="Not with") as failure:
        await rig.attempt()

    (request,) = rig.provider.requests
    assert request.headers["authorization"].startswith("AWS4-HMAC-SHA256 Credential=dummy/")
    assert request.headers["x-amz-security-token"] == SESSION
    logged = f"{failure.value} {await run.records()}"
    assert SECRET not in logged and SESSION not in logged


async def test_an_aws_profile_without_credentials_is_refused_before_any_call(rig, monkeypatch, tmp_path):
    rig = rig("bedrock", in_order(Reply()))
    (tmp_path / "aws-config").write_text("[profile team]\nregion = eu-west-1\n")
    monkeypatch.delenv("AWS_BEARER_TOKEN_BEDROCK")
    monkeypatch.setenv("AWS_PROFILE", "team")

    with pytest.raises(Refused, match="Unable to locate credentials"):
        await rig.attempt()
    assert not rig.provider.requests


async def test_google_credentials_that_are_not_there_are_refused_before_any_call(rig, monkeypatch, tmp_path):
    rig = rig("google-cloud", in_order(Reply()))
    monkeypatch.delenv("GOOGLE_API_KEY")
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "gone.json"))

    with pytest.raises(Refused, match=r"gone\.json was not found"):
        await rig.attempt()


@pytest.mark.slow
async def test_a_swarm_of_five_providers_runs_from_the_command_line(rig, stack, tmp_path):
    rig = rig("openai", in_order(Reply("Seven.")))
    names = ["google", "openrouter", "bedrock", "groq", "mistral"]
    agents = {name: served_by(rig.provider, name) | {"settings": {"temperature": 0}} for name in names}
    manifest = {"version": 1, "budget": 1, "pattern": "parallel"}
    manifest |= {"prices": dict.fromkeys(("scripted", "maker/scripted"), rig.price), "agents": agents}
    (tmp_path / "five.yaml").write_text(json.dumps(manifest))
    command = [sys.executable, "-m", "agents_run", "swarm", str(tmp_path / "five.yaml"), "--input", "Count.", "--json"]
    env = dict(os.environ) | {"FELIX_TOKEN": stack.home.admin_token("default")}

    done = await asyncio.to_thread(subprocess.run, command, env=env, capture_output=True, text=True, timeout=110)

    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["spent_microusd"] == 5 * 150
    assert len(rig.provider.requests) == 5


async def test_api_key_env_names_the_key_that_is_sent(rig, api, monkeypatch):
    monkeypatch.setenv("TEAM_KEY", "the-teams-own-key-42")
    rig = rig(api, in_order(Reply("Seven.")), api_key_env="TEAM_KEY")
    await rig.post()

    await rig.attempt()

    headers = str(rig.provider.requests[0].headers)
    assert "the-teams-own-key-42" in headers and KEY not in headers


@pytest.mark.parametrize(
    ("api", "name", "usage", "microusd"),
    [
        (
            "google",
            "gemini-2.5-flash",
            {
                "promptTokenCount": 300,
                "cachedContentTokenCount": 200,
                "candidatesTokenCount": 10,
                "thoughtsTokenCount": 90,
            },
            100 * 0.3 + 200 * 0.03 + 100 * 2.5,
        ),
        (
            "bedrock",
            f"global.{CLAUDE}",
            {"inputTokens": 10, "outputTokens": 10, "cacheReadInputTokens": 100, "cacheWriteInputTokens": 100}
            | {"totalTokens": 220, "cacheDetails": [{"ttl": "1h", "inputTokens": 100}]},
            10 * 3 + 10 * 15 + 100 * 0.3 + 100 * 6,
        ),
        ("bedrock", f"us.{CLAUDE}", None, 100 * 3.3 + 10 * 16.5),
        ("groq", "llama-3.3-70b-versatile", None, 67),
        ("mistral", "mistral-large-latest", None, 100 * 2 + 10 * 6),
        ("azure-responses", "gpt-4o", None, 100 * 2.5 + 10 * 10),
        ("openrouter", "anthropic/claude-sonnet-4.5", None, 100 * 3 + 10 * 15),
        (
            "openrouter",
            "anthropic/claude-sonnet-4.5",
            {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110, "cost": 0.000_7},
            700,
        ),
        (
            "openrouter",
            "anthropic/claude-sonnet-4.5",
            {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110, "cost": 0.000_02}
            | {"is_byok": True, "cost_details": {"upstream_inference_cost": 0.000_45}},
            470,
        ),
    ],
)
async def test_usage_is_charged_at_the_providers_own_price(rig, run, api, name, usage, microusd):
    rig = rig(api, in_order(Reply("Seven.", usage=usage)), model=f"{api}:{name}")
    await rig.post(body="Walk the marsh. " * 20)

    await rig.attempt()

    assert rig.provider.requests[0].model == name
    assert await amounts(run, "spend_settled") == [round(microusd)]
    assert (await amounts(run, "spend_reserved"))[0] > microusd


async def test_openrouter_is_kept_to_the_price_that_is_reserved(rig, run):
    rig = rig("openrouter", in_order(Reply("Seven.")))
    await rig.post(2)
    member = await rig.member()
    async with model_handler(member) as handle:
        await handle(await member.agent.task_claim())

    asked = {"openrouter_provider": {"sort": "latency", "max_price": {"prompt": 4, "completion": 1_000}}}
    await rig.attempt(model="openrouter:anthropic/claude-sonnet-4.5", settings=asked)

    own, listed = (each.body["provider"] for each in rig.provider.requests)
    assert own == {"max_price": {"prompt": 1, "completion": 5, "request": 0}}
    assert listed == {"sort": "latency", "max_price": {"prompt": 4, "completion": 30, "request": 0}}
    assert (await amounts(run, "spend_reserved"))[1] > 30 * 4_096


@pytest.mark.parametrize("api", ["groq", "mistral", "together", "zai"])
async def test_a_provider_is_sent_only_fields_that_it_knows(rig, api):
    rig = rig(api, in_order(Reply("Seven.")))
    await rig.post()

    await rig.attempt()

    body = rig.provider.requests[0].body
    assert ("stream_options" in body) == (api not in ("groq", "mistral"))
    assert api == "groq" or "max_tokens" in body


@pytest.mark.parametrize("api", ["google", "bedrock"])
async def test_an_image_is_reserved_by_its_allowance_and_not_its_bytes(rig, run, api):
    rig = rig(api, in_order(Reply("A heron.")), price={"input": 1, "output": 0, "cache_write": 1})
    await rig.post()

    await send(rig, ["What is it?", BinaryContent(b"x" * 300_000, media_type="image/png")])

    assert 50_000 < (await amounts(run, "spend_reserved"))[0] < 51_000


async def test_a_model_that_draws_is_refused_before_any_request(rig):
    rig = rig("google", in_order(Reply()), model="google:gemini-2.5-flash-image")
    await rig.post()

    with pytest.raises(AttemptError, match="cannot be known beforehand"):
        await rig.attempt()
    assert not rig.provider.requests


async def test_a_model_sends_nothing_outside_the_meter(rig, api):
    rig = rig(api, in_order(Reply("Free.")))

    async with open_model(rig.manifest().agents["a"]) as model:
        with pytest.raises(Exception, match=r"exchange|Connection error"):
            await model.request([ModelRequest([UserPromptPart("Count.")])], None, ModelRequestParameters())
    assert not rig.provider.requests


@pytest.mark.parametrize("api", ["anthropic", "openai", "responses", "google", "bedrock", "groq"])
async def test_the_calls_of_a_conversation_share_one_connection(rig, api):
    rig = rig(api, in_order(reads("a"), reads("a"), Reply("Seven.")), tools=["workspace"])
    await rig.post()

    assert await rig.attempt() == "Seven."
    assert (len(rig.provider.requests), len(rig.provider.connections)) == (3, 1)
