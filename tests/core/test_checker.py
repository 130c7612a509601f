"""Each log here keeps every promise until its last record."""

import pytest

from felix_broker.core.checker import Checker


def record(kind, by="w1", **fields):
    return {"kind": kind, "by": by, **fields}


def lease(*keys, by="w1", shared=False, **fields):
    return record("lease_taken", by, keys=list(keys), shared=shared, **fields)


def reserved(microusd, **fields):
    return record("spend_reserved", **{"microusd": microusd, "tokens": 0} | fields)


def settled(reservation, microusd, estimate=False):
    return record("spend_settled", reservation=reservation, microusd=microusd, tokens=0, estimate=estimate)


def limit(scope="run", **amounts):
    return record("budget_set", scope=scope, **amounts)


POSTED, CLAIMED, LAPSED = (record(kind, task="t") for kind in ("task_posted", "task_claimed", "task_lapsed"))
DONE = record("task_done", task="t", fence=2)
PUT = record("board_put", key="k", replaces=0)
FREED = record("lease_released", fence=1, keys=["a"])
LAPSED_WITH_A_LEASE = [
    POSTED | {"leases": ["a"]},
    CLAIMED,
    lease("a", task="t"),
    LAPSED,
    record("lease_lapsed", fence=3, keys=["a"]),
]

FAULTS = [
    ("should have offset 2", [POSTED, CLAIMED | {"offset": 3}]),
    ("time goes backwards", [POSTED, CLAIMED | {"time_ms": 0}]),
    ("posted twice", [POSTED, POSTED]),
    ("not free", [POSTED, CLAIMED, CLAIMED]),
    ("not free", [POSTED, CLAIMED, DONE, CLAIMED]),
    ("before its turn", [POSTED | {"task": "first"}, POSTED | {"after": ["first"]}, CLAIMED]),
    ("second result", [POSTED, CLAIMED, DONE, DONE]),
    ("latest claim", [POSTED, CLAIMED, DONE | {"by": "w2"}]),
    ("latest claim", [POSTED, CLAIMED, LAPSED, CLAIMED, DONE]),
    ("latest claim", [POSTED, CLAIMED, record("task_cancelled", task="t"), DONE]),
    ("latest claim", [*LAPSED_WITH_A_LEASE, lease("a/b", by="w2", supersedes=["t"]), DONE]),
    ("latest claim", [*LAPSED_WITH_A_LEASE, lease("a/b", by="w2"), DONE]),
    ("version not read", [PUT, PUT]),
    ("version not read", [PUT, record("board_deleted", key="k", replaces=1), PUT | {"replaces": 1}]),
    ("overlaps w1's", [lease("src/*.py"), lease("SRC/a*", by="w2")]),
    ("overlaps w1's", [lease("a", shared=True), lease("a", by="w2")]),
    ("overlaps w1's", [lease("a", task="t"), lease("a", task="u")]),
    ("overlaps w1's", [lease("a", "b"), FREED, lease("a", by="w2"), lease("b", by="w2")]),
    ("is not held", [lease("a"), FREED, FREED]),
    ("run is past", [limit(microusd=10), reserved(10), reserved(1, by="w2")]),
    ("run is past", [limit(microusd=10), reserved(1), settled(2, 10), reserved(1)]),
    ("agent/w1 is past its limit in tokens", [limit("agent/w1", tokens=1), reserved(0, tokens=2)]),
    ("task/t is past", [limit("task/t", microusd=1), reserved(5), reserved(2, task="t")]),
    ("is not open", [reserved(5), settled(1, 5, estimate=True), settled(1, 2), settled(1, 1)]),
]


@pytest.mark.parametrize(("problem", "records"), FAULTS)
def test_a_planted_fault_is_reported_once_at_its_offset(problem, records):
    *sound, faulty = [{"offset": offset, "time_ms": offset} | each for offset, each in enumerate(records, 1)]
    checker = Checker()
    checker.read(sound)
    assert checker.problems == []
    checker.read([faulty])

    (found,) = checker.problems
    assert found.startswith(f"offset {faulty['offset']}: ")
    assert problem in found


def test_a_fence_that_does_not_grow_is_reported():
    checker = Checker()
    checker.read({"offset": 1, "time_ms": 0} | each for each in (lease("a"), lease("b")))

    assert "offset 1: its fence does not grow past 1" in checker.problems
