"""The profile for macOS, as text. Nothing here runs `sandbox-exec`."""

import re

from agents_run.sandbox import seatbelt
from agents_run.sandbox.layout import plan
from agents_run.sandbox.policy import Policy
from tests.sandbox.conftest import repository


def test_the_last_rule_for_each_path_says_what_the_layout_does(tmp_path, monkeypatch):
    (project := tmp_path.resolve() / 'a") (allow default').mkdir()
    repository(project, **{"swarm.yaml": "", "home/keys": ""})
    monkeypatch.setenv("FELIX_HOME", str(project / "home"))
    policy = Policy(project, project, [project], own_files=[project / "swarm.yaml"])

    _, _, profile, *words = seatbelt.command(policy, plan(policy), tmp_path / "private", [4100])

    paths = dict(word.split("=", 1) for word in words[1::2])
    rules = re.findall(r'^\((allow|deny) ([\w* -]+) \(subpath \(param "(\w+)"', profile, re.MULTILINE)

    def allowed(path):
        verdicts = {
            action: verdict
            for verdict, actions, name in rules
            for action in actions.split()
            if (project / path).is_relative_to(paths[name])
        }
        return [action for action in ("read", "write") if verdicts.get(f"file-{action}*") == "allow"]

    assert allowed("src/new.py") == ["read", "write"]
    assert [allowed(each) for each in ("swarm.yaml", ".git/config", ".git/hooks/new", ".claude/x")] == [["read"]] * 4
    assert allowed("home/keys") == allowed(tmp_path / "beside") == []
    assert "(deny default)" in profile and "allow default" not in profile
    assert re.findall(r"network.*", profile) == ['network-outbound (remote ip "localhost:4100"))']
