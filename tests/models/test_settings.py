import json

import pytest

from agents_run.manifest.providers import PROVIDERS
from agents_run.manifest.schema import AgentSpec
from agents_run.model.settings import ALLOWED, declared, read_settings
from agents_run.runner.loading import load
from felix_broker.core.errors import Refused
from tests.models.rig import in_order
from tests.support.provider import Reply

pytestmark = pytest.mark.filterwarnings("ignore:Model .* is deprecated")

CLAUDE = "anthropic:claude-sonnet-4-6"
GEMINI = "google:gemini-2.5-flash"
ROUTED = "openrouter:anthropic/claude-sonnet-4.5"
BEDROCK = "bedrock:us.anthropic.claude-sonnet-4-5-20250929-v1:0"


@pytest.fixture
def agent(tmp_path):
    def with_settings(model, *lines):
        """The first setting is on line 6."""
        text = f"version: 1\nagents:\n  a:\n    model: {model}\n    settings:\n"
        (tmp_path / "m.yaml").write_text(text + "".join(f"      {line}\n" for line in lines))
        with load(str(tmp_path / "m.yaml")) as loaded:
            return loaded.manifest.agents["a"]

    return with_settings


def test_settings_are_read_as_people_type_them(agent):
    lines = ["Temperature: 0", "top-p: 0.90", "thinking: High", "seed: 007", "timeout: 1e2", "frequency_penalty:"]
    lines += ["stop_sequences: [007, 7, True, null, END]", "parallel_tool_calls: no", "openai_user: 42"]
    lines += ["logit_bias: {50256: -100}", "openai_reasoning_effort: None"]

    settings, problems = read_settings(agent("openai:gpt-5", *lines))

    assert problems == []
    assert json.dumps(settings) == json.dumps(
        {"temperature": 0.0, "top_p": 0.9, "thinking": "high", "seed": 7, "timeout": 100.0}
        | {"stop_sequences": ["007", "7", "True", "null", "END"], "parallel_tool_calls": False, "openai_user": "42"}
        | {"logit_bias": {"50256": -100}, "openai_reasoning_effort": "none"}
    )


@pytest.mark.parametrize(
    ("model", "line", "reason"),
    [
        (CLAUDE, "temprature: 1", "Did you mean 'temperature'?"),
        ("openai:gpt-5", "reasoning_effort: low", "Did you mean 'openai_reasoning_effort'?"),
        (GEMINI, "openai_reasoning_effort: low", "`google:` has no such setting"),
        (CLAUDE, "temperature: warm", "valid number"),
        (CLAUDE, "temperature: true", "must be a number"),
        (CLAUDE, "temperature: nan", "finite"),
        (CLAUDE, "timeout: 0", "above 0"),
        (CLAUDE, "stop_sequences: END", "list"),
        (CLAUDE, "thinking: hard", "'medium', 'high'"),
        (CLAUDE, "anthropic_thinking: {type: enabled, budget: 2000}", "`budget_tokens` is missing"),
        (CLAUDE, "anthropic_thinking: {type: enabled, budget_tokens: 8000}", "limits.max_tokens, which is 4,096"),
        (GEMINI, "google_thinking_config: {thinking_budget: 8000}", "limits.max_tokens"),
        (ROUTED, "openrouter_reasoning: {max_tokens: 8000}", "limits.max_tokens"),
        (CLAUDE, "max_tokens: 100000", "`limits: {max_tokens: N}`"),
        (GEMINI, "max_output_tokens: 100000", "`limits: {max_tokens: N}`"),
        (CLAUDE, "max_retries: 3", "a reservation for each try"),
        (CLAUDE, "extra_headers: {x-api-key: hunter2hunter2}", "goes on the log"),
        (CLAUDE, "anthropic_speed: fast", "no known price at 'fast'"),
        (CLAUDE, "anthropic_betas: [context-1m-2025-08-07]", "cannot reserve"),
        ("openai:gpt-5", "n: 8", "no such setting"),
        ("openai:gpt-5", "extra_body: {n: 8}", "may hold only"),
        ("openai:gpt-5", "openai_native_tools: [{type: web_search}]", "cannot reserve"),
        ("openai:gpt-5", "openai_transport: websocket", "cannot reserve"),
        (ROUTED, "openrouter_models: [openai/o1-pro]", "cannot reserve"),
        (ROUTED, "extra_body: {plugins: [{id: web}]}", "may hold only"),
        (BEDROCK, "bedrock_inference_profile: another", "cannot reserve"),
        (BEDROCK, "bedrock_additional_model_requests_fields: {max_tokens: 99999}", "cannot reserve"),
        (BEDROCK, "service_tier: priority", "no known price"),
        ("google-cloud:gemini-2.5-flash", "service_tier: priority", "in a header"),
    ],
)
def test_a_setting_that_is_wrong_or_unsafe_is_refused_at_its_line(agent, model, line, reason):
    with pytest.raises(Refused) as refusal:
        agent(model, "seed: 1", line)

    (problem,) = refusal.value.details["problems"]
    assert (problem["line"], problem["field"]) == (7, f"agents.a.settings.{line.partition(':')[0]}")
    assert reason in problem["message"]
    assert "hunter2" not in refusal.value.message


