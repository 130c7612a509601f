"""The real Claude Code and Codex as coders. Their model is scripted, and the sandbox has no network."""

import json
import os
import re

import pytest

from tests.sandbox import test_real_hosts as hosts
from tests.support.hosts import installed_hosts
from tests.support.provider import Reply

pytestmark = hosts.pytestmark


@pytest.mark.parametrize("host", ["claude-code", "codex"])
def test_a_host_lands_three_changes_inside_a_budget_with_the_cost_of_each(night, monkeypatch, host):
    def respond(request):
        said, done = str(request.texts), len(request.tool_results)
        name = re.search(r"Task: Make (\w+)", said)[1]
        value = "wrong" if name == "b" and "What went wrong" not in said else "$FELIX_CHANGE"
        command = f"echo {value} > {name}.txt" + " && git add . && git commit -qm Mine" * (name == "a")
        return Reply("Made." * done, calls=[] if done else [hosts.shell(host, command)], output_tokens=1_000)

    monkeypatch.setenv("PATH", f"{installed_hosts()}{os.pathsep}{os.environ['PATH']}")
    model = hosts.serve(night, monkeypatch, respond)
    night.begin()
    night.list("a", "b", {"id": "c", "after": ["a"]})
    flags = ["--host", host, "--model", "scripted", "--price", "scripted=0,10", "--budget", "5", "--jobs", "2"]

    done = night.backlog(night.tasks, *flags, "--check", "! grep -s wrong b.txt", "--run", night.run, "--json")

    assert done.returncode == 0, done.stderr
    outcome = json.loads(done.stdout)
    costs = {each["id"]: (each["rounds"], each["spent_microusd"]) for each in outcome["changes"]}
    assert costs == {"a": (1, 20_000), "b": (2, 40_000), "c": (1, 20_000)}
    assert outcome["spent_microusd"] == model.tally.output_tokens * 10 == 80_000
    assert night.files() == {"README", "a.txt", "b.txt", "c.txt"} and night.show("b.txt") == "b"
    assert sorted(night.trailers()) == ["a", "b", "c"] and night.leftovers() == []


@pytest.mark.parametrize("host", ["claude-code", "codex"])
def test_a_host_works_within_a_budget_with_no_model_named_and_an_unknown_one_stops_the_run(night, monkeypatch, host):
    monkeypatch.setenv("PATH", f"{installed_hosts()}{os.pathsep}{os.environ['PATH']}")
    hosts.serve(night, monkeypatch, hosts.following(hosts.shell(host, "touch made")))
    night.begin()
    night.list("a")
    flags = [night.tasks, "--host", host, "--budget", "20", "--json"]

    stopped, done = night.backlog(*flags, "--model", "too-new"), night.backlog(*flags)

    assert "'too-new' has no known price" in stopped.stderr and "--price" in stopped.stderr
    [change] = json.loads(done.stdout)["changes"]
    assert (change["status"], change["rounds"]) == ("landed", 1) and change["spent_microusd"]
