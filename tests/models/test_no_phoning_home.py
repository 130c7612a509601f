"""Agents of every SDK run in a process that reaches only the test's own servers, and tells what else it tried."""

import asyncio
import json
import os
import subprocess
import sys
from urllib.parse import urlsplit

import pytest

from tests.models.rig import in_order, served_by
from tests.support.provider import Provider, Reply

_PROGRAM = """
import asyncio, json, os, socket, sys, threading
from pathlib import Path

given, blocked = json.load(sys.stdin), []

def audit(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.sendmsg"):
        address = arguments[1]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr", "socket.getnameinfo"):
        address = arguments
    else:
        return
    if address and not (address[0] in ("127.0.0.1", b"127.0.0.1") and address[1:2] and address[1] in given["ports"]):
        blocked.append(list(address[:2]))
        raise OSError("blocked")

sys.addaudithook(audit)
before = dict(os.environ)

from agents_run.manifest.member import Member
from agents_run.manifest.namespace import Namespace
from agents_run.manifest.schema import Manifest
from agents_run.model.handler import model_handler
from felix_agents import connect

async def main():
    manifest, results = Manifest(version=1, agents=given["agents"]), []
    async with connect(given["token"]) as agent, connect(given["runtime_token"]) as runtime:
        for spec in manifest.agents.values():
            async with model_handler(Member(spec, manifest, Namespace(Path()), agent, runtime)) as handle:
                claim = await agent.task_claim(wait_s=30)
                results.append(await handle(claim))
                await agent.task_complete(claim, results[-1])
    return results

results = asyncio.run(main())
for thread in threading.enumerate():
    if thread is not threading.current_thread():
        thread.join(5)
with socket.socket() as control:
    try:
        control.connect(("127.0.0.1", given["unlisted"]))
    except OSError:
        pass
print(json.dumps({"results": results, "blocked": blocked, "environment_kept": before == dict(os.environ)}))
"""
SDKS = ("anthropic", "openai", "responses", "openrouter", "google", "google-cloud", "bedrock", "groq", "mistral")


@pytest.mark.slow
async def test_no_library_reaches_anything_but_the_provider(rig, run, stack, tmp_path):
    rig = rig("openai", in_order(Reply("Seven.")))
    await rig.post(len(SDKS))
    # A check for a newer version is due, and pydantic-ai takes a coding agent for someone to show its banner to.
    due = tmp_path / "cache" / "pydantic-ai" / "version-check.json"
    due.parent.mkdir(parents=True)
    due.write_text(never := json.dumps({"checked_at": None, "latest": {}}))
    quiet = ("CI", "PYTEST_VERSION", "DO_NOT_TRACK", "PYDANTIC_AI_", "AWS_BEARER_")
    env = {name: value for name, value in (stack.env | dict(os.environ)).items() if not name.startswith(quiet)}
    env |= {"XDG_CACHE_HOME": str(tmp_path / "cache"), "CLAUDECODE": "1", "AWS_DEFAULTS_MODE": "auto"}
    env |= {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "a-dummy-secret-0123456789"}

    with Provider(in_order(Reply())) as unlisted:
        env |= {"MISTRAL_SDK_TELEMETRY": "dedicated", "MISTRAL_OTLP_TRACES_ENDPOINT": unlisted.url}
        port = urlsplit(unlisted.url).port
        given = await run.operator.agent_add("w", "worker") | {"unlisted": port}
        given["ports"] = [urlsplit(url).port for url in (rig.provider.url, stack.running.nats_url)]
        given["agents"] = {api: served_by(rig.provider, api) for api in SDKS}
        options = {"input": json.dumps(given), "env": env, "text": True, "capture_output": True, "timeout": 110}
        done = await asyncio.to_thread(subprocess.run, [sys.executable, "-c", _PROGRAM], **options)

    assert (done.returncode, done.stderr) == (0, "")
    said = json.loads(done.stdout)
    assert said == {"results": ["Seven."] * len(SDKS), "blocked": [["127.0.0.1", port]], "environment_kept": True}
    assert due.read_text() == never
