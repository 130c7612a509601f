"""The official TypeScript SDKs and the Inspector, at the versions in package.json, against both transports."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from filelock import FileLock

from felix_mcp.tools import TOOLS
from tests.mcp.host import FELIX_MCP
from tests.mcp.http_host import NEWEST, OLDEST

HERE = Path(__file__).parent
pytestmark = [pytest.mark.long, pytest.mark.timeout(600), pytest.mark.parametrize("transport", ["stdio", "http"])]


@pytest.fixture(scope="module")
def modules():
    folder, wanted = HERE / "node_modules", (HERE / "package.json").read_text()
    folder.mkdir(exist_ok=True)
    stamp = folder / ".stamp"
    assert shutil.which("npm"), "these tests need Node.js and npm, which scripts/setup-page installs"
    with FileLock(folder / ".lock"):
        if not stamp.exists() or stamp.read_text() != wanted:
            quietly = ("--ignore-scripts", "--no-package-lock", "--no-audit", "--no-fund", "--loglevel=error")
            subprocess.run(["npm", "install", *quietly], cwd=HERE, check=True)
            stamp.write_text(wanted)
    return folder


def output(command, home, input=""):
    # By default the Inspector opens the developer's keychain.
    env = {"PATH": os.environ["PATH"], "HOME": str(home), "MCP_INSPECTOR_SECRET_STORE": "memory"}
    done = subprocess.run(command, input=input, env=env, cwd=home, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


@pytest.mark.usefixtures("modules")
@pytest.mark.parametrize(("sdk", "revision"), [(1, OLDEST), (1, "2025-11-25"), (2, OLDEST), (2, NEWEST)])
def test_the_typescript_sdk_works_a_task(new_team, stack, tmp_path, transport, sdk, revision):
    team = new_team()
    team.post("a")
    token_file = team.token_file("w1")
    server = {
        "stdio": {"command": FELIX_MCP[0], "args": [*FELIX_MCP[1:], "--token-file", str(token_file)]},
        "http": {"url": f"{stack.running.http_url}/mcp", "token": token_file.read_text()},
    }[transport]

    seen = output(["node", HERE / "sdk_client.js"], tmp_path, json.dumps({"sdk": sdk, "revision": revision} | server))

    assert (seen["revision"], seen["errors"], seen["prompts"]) == (revision, [], ["planner", "worker"])
    assert "task_claim" in seen["tools"] and "task_post" not in seen["tools"]
    assert "task_claim" in seen["instructions"] and "task_claim" in seen["prompt"]
    assert json.loads(seen["claim"]["content"][0]["text"])["task"] == "a"
    assert seen["refusal"]["isError"] and not seen["completion"].get("isError")
    assert team.task("a")["result"] == "done"


@pytest.mark.parametrize("era", ["legacy", "modern"])
def test_the_inspectors_strict_check_finds_nothing_in_any_tool(modules, new_team, stack, tmp_path, transport, era):
    team = new_team()
    token_file = team.token_file("lead", "planner")
    team.operator("grant_add", name="lead", action="task.claim")
    server = {
        "stdio": {"command": FELIX_MCP[0], "args": [*FELIX_MCP[1:], "--token-file", str(token_file)]},
        "http": {
            "type": "http",
            "url": f"{stack.running.http_url}/mcp",
            "headers": {"Authorization": f"Bearer {token_file.read_text()}"},
        },
    }[transport]
    (tmp_path / "servers.json").write_text(json.dumps({"mcpServers": {"felix": server}}))
    inspector = (modules / ".bin" / "mcp-inspector", "--cli", "--config", "servers.json", "--server", "felix")

    listed = output(
        [*inspector, "--method", "tools/list", "--strict", "--protocol-era", era, "--format", "json"], tmp_path
    )

    assert {tool["name"] for tool in listed["result"]["tools"]} == TOOLS.keys()
    assert "schemaFindings" not in listed
