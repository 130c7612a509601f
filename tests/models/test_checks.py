import subprocess
import sys

import pytest

from agents_run.manifest.schema import AgentSpec, Manifest
from agents_run.model.handler import check_model, missing_keys


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"model": "gemini:pro"}, "OpenAI-compatible `base_url`"),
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


def test_checking_loads_no_sdk():
    program = "import sys, agents_run.model.handler; print({'pydantic_ai', 'openai', 'anthropic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
