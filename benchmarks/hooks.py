"""How long a hook takes, from starting its shell to its exit."""

import asyncio
import json
import subprocess
import sys
from collections.abc import AsyncIterator
from pathlib import Path

from benchmarks.measures import spread, timed_ms
from benchmarks.stack import new_run
from felix_agents import connect
from felix_broker.local.home import Home
from felix_mcp.hooks.settings import claude_hooks
from felix_mcp.hooks.windows import lines

FELIX_MCP = str(Path(sys.executable).with_name("felix-mcp"))
ROUNDS = 40
EDIT = {"hook_event_name": "PreToolUse", "tool_name": "Write", "tool_input": {"file_path": "src/a.py"}}


async def measure(home: Home) -> AsyncIterator[str]:
    async with (
        new_run(home, "hooks") as operator,
        connect((await operator.agent_add("holder", "worker"))["token"]) as holder,
    ):
        await holder.lease_take("src/**")
        token_file = str(home.save_token("default", "hooks", "invite", (await operator.invite_add("worker"))["token"]))
        command = claude_hooks([FELIX_MCP], token_file)["Stop"][0]["hooks"][0]["command"]

        async def hook(event: object, expected: str) -> None:
            done = await asyncio.to_thread(
                subprocess.run, command, shell=True, input=json.dumps(event), capture_output=True, text=True
            )
            assert expected in done.stdout, done

        with subprocess.Popen([FELIX_MCP, "--token-file", token_file], stdin=subprocess.PIPE):
            while not (own := lines(token_file)):
                await asyncio.sleep(0.1)
            name = own[0].ask({"ask": "name"}, 30)["name"]
            edits, mails = [], []
            for _ in range(ROUNDS):
                edits.append(await timed_ms(hook(EDIT, "deny")))
                await holder.message_send(name, "Hello")
                mails.append(await timed_ms(hook({"hook_event_name": "PostToolUse"}, "1 new message")))
        yield f"An edit that is denied: {spread(edits)}"
        yield f"New mail after a tool: {spread(mails)}"
