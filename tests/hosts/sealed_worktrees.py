"""Real Claude Code as a planner in a second worktree, then as a worker with a budget in the main checkout.

The test starts this in a network namespace, and judges the report it writes.
"""

import asyncio
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

from felix_broker.client.agent import connect
from tests.hosts.sealed import claude_code, following
from tests.support.provider import Provider
from tests.support.stack import Stack


async def play(repository, subfolder, programs):
    home, roots = repository.with_name("user"), {"planner": repository.with_name("annex"), "worker": repository}
    home.mkdir()
    with Provider(None) as model, Stack(repository.parent) as stack:
        stack.env |= {"FELIX_PROXY_ANTHROPIC_URL": model.url, "ANTHROPIC_API_KEY": "the-providers-key"}
        stack.start()
        stack.home.prices_file.write_text("scripted: {input: 0, output: 10}")
        joins = {
            role: stack.json("join", "shop", "--host", "claude-code", "--role", role, *budget, cwd=roots[role])
            for role, budget in (("worker", ["--budget", "20"]), ("planner", []))
        }
        command, env = claude_code(programs, home, repository, model.url)
        # Only this format shows what hooks tell the user.
        command += ["--model", "scripted", "--output-format", "stream-json", "--verbose", "--include-hook-events"]
        report = {"interfaces": [name for _, name in socket.if_nameindex()]}
        async with connect(stack.json("agent", "add", "shop", "rival", "--role", "worker")["token"]) as rival:
            await rival.lease_take([str(repository / "src/till.py")])
            for role, root in roots.items():
                write = ("Write", {"file_path": str(root / "src/till.py"), "content": "mended\n"})
                model.respond = following([("mcp__felix__status", {}), write])
                done = await asyncio.to_thread(
                    subprocess.run,
                    command,
                    env=env | {"HOME": str(home), "PATH": os.environ["PATH"]},
                    cwd=root / subfolder,
                    input="",
                    capture_output=True,
                    text=True,
                    timeout=180,
                )
                budgets = {
                    each: stack.json("budget", "show", "shop", "--invite", joins[each]["invite"]) for each in roots
                }
                report[role] = {
                    "output": done.stdout + done.stderr,
                    "results": [request for request in model.requests if request.tools][-1].tool_results,
                    "spent": {each: budget["spent_microusd"] for each, budget in budgets.items()},
                }
        return report


if __name__ == "__main__":
    print(json.dumps(asyncio.run(play(Path(sys.argv[1]), *sys.argv[2:]))))
