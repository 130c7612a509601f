import subprocess
import sys

import pytest
from pydantic_ai.providers import infer_provider_class

from agents_run.manifest.providers import PROVIDERS
from agents_run.manifest.schema import AgentSpec, Manifest
from agents_run.model.handler import check_model, missing_keys
from agents_run.tools.secrets import withheld_variables
from felix_broker.client.masking import KeyMasker


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"model": "gemini:pro"}, "OpenAI-compatible `base_url`"),
        ({"model": "gemini:pro"}, "Did you mean 'google'?"),
        ({"model": "open-router:a/b"}, "Did you mean 'openrouter'?"),
        ({"model": "gpt-4o"}, "is not `PROVIDER:NAME`"),
        ({"model": "test"}, "cannot be metered"),
        ({"model": "xai:grok-4"}, "cannot be metered"),
        ({"model": "gateway/openai:gpt-4o"}, "cannot be metered"),
        ({"model": "openrouter:gpt-4o"}, "MAKER/MODEL"),
        ({"model": "openrouter:openai/gpt-4o:online"}, "paid tools"),
        ({"model": "groq:groq/compound"}, "paid tools"),
        ({"model": "groq:llama-3.3-70b-versatile", "api": "chat"}, "api: it applies only to `openai:`"),
        ({"model": "openai:unheard-of"}, "Add it under `prices`"),
        ({"skills": ["gone"]}, "no file or folder"),
        ({"skills": ["."]}, "holds no SKILL.md"),
        ({"skills": ["wide.md"]}, "Save it as UTF-8"),
    ],
)
def test_a_problem_is_named_before_any_call(tmp_path, fields, problem):
    (tmp_path / "wide.md").write_text("Look up.", encoding="utf-16")
    spec = AgentSpec(**{"model": "OpenAI:gpt-4o"} | fields)

    (found,) = check_model(spec, Manifest(version=1, budget={"usd": 1}, agents={"a": spec}), tmp_path)

    assert problem in found


def test_a_key_is_needed_unless_the_server_is_another_and_none_is_named(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", " ")
    local = {"model": "openai:m", "base_url": "http://127.0.0.1:8080/v1"}

    assert missing_keys(AgentSpec(model="openai:m")) == ["OPENAI_API_KEY"]
    assert missing_keys(AgentSpec(**local)) == []
    assert missing_keys(AgentSpec(**local, api_key_env="A_KEY_NOBODY_SET")) == ["A_KEY_NOBODY_SET"]


@pytest.mark.parametrize(
    ("model", "variables", "missing"),
    [
        ("google:m", [], ["GOOGLE_API_KEY"]),
        ("google:m", ["GEMINI_API_KEY"], []),
        ("google:m", ["GOOGLE_CLOUD_PROJECT"], ["GOOGLE_API_KEY"]),
        ("google-cloud:m", ["GOOGLE_CLOUD_PROJECT"], []),
        ("openrouter:a/m", ["OPENAI_API_KEY"], ["OPENROUTER_API_KEY"]),
        ("azure:m", [], ["AZURE_OPENAI_API_KEY", "AZURE_OPENAI_ENDPOINT"]),
        ("ollama:m", [], []),
        ("litellm:m", [], ["LITELLM_BASE_URL"]),
        ("bedrock:m", [], ["AWS_BEARER_TOKEN_BEDROCK", "AWS_REGION"]),
        ("bedrock:m", ["AWS_BEARER_TOKEN_BEDROCK", "AWS_DEFAULT_REGION"], []),
        ("bedrock:m", ["AWS_ACCESS_KEY_ID", "AWS_REGION"], ["AWS_SECRET_ACCESS_KEY"]),
    ],
)
def test_each_provider_names_what_it_lacks(monkeypatch, model, variables, missing):
    for name in variables:
        monkeypatch.setenv(name, "dummy")

    assert missing_keys(AgentSpec(model=model)) == missing


def test_an_aws_profile_gives_a_region_and_perhaps_credentials(tmp_path):
    (tmp_path / "aws-config").write_text("[default]\nregion = eu-west-1\n")
    assert missing_keys(AgentSpec(model="bedrock:m")) == ["AWS_BEARER_TOKEN_BEDROCK"]

    (tmp_path / "aws-credentials").write_text("[default]\naws_access_key_id = dummy\naws_secret_access_key = dummy\n")
    assert missing_keys(AgentSpec(model="bedrock:m")) == []


@pytest.mark.parametrize(
    ("provider", "extra", "sdk"),
    [
        ("google-cloud", "google", "google.genai"),
        ("bedrock", "bedrock", "boto3"),
        ("groq", "groq", "groq"),
        ("mistral", "mistral", "mistralai"),
    ],
)
def test_a_missing_extra_names_its_install_command(tmp_path, monkeypatch, provider, extra, sdk):
    monkeypatch.setitem(sys.modules, sdk, None)
    spec = AgentSpec(model=f"{provider}:m", settings={"temperature": 0})

    (found,) = check_model(spec, Manifest(version=1, agents={"a": spec}), tmp_path)

    assert f"pip install 'felix-agents[{extra}]'" in found


@pytest.mark.parametrize("name", PROVIDERS)
def test_a_providers_keys_are_masked_and_kept_from_the_tools_of_a_swarm_that_calls_it(monkeypatch, name):
    secrets = {*PROVIDERS[name].keys, *PROVIDERS[name].further_secrets}
    for variable in secrets:
        monkeypatch.setenv(variable, f"value-0f-{variable}")

    assert secrets >= set(infer_provider_class(name).credential_env_vars)
    assert "value" not in KeyMasker().mask(" ".join(f"value-0f-{variable}" for variable in secrets))
    assert secrets <= withheld_variables(Manifest(version=1, agents={"a": {"model": f"{name}:m"}}))


def test_a_server_may_have_a_clouds_key_where_no_agent_calls_that_cloud():
    withheld = withheld_variables(Manifest(version=1, agents={"a": {"model": "openai:m"}}))

    assert withheld.isdisjoint(["AWS_SECRET_ACCESS_KEY", "GOOGLE_API_KEY"])


def test_checking_loads_no_sdk():
    program = "import sys, agents_run.model.handler; print({'pydantic_ai', 'openai', 'anthropic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
