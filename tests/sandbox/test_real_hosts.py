"""The real Claude Code and Codex as agents of a swarm. Their model is scripted, and the sandbox has no network."""

import json
import os
import shutil

import pytest

from felix_agents import Refused
from tests.sandbox.conftest import git, repository, running
from tests.sandbox.test_shell import PACKAGE
from tests.support.hosts import installed_hosts
from tests.support.provider import Reply, Status

pytestmark = [
    pytest.mark.long,
    pytest.mark.timeout(900),
    pytest.mark.skipif(not shutil.which("npm"), reason="needs npm"),
]

KEY = "scripted-key-0123456789"


@pytest.fixture(params=["claude-code", "codex"])
def host(request, shop, monkeypatch):
    monkeypatch.setenv("PATH", f"{installed_hosts()}{os.pathsep}{os.environ['PATH']}")
    hire(shop, request.param)
    return request.param


def hire(shop, host, budget=5):
    agents = {"ada": {"host": host, "settings": {"model": "scripted"}}}
    shop.write(agents=agents, budget=budget, prices={"scripted": {"input": 0, "output": 1}})


def shell(host, command):
    if host == "codex":
        return "exec_command", {"cmd": command, "yield_time_ms": 30_000}
    return "Bash", {"command": command}


def serve(shop, monkeypatch, respond):
    model = shop.provider(respond)
    monkeypatch.setenv("FELIX_PROXY_ANTHROPIC_URL", model.url)
    monkeypatch.setenv("FELIX_PROXY_OPENAI_URL", f"{model.url}/v1")
    return model


def following(*script):
    return lambda request: (
        Reply(calls=calls) if (calls := script[len(request.tool_results) :][:1]) else Reply("Mended.")
    )


async def test_a_host_does_a_task_without_the_providers_key_and_its_calls_are_charged_to_it(
    shop, host, monkeypatch, sleeper
):
    repository(shop.project, **PACKAGE)
    (shop.folder / "diary").write_text("Private.")
    script = following(
        shell(host, "sed -i 's/.1:.//' src/till/__init__.py && python -m pytest -q && git commit -qam Mend"),
        shell(host, f"cat /proc/*/environ >seen; cat ../diary {shop.stack.home.keys_file} >>seen; touch ../made"),
        shell(host, f"setsid {sleeper} >/dev/null 2>&1 &"),
        ("mcp__felix__board_put", {"key": "shared/till", "value": "It adds up now."}),
    )
    model = serve(shop, monkeypatch, script)

    assert await shop.go("Mend the till.") == "Mended."

    last, seen = model.requests[-1], (shop.project / "seen").read_text()
    assert "1 passed" in last.tool_results[0] and git(shop.project, "log", "-1", "--format=%an %s") == "ada Mend"
    assert "Mend the till." in str(last.texts) and KEY in str(last.headers)
    assert "_API_KEY=" in seen and KEY not in seen and "FELIX_TOKEN" not in seen and "Private." not in seen
    assert not (shop.folder / "made").exists() and not running(sleeper)
    assert (await (await shop.operator()).board_get("shared/till")).author == "ada"
    assert "board_put" in (offered := json.dumps(last.body["tools"])) and "task_complete" not in offered
    [task], calls = await shop.done(), await shop.records("model_call")
    assert len(calls) == len(model.finished) == 5 and {(each["by"], each["task"]) for each in calls} == {("ada", task)}
    assert all(each["microusd"] for each in calls) and not await shop.records("refused")
    turns = shop.stack.json("transcript", shop.run, task)["turns"]
    said = [turn for turn in turns if turn["role"] in ("assistant", "tool")]
    assert [turn["role"] for turn in said] == ["assistant", "tool"] * 4 + ["assistant"] and said[-1][
        "text"
    ] == "Mended."
    assert "git commit" in said[0]["tool_calls"][0]["arguments"] and "1 passed" in said[1]["text"]


async def test_a_host_that_would_never_stop_is_stopped_by_the_budget_and_can_go_on(shop, host, monkeypatch):
    hire(shop, host, budget=0.3)
    model = serve(shop, monkeypatch, lambda _: Reply(calls=[shell(host, "true")], output_tokens=30_000))

    with pytest.raises(Refused, match=r"\$0\.30"):
        await shop.go("Go on.")

    assert 0 < model.tally.output_tokens <= 300_000
    hire(shop, host, budget=1)
    model.respond = following()
    assert await shop.go() == "Mended."


async def test_a_host_that_fails_says_why(shop, host, monkeypatch):
    serve(shop, monkeypatch, lambda _: Status(400, "The till is locked."))

    with pytest.raises(Refused, match=r"(Claude Code|Codex) failed: .*The till is locked"):
        await shop.go("Mend the till.")


async def test_a_host_works_with_the_model_that_it_chooses_itself(shop, host, monkeypatch):
    shop.write(agents={"ada": {"host": host}})
    model = serve(shop, monkeypatch, following())

    assert await shop.go("Mend the till.") == "Mended."
    assert [each["model"].partition(":")[2] for each in await shop.records("model_call")] == [model.requests[0].model]
