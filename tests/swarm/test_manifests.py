import json
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml
from click.testing import CliRunner

from agents_run.cli import main
from agents_run.manifest.schema import Manifest
from agents_run.runner import loading
from felix_agents import Refused

ROOT = Path(__file__).parents[2]
CAT = "version: 1\nagents:\n  a:\n    command: [cat]\n"
MODEL = "version: 1\nagents:\n  a:\n    model: openai:local\n"


def load(file):
    with loading.load(file) as loaded:
        return loaded


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "m.yaml").write_bytes(text.encode())
        return str(tmp_path / "m.yaml")

    return save


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CAT + "    cuont: 2\n", "line 5: agents.a.cuont: there is no such field. Did you mean 'count'?"),
        (CAT + "    count: true\n", "line 5: agents.a.count: Input should be a valid integer"),
        (CAT + "    model: openai:x\n", "line 3: agents.a: give exactly one of"),
        (CAT + "    tools: [felix]\n", "line 5: agents.a.tools: it applies only to an agent with a `model`"),
        (CAT + "    grants: {board.writ: []}\n", "Did you mean 'board.write'?"),
        (CAT + "  A:\n    command: [cat]\n", "line 5: agents.a: it is given twice"),
        (CAT + "budget: 2,50\n", "line 5: budget.usd: '2,50' is not an amount"),
        (CAT + "pattern: paralel\n", "line 5: pattern: there is no pattern 'paralel'. Did you mean 'parallel'?"),
        (CAT + "pattern: reflect\n", "options.critic: there is no agent 'critic'"),
        (CAT + "options:\n  agnet: a\n", "line 6: options.agnet: there is no such field. Did you mean 'agent'?"),
        (CAT + "plugins: [gone.py]\n", "line 5: plugins[0]: gone.py cannot be loaded"),
        (CAT.replace("cat", "no-such-program"), "line 4: agents.a.command: 'no-such-program' cannot be started"),
        (MODEL + "    tools: [workspce]\n", "line 5: agents.a.tools[0]: there is no set of tools 'workspce'"),
        (MODEL + "budget: 1\n", "line 4: agents.a.model: The model 'local' has no known price"),
        (MODEL + "    api_key_env: sk-secret\n", "line 5: agents.a.api_key_env: give the name"),
        ("", "a manifest is one YAML mapping"),
    ],
)
def test_an_error_names_its_line_its_field_and_the_way_out(saved, text, message):
    done = CliRunner().invoke(main, ["check", saved(text)])

    assert done.exit_code == 1
    assert message in done.stderr
    assert "secret" not in done.stderr


@pytest.mark.parametrize("budget", ["2.50", "$2.50", "'2.5'", "{usd: 2.50}", "{USD: $2.50}"])
def test_a_budget_may_be_written_as_people_write_dollars(saved, budget):
    assert load(saved(f"{CAT}budget: {budget}\n")).manifest.budget.microusd == 2_500_000


def test_a_manifest_means_the_same_however_it_was_saved(saved):
    clean = load(saved(CAT)).manifest

    assert load(saved("\ufeff" + CAT.replace("command", "Command").replace("\n", "\r\n\r\n"))).manifest == clean


def test_arguments_stay_as_they_were_typed(saved):
    manifest = load(saved(CAT.replace("cat", "echo, 1.10, 007, no, true, 5"))).manifest

    assert manifest.agents["a"].command == ["echo", "1.10", "007", "no", "true", "5"]


def test_the_published_schema_is_current_and_accepts_the_examples():
    published = json.loads((ROOT / "docs/manifest.schema.json").read_text())

    assert published == Manifest.model_json_schema(), "run scripts/manifest-schema"
    for example in (ROOT / "examples").glob("*.yaml"):
        jsonschema.validate(yaml.safe_load(example.read_text()), published)


def test_the_public_import_loads_patterns_only_when_they_are_used():
    program = "import sys, felix_agents as f; assert 'pydantic' not in sys.modules; f.pattern, f.Swarm"

    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ("approvals: [wirte]", r"line 6: agents.a.approvals\[0\]: 'wirte' matches no tool. Did you mean 'write'\?"),
        ("approvals: [workspace]", "Name its tools, not the set"),
        ("deny: [write, 'baord_*']", r"deny\[1\]: 'baord_\*' matches no tool"),
    ],
)
def test_a_guard_that_matches_no_tool_is_an_error(saved, policy, message):
    text = f"version: 1\nagents:\n  a:\n    model: openai:gpt-4o\n    tools: [workspace]\n    {policy}\n"

    with pytest.raises(Refused, match=message):
        load(saved(text))


def test_a_path_in_the_home_of_nobody_is_a_clear_error(saved):
    done = CliRunner().invoke(main, ["check", "~no-such-user/s.yaml"], catch_exceptions=False)
    assert done.exit_code == 1 and "'~no-such-user', which is no user's home folder" in done.output

    with pytest.raises(Refused, match=r"The skill .*'~no-such-user', which is no user's home folder"):
        load(saved(MODEL + "    skills: [~no-such-user/skill]\n"))


@pytest.mark.parametrize("link", ["[*a{}]", "{{k: *a{}}}", "{{<<: {{k: *a{}}}}}"])
def test_nesting_through_a_chain_of_anchors_is_a_clear_error(saved, link):
    chain = "".join(f"x-{number + 1}: &a{number + 1} {link.format(number)}\n" for number in range(1_200))

    with pytest.raises(Refused, match=r"line 3\d: values may be nested at most 32 deep"):
        load(saved(f"x-0: &a0 x\n{chain}{CAT}options: {{k: *a1200}}\n"))


def test_a_long_chain_of_merges_is_flat_and_loads(saved):
    chain = "".join(f"x-{number + 1}: &a{number + 1} {{<<: *a{number}}}\n" for number in range(500))

    loaded = load(saved(f"version: 1\nx-0: &a0 {{command: [cat]}}\n{chain}agents: {{a: *a500}}\n"))

    assert loaded.manifest.agents["a"].command == ["cat"]
