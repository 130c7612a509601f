"""A swarm that a release stopped is finished by every later one. Never regenerate the stored files.

It was stopped with Ctrl-C. `counter` and `quick` had finished, and `shouter` was running. `claude` and `gpt` had each
read note.txt, and were waiting to repeat a second call that the provider had turned away.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.provider import Provider, Reply

RELEASE = Path(__file__).with_name("14fc8ea")
NOTE = "The till is short by 3."


@pytest.mark.slow
def test_a_stopped_swarm_is_finished_without_repeating_a_task_or_a_paid_call(idle_stack, tmp_path):
    idle_stack.unpack(RELEASE / "swarm-home.tar.gz")
    idle_stack.start()
    shutil.copy(RELEASE / "swarm.yaml", tmp_path)
    (tmp_path / "go").touch()
    (tmp_path / "note.txt").write_text("A model that reads this has made its tool call again.")
    assert idle_stack.json("run", "show", "halfway")["spent_microusd"] == 880

    with Provider(lambda request: Reply(f"{request.model} is done.")) as provider:
        env = idle_stack.env | {"ANTHROPIC_BASE_URL": provider.url, "OPENAI_BASE_URL": f"{provider.url}/v1"}
        env |= dict.fromkeys(("ANTHROPIC_API_KEY", "OPENAI_API_KEY"), "scripted-key-0123456789")
        command = [sys.executable, "-m", "agents_run", "swarm", "swarm.yaml", "--run", "halfway", "--json"]
        done = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    outcome = json.loads(done.stdout)
    assert outcome["output"].split("\n\n") == [
        "## counter\n3",
        "## shouter\nREAD THE NOTE",
        "## quick\nDone before the stop.",
        "## claude\nclaude-sonnet-4-6 is done.",
        "## gpt\ngpt-4.1 is done.",
    ]
    assert (tmp_path / "ran.txt").read_text() == "shouter\n"
    asked = sorted((each.model, each.turn, [NOTE in text for text in each.tool_results]) for each in provider.requests)
    assert asked == [("claude-sonnet-4-6", 1, [True]), ("gpt-4.1", 1, [True])]
    assert outcome["spent_microusd"] == 880 + 450 + 280
    records = [json.loads(line) for line in idle_stack.cli("log", "halfway", "--json").stdout.splitlines()]
    assert {record["attempt"] for record in records if record["kind"] == "task_claimed"} == {1}
    assert idle_stack.json("run", "verify", "halfway")["ok"]
