"""Runs a real host under `join --budget` until the budget is out. The test starts this in a network namespace."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.support.provider import Provider, Reply
from tests.support.stack import Stack

CODEX_CONFIG = """
model = "scripted"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features = {{ plugins = false, apps = false }}
[projects."{project}"]
trust_level = "trusted"
"""


def play(folder, host, programs):
    home, project = folder / "user", folder / "shop"
    (home / ".codex").mkdir(parents=True)
    subprocess.run(["git", "init", "-q", project], check=True)
    (home / ".codex/config.toml").write_text(CODEX_CONFIG.format(project=project))
    (home / ".claude.json").write_text(json.dumps({"projects": {str(project): {"hasTrustDialogAccepted": True}}}))
    endless = Reply(calls=[("mcp__felix__status", {})], output_tokens=5_000)
    with Provider(lambda _: endless) as provider, Stack(folder) as stack:
        for name in ("ANTHROPIC", "OPENAI"):
            stack.env |= {f"FELIX_PROXY_{name}_URL": provider.url, f"{name}_API_KEY": "the-providers-key"}
        stack.start()
        stack.home.prices_file.write_text("scripted: {input: 0, output: 10}")
        joined = stack.json("join", "shop", "--host", host, "--budget", "0.30", cwd=project)
        command = "claude -p Work. --model scripted"
        if host == "codex":
            command = joined["notes"][-1].partition("Start each with: ")[2] + " exec Work."
        env = {
            "HOME": str(home),
            "PATH": f"{programs}:{os.environ['PATH']}",
            # The user's shell has the key too, since the broker was started from it.
            "ANTHROPIC_API_KEY": "the-providers-key",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_MAX_OUTPUT_TOKENS": "16384",
        }
        done = subprocess.run(
            ["sh", "-c", command], env=env, cwd=project, input="", capture_output=True, text=True, timeout=120
        )
        records = map(json.loads, stack.cli("log", "shop", "--json").stdout.splitlines())
        calls = [record for record in records if record.get("kind") == "model_call"]
        return {"output": done.stdout + done.stderr, "calls": calls, "requests": len(provider.requests)}


if __name__ == "__main__":
    print(json.dumps(play(Path(sys.argv[1]), *sys.argv[2:])))
