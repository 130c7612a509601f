"""Plays one scene with a real host. The test starts this in a network namespace, and judges the report it writes."""

import asyncio
import json
import socket
import subprocess
import sys
from pathlib import Path

from felix_broker.client.agent import connect
from tests.support.provider import Provider, Reply
from tests.support.stack import Stack

CODEX_CONFIG = """
model = "scripted"
model_provider = "scripted"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features = {{ plugins = false, apps = false }}
[model_providers.scripted]
name = "scripted"
base_url = "{url}/v1"
env_key = "DUMMY_KEY"
wire_api = "responses"
[projects."{repository}"]
trust_level = "trusted"
"""


def claude_code(programs, home, repository, url):
    # What answering yes to the question about trust leaves behind.
    (home / ".claude.json").write_text(json.dumps({"projects": {str(repository): {"hasTrustDialogAccepted": True}}}))
    env = {"ANTHROPIC_API_KEY": "dummy", "ANTHROPIC_BASE_URL": url, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    return [f"{programs}/claude", "-p", "Work.", "--output-format", "json", "--permission-mode", "acceptEdits"], env


def codex(programs, home, repository, url):
    (home / ".codex").mkdir(exist_ok=True)
    (home / ".codex/config.toml").write_text(CODEX_CONFIG.format(url=url, repository=repository))
    return [f"{programs}/codex", "exec", "--json", "Work."], {"DUMMY_KEY": "dummy"}


def following(script):
    """Makes the script's tool calls, one a turn. An MCP tool is `mcp__SERVER__TOOL`."""

    def respond(request):
        # A request without tools is one of the host's own, such as for a title.
        calls = script[len(request.tool_results) :][:1] if request.tools else []
        return Reply(calls=calls) if calls else Reply("The script is over.")

    return respond


async def play(folder, scene):
    home, window = folder / "user", Path(scene["window"])
    home.mkdir()
    with Stack(folder) as stack, Provider(following(scene["script"])) as model:
        stack.start()
        stack.json("join", "shop", "--host", scene["host"], cwd=window)
        stack.json("task", "post", "shop", "Mend the cart", "--id", "cart", "--lease", "cart.py", cwd=window)
        rival = stack.json("agent", "add", "shop", "rival", "--role", "worker")
        launch = {"claude-code": claude_code, "codex": codex}[scene["host"]]
        command, env = launch(scene["programs"], home, scene["repository"], model.url)
        async with connect(rival["token"]) as agent:
            await agent.lease_take([str(window / "till.py")])
            done = await asyncio.to_thread(
                subprocess.run,
                command,
                env=env | {"HOME": str(home), "PATH": scene["path"]},
                cwd=window,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=180,
            )
        turns = [request for request in model.requests if request.tools]
        return {
            "interfaces": [name for _, name in socket.if_nameindex()],
            "exit": done.returncode,
            "output": done.stdout + done.stderr,
            "results": turns[-1].tool_results if turns else [],
            "tools": turns[0].body["tools"] if turns else None,
            "task": stack.json("task", "show", "shop", "cart"),
            "entry": stack.json("board", "get", "shop", "shared/cart"),
        }


if __name__ == "__main__":
    print(json.dumps(asyncio.run(play(Path(sys.argv[1]), json.load(sys.stdin)))))
