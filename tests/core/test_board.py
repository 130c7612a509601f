import pytest

from felix_broker.core import limits
from felix_broker.core.roles import OPERATOR


@pytest.fixture(autouse=True)
def workers(swarm):
    swarm.add("w1")
    swarm.add("w2")


def put(swarm, who, key, value="", version=0):
    return swarm.send(who, "board_put", key=key, value=value, version=version)


def pages(swarm, who, **arguments):
    found, cursor = [], None
    while not found or cursor is not None:
        page = swarm.must(who, "board_list", cursor=cursor, **arguments)
        found.append([entry["key"] for entry in page["entries"]])
        cursor = page["cursor"]
    return found


def test_a_version_is_the_offset_that_wrote_it_and_zero_means_absent(swarm):
    assert swarm.must("w2", "board_get", key="shared/a") == {"key": "shared/a", "version": 0, "value": None}
    put(swarm, "w1", "shared/a", "one")
    swarm.restart()

    entry = {"key": "shared/a", "version": swarm.records("board_put")[0]["offset"], "author": "w1", "value": "one"}
    assert swarm.must("w2", "board_get", key="shared/a") == entry


@pytest.mark.parametrize("op", ["board_put", "board_delete"])
def test_a_stale_write_is_refused_with_the_current_value_version_and_author(swarm, op):
    old = put(swarm, "w1", "shared/a", "one")["version"]
    new = put(swarm, "w1", "shared/a", "two", old)["version"]

    for stale in (0, old, new + 1):
        refusal = swarm.send("w2", op, key="shared/a", version=stale)
        assert refusal.code == "conflict"
        assert refusal.details == {"key": "shared/a", "version": new, "author": "w1", "value": "two"}
    assert [record["by"] for record in swarm.records("board_conflict")] == ["w2"] * 3
    assert swarm.must("w2", op, key="shared/a", version=new)["version"] != new


def test_a_version_from_before_a_delete_fits_neither_the_gap_nor_a_new_entry(swarm):
    old = put(swarm, "w1", "shared/a")["version"]
    swarm.must("w1", "board_delete", key="shared/a", version=old)

    assert "version 0" in put(swarm, "w2", "shared/a", version=old).message
    assert put(swarm, "w1", "shared/a")["version"] > old
    assert put(swarm, "w2", "shared/a", version=old).code == "conflict"


def test_deleting_what_is_absent_logs_nothing(swarm):
    assert swarm.must("w1", "board_delete", key="shared/a", version=0)["version"] == 0
    assert not swarm.records("board_deleted")


def test_a_listing_is_sorted_paged_and_kept_to_its_prefix(swarm):
    for key in ("b/3", "a", "b/1", "c", "b/4", "b/2", "bb"):
        put(swarm, OPERATOR, key, "text")

    assert pages(swarm, "w1", prefix="b/", limit=2) == [["b/1", "b/2"], ["b/3", "b/4"]]
    assert pages(swarm, "w1", prefix="z") == [[]]
    assert swarm.must("w1", "board_list")["entries"][0]["value"] == "text"
    assert "value" not in swarm.must("w1", "board_list", brief=True)["entries"][0]


def test_a_reader_sees_and_pages_through_only_what_its_patterns_match(swarm):
    for key in ("a/1", "a/2", "ab", "b/x.md", "b/y.py", "b/z.md", "c", "c/1", "cc", "d"):
        put(swarm, OPERATOR, key)
    swarm.grant("w1", "board.read", "c", "a/**", "b/*.md", "a/1")

    assert pages(swarm, "w1", limit=2) == [["a/1", "a/2"], ["b/x.md", "b/z.md"], ["c", "c/1"]]
    assert pages(swarm, "w1", prefix="b/z") == [["b/z.md"]]
    assert pages(swarm, "w1", prefix="d") == [[]]
    assert swarm.send("w1", "board_get", key="b/y.py").code == "denied"


def test_a_conflict_does_not_show_a_value_to_a_writer_that_may_not_read_it(swarm):
    put(swarm, "w2", "shared/a", "secret")
    swarm.grant("w1", "board.read")

    assert "value" not in put(swarm, "w1", "shared/a").details


def test_a_wait_ends_when_its_own_entry_is_created_changed_or_deleted(swarm):
    created = swarm.park("w2", "board_get", key="shared/a")
    put(swarm, "w1", "shared/other")
    assert created.answer is None
    first = put(swarm, "w1", "shared/a", "one")["version"]
    changed = swarm.park("w2", "board_get", key="shared/a", after_version=first)
    second = put(swarm, "w1", "shared/a", "two", first)["version"]
    deleted = swarm.park("w2", "board_get", key="shared/a", after_version=second)
    swarm.must("w1", "board_delete", key="shared/a", version=second)

    assert [each.answer["value"] for each in (created, changed, deleted)] == ["one", "two", None]


def test_a_wait_that_runs_out_gives_the_entry_as_it_is(swarm):
    version = put(swarm, "w1", "shared/a")["version"]
    waiting = swarm.park("w2", "board_get", key="shared/a", after_version=version, wait_s=2)
    swarm.advance(2_000)

    assert waiting.answer["version"] == version


def test_a_full_board_takes_changes_but_no_new_entries(swarm, monkeypatch):
    monkeypatch.setattr(limits, "BOARD_ENTRIES", 1)
    version = put(swarm, "w1", "shared/a")["version"]

    assert put(swarm, "w1", "shared/b").code == "too_large"
    assert put(swarm, "w1", "shared/a", version=version)["version"] > version
