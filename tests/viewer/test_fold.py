"""The page's fold equals the broker's at every offset."""

import json
import subprocess
from pathlib import Path

import pytest

from broker.core.task_reads import task_counts
from tests.core.test_properties import history
from viewer import outline, pictures
from viewer.pictures import Pictures


def settled(picture):
    """The page keeps open reservations and estimates in one table, so their order may differ."""
    return picture | {"reservations": sorted(picture["reservations"], key=lambda each: each["id"])}


def assert_folds_agree(records, monkeypatch):
    monkeypatch.setattr(outline, "PAGE_RECORDS", 37)
    python, expected, spent = Pictures(), [], []
    for record in records:
        python.add([record])
        expected.append(python.now() | {"counts": task_counts(python.state)})
        if record["kind"] == "spend_settled":
            spent.append([record["offset"], python.state.pots["run"].spent["microusd"]])
    pages = [python.outline.page(first) for first in range(1, len(records) + 1, 37)]
    given = {"records": records, "pages": pages, "restart": expected[len(records) // 2]}

    script = Path(__file__).with_name("fold.mjs")
    page = json.loads(subprocess.check_output(["node", script], input=json.dumps(given), text=True))

    for theirs, ours in zip(page["pictures"], json.loads(json.dumps(expected)), strict=True):
        assert settled(theirs) == settled(ours), records[ours["offset"] - 1]
    from_records, from_pages = page["outlines"]
    assert from_records == from_pages
    assert from_pages["spend"] == spent


@pytest.mark.parametrize("seed", range(12))
def test_on_generated_runs(seed, monkeypatch):
    assert_folds_agree(history(seed, 500).log, monkeypatch)


def test_on_the_demo(stack, tmp_path, monkeypatch):
    for n in range(12):
        (tmp_path / f"{n}.py").write_text(f"# TODO {n}\n")
    run = stack.json("demo", tmp_path, "--headless")["run"]

    assert_folds_agree([json.loads(line) for line in stack.cli("log", run, "--json").stdout.splitlines()], monkeypatch)


def test_a_snapshot_is_the_picture_at_its_offset_however_commits_fall(monkeypatch):
    monkeypatch.setattr(pictures, "BLOCK_RECORDS", 50)
    records, whole, stepwise = history(1, 500).log, Pictures(), Pictures()
    whole.add(records)

    for record in records:
        stepwise.add([record])
        snapshot = json.loads(whole.latest(record["offset"]))
        assert 0 <= record["offset"] - snapshot["offset"] < 100
        if snapshot["offset"] == record["offset"]:
            assert snapshot == json.loads(json.dumps(stepwise.now()))
