"""The page's fold equals the broker's at every offset."""

import json

import pytest

from felix_broker.core.task_reads import task_counts
from felix_viewer import outline, snapshots
from felix_viewer.snapshots import Snapshots
from tests.core.test_properties import history
from tests.support.page_modules import run_in_node


def settled(state):
    """The page keeps open reservations and estimates in one table, so their order may differ."""
    return state | {"reservations": sorted(state["reservations"], key=lambda each: each["id"])}


def assert_folds_agree(records, monkeypatch):
    monkeypatch.setattr(outline, "PAGE_RECORDS", 37)
    python, expected, spent = Snapshots(), [], []
    for record in records:
        python.add([record])
        expected.append(python.now() | {"counts": task_counts(python.state)})
        if record["offset"] == len(records) // 2 + 1:
            rows = [[task.id, task.title[:80], task.queue, list(task.after)] for task in python.state.posted]
        if record["kind"] == "spend_settled":
            spent.append([record["offset"], python.state.budgets["run"].spent["microusd"]])
    pages = [python.outline.page(first) for first in range(1, len(records) + 1, 37)]
    given = {"records": records, "pages": pages, "restart": expected[len(records) // 2]}

    page = run_in_node("fold.mjs", given)

    for theirs, ours in zip(page["snapshots"], json.loads(json.dumps(expected)), strict=True):
        assert settled(theirs) == settled(ours), records[ours["offset"] - 1]
    from_records, from_pages = page["outlines"]
    assert from_records == from_pages
    assert from_pages["spend"] == spent
    assert [
        [row[name] for name in ("id", "title", "queue", "after")] for row in from_pages["tasks"][: len(rows)]
    ] == rows


@pytest.mark.parametrize("seed", range(12))
def test_on_generated_runs(seed, monkeypatch):
    assert_folds_agree(history(seed, 500).log, monkeypatch)


@pytest.mark.slow
def test_on_the_demo(stack, tmp_path, monkeypatch):
    for n in range(12):
        (tmp_path / f"{n}.py").write_text(f"# TODO {n}\n")
    run = stack.json("demo", tmp_path, "--headless")["run"]

    assert_folds_agree([json.loads(line) for line in stack.cli("log", run, "--json").stdout.splitlines()], monkeypatch)


def test_a_snapshot_is_the_state_at_its_offset_however_commits_fall(monkeypatch):
    monkeypatch.setattr(snapshots, "BLOCK_RECORDS", 50)
    records, whole, stepwise = history(1, 500).log, Snapshots(), Snapshots()
    whole.add(records)

    for record in records:
        stepwise.add([record])
        snapshot = json.loads(whole.latest(record["offset"]))
        assert 0 <= record["offset"] - snapshot["offset"] < 100
        if snapshot["offset"] == record["offset"]:
            assert snapshot == json.loads(json.dumps(stepwise.now()))
