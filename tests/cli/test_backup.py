"""Backups and pruning. Each test has tenants of its own."""

import json

import pytest


def names(stack, tenant):
    return [run["run"] for run in stack.json("run", "list", "--tenant", tenant)]


@pytest.mark.slow
def test_a_backup_brings_runs_back_and_a_damaged_one_does_not_stop_the_rest(stack, tmp_path):
    for run in ("hurt", "whole"):
        stack.json("run", "create", run, "--tenant", "saved")
    stack.json("task", "post", "whole", "Keep me", "--tenant", "saved")
    stack.json("run", "end", "hurt", "--tenant", "saved")
    assert stack.json("backup", tmp_path / "ended", "--ended", "--tenant", "saved")["runs"] == ["hurt"]
    assert stack.json("backup", tmp_path / "all", "--tenant", "saved")["runs"] == ["hurt", "whole"]
    assert "not empty" in stack.cli("backup", tmp_path / "all", "--tenant", "saved").stderr
    (tmp_path / "all/hurt.zip").write_bytes(b"cut short")

    done = stack.cli("restore", tmp_path / "all", "--tenant", "restored", "--json")

    assert (done.returncode, list(json.loads(done.stdout)["failed"])) == (1, ["hurt"])
    assert "Keep me" in stack.cli("task", "list", "whole", "--tenant", "restored").stdout
    assert stack.json("restore", tmp_path / "all")["skipped"] == ["hurt", "whole"]


def test_pruning_deletes_only_runs_that_ended_long_enough_ago(stack):
    for run in ("live", "over"):
        stack.json("run", "create", run, "--tenant", "pruned")
    stack.json("run", "end", "over", "--tenant", "pruned")
    prune = "run", "prune", "--tenant", "pruned", "--older-than"

    assert stack.json(*prune, "1d")["runs"] == []
    assert stack.json(*prune, "0", "--dry-run")["runs"] == ["over"]
    assert stack.json(*prune, "0")["runs"] == ["over"]
    assert names(stack, "pruned") == ["live"]