def test_every_allowed_setting_is_pydantic_ais_and_has_a_type_that_can_be_checked():
    seen = set()
    for provider in PROVIDERS:
        names = ALLOWED.intersection(declared(AgentSpec(model=f"{provider}:m"))) - seen
        _, problems = read_settings(AgentSpec(model=f"{provider}:m", settings={name: [[[]]] for name in names}))
        assert len(problems) == len(names)
        seen |= names

    assert seen == ALLOWED


@pytest.mark.parametrize(
    ("model", "settings", "sent"),
    [
        (CLAUDE, {"anthropic_thinking": {"type": "Enabled", "budget_tokens": 2_000}}, ['"budget_tokens": 2000']),
        (CLAUDE, {"temperature": 0}, ['"temperature": 0.0']),
        ("openai:gpt-5", {"openai_reasoning_effort": "Low"}, ['"reasoning_effort": "low"']),
        ("openai-responses:gpt-5", {"thinking": "high"}, ['"effort": "high"']),
        ("vllm:qwen3", {"extra_body": {"min_p": 0.1}}, ['"min_p": 0.1']),
        (GEMINI, {"temperature": 0, "thinking": "low"}, ['"temperature": 0.0', "2048"]),
        (GEMINI, {"google_thinking_config": {"thinking_budget": 512}}, ["512"]),
        (ROUTED, {"top_p": 0.5, "thinking": "low"}, ['"top_p": 0.5', '"effort": "low"']),
        (BEDROCK, {"temperature": 0, "stop_sequences": ["007"]}, ['"temperature": 0.0', '"stopSequences": ["007"]']),
        (BEDROCK, {"thinking": "minimal", "cache": True}, ['"budget_tokens": 1024', "cachePoint"]),
        (
            "groq:qwen/qwen3-32b",
            {"seed": 7, "groq_reasoning_effort": "low"},
            ['"seed": 7', '"reasoning_effort": "low"'],
        ),
        ("mistral:mistral-large-latest", {"temperature": 0, "seed": 7}, ['"temperature": 0.0', '"random_seed": 7']),
    ],
)
async def test_settings_arrive_on_the_wire_beside_the_cap(rig, model, settings, sent):
    rig = rig(model.partition(":")[0], in_order(Reply("Seven.")), model=model, settings=settings)
    await rig.post()

    await rig.attempt()

    (request,) = rig.provider.requests
    assert [each for each in sent if each not in json.dumps(request.body)] == []
    assert request.max_tokens == 4_096


@pytest.mark.parametrize("model", ["openai:gpt-5", "google:gemini-4-neon"])
async def test_a_dearer_tier_is_reserved_and_charged_at_its_rates(rig, run, model):
    rig = rig(model.partition(":")[0], in_order(Reply("Seven.")), model=model)
    await rig.post(2)
    await rig.attempt()
    await run.operator.task_cancel((await run.records("spend_reserved"))[0]["task"])

    await rig.attempt(settings={"service_tier": "priority"})

    for kind in ("spend_reserved", "spend_settled"):
        usual, dearer = await run.records(kind)
        assert dearer["microusd"] > 1.5 * usual["microusd"]


@pytest.mark.parametrize(("settings", "caches"), [({"temperature": 0}, True), ({"cache": False}, False)])
async def test_anthropic_caches_unless_a_setting_says_otherwise(rig, monkeypatch, settings, caches):
    rig = rig("anthropic", in_order(Reply("Seven.")), base_url=None, settings=settings)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", rig.provider.url)
    await rig.post()

    await rig.attempt()

    assert ("cache_control" in rig.provider.requests[0].body) == caches
