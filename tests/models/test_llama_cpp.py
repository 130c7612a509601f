"""Against a real server. docs/reference/models.md says how to get the program and a model."""

import os
import re
import socket
import subprocess
from contextlib import suppress
from pathlib import Path
from urllib.request import urlopen

import pytest

from agents_run.worker.worker import AttemptError
from tests.models.rig import Rig
from tests.support.waiting import until
from tests.swarm.conftest import bench  # noqa: F401

SERVER, MODEL = os.environ.get("LLAMA_SERVER"), os.environ.get("LLAMA_MODEL")

pytestmark = [pytest.mark.long, pytest.mark.skipif(not (SERVER and MODEL), reason="needs LLAMA_SERVER and LLAMA_MODEL")]


def counted(url):
    """Input and output tokens by the server's own metrics, which leave out what came from its cache."""
    with suppress(OSError), urlopen(f"{url}/metrics") as answer:
        values = dict(re.findall(r"^llamacpp:(\w+) (\S+)$", answer.read().decode(), re.MULTILINE))
        return int(values["prompt_tokens_total"]), int(values["tokens_predicted_total"])
    return None


@pytest.fixture
def url(request):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} -c 2048 -t 1 -np 1 --jinja --metrics --temp 0".split()
    options += getattr(request, "param", [])
    with subprocess.Popen([SERVER, "-m", MODEL, *options]) as server:
        try:
            until(lambda: counted(f"http://127.0.0.1:{port}"), "llama-server answers")
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


@pytest.mark.parametrize("api", ["openai", "anthropic"])
async def test_the_logs_token_counts_equal_the_servers(run, api, url, tmp_path, monkeypatch):
    monkeypatch.setenv("LLAMA_KEY", "any-key-will-do")
    base_url = url + ("/v1" if api == "openai" else "")
    rig = Rig(run, tmp_path, None, model=f"{api}:scripted", base_url=base_url, api_key_env="LLAMA_KEY")
    await rig.post(title="Answer", body="What is the capital of France?")

    with pytest.raises(AttemptError, match="2 turns"):
        await rig.attempt(limits={"max_tokens": 2, "turns": 2})
    assert await rig.attempt(limits={"max_tokens": 200})

    calls = await run.records("model_call")
    read = sum(call["input_tokens"] - call["cache_read_tokens"] for call in calls)
    logged = read, sum(call["output_tokens"] for call in calls)
    print(f"{api}: {len(calls)} calls, log {logged}, server {counted(url)}")
    assert logged == counted(url)
    for reserved, settled in zip(await run.records("spend_reserved"), await run.records("spend_settled"), strict=True):
        assert not settled["estimate"] and 0 < settled["tokens"] <= reserved["tokens"]


@pytest.mark.parametrize("url", [["--chat-template-file", Path(__file__).with_name("tools.jinja")]], indirect=True)
async def test_a_real_model_runs_a_command_in_the_sandbox(bench, url, monkeypatch):  # noqa: F811
    monkeypatch.setenv("LLAMA_KEY", "any-key-will-do")
    bench.file.with_name("bird.txt").write_text("heron\n")
    spec = {"model": "openai:smol", "base_url": f"{url}/v1", "api_key_env": "LLAMA_KEY", "tools": ["shell"]}
    bench.write(version=2, agents={"ada": spec | {"limits": {"max_tokens": 100, "turns": 4}}})

    answer = await bench.go("Run the command: cat bird.txt")

    call = (await bench.records("tool_call"))[0]
    assert (call["tool"], call["result"]) == ("exec", "heron\n[Exit code 0.]") and "heron" in answer
