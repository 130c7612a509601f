"""Glob matching against brute force: each pattern becomes a regular expression, tried on every short path."""

import functools
import itertools
import random
import re

import pytest

from felix_broker.core import globs, lease_conflicts, limits
from felix_broker.core.globs import Steps
from felix_broker.core.holds import Hold, HoldIndex

# Wherever two of these segments share a name, they share one of these. Two patterns of three segments that share a
# path share one of at most five segments.
SEGMENTS = ("a", "b", "ab", "*", "?", "a*", "*b", "?b", "**", "**")
NAMES = ("a", "b", "ab", "bb")
PATHS = ["/".join(path) for depth in range(1, 6) for path in itertools.product(NAMES, repeat=depth)]


def expression(segment):
    return "".join({"*": "[^/]*", "?": "[^/]"}.get(each) or re.escape(each) for each in segment)


@functools.cache
def paths_of(pattern, beneath=True):
    segments = pattern.split("/") + ["**"] * (beneath and not set(pattern) & set("*?"))
    matches = re.compile(
        "".join("(/[^/]+)*" if each == "**" else f"/{expression(each)}" for each in segments)
    ).fullmatch
    return frozenset(path for path in PATHS if matches(f"/{path}"))


def some_pattern(rng):
    return "/".join(rng.choices(SEGMENTS, k=rng.randint(1, 3)))


def test_two_segments_overlap_exactly_when_a_name_matches_both():
    names = ["".join(name) for size in range(1, 7) for name in itertools.product("ab", repeat=size)]
    segments = ["".join(each) for size in range(1, 5) for each in itertools.product("ab*?", repeat=size)]
    matched = {
        each: set(filter(re.compile(expression(each)).fullmatch, names)) for each in segments if "**" not in each
    }

    for one, other in itertools.product(matched, repeat=2):
        assert globs.overlap((one,), (other,), Steps()) == bool(matched[one] & matched[other]), (one, other)


@pytest.mark.parametrize("seed", range(3))
def test_overlap_covers_and_contains_agree_with_brute_force(seed):
    rng, outcomes = random.Random(seed), set()
    for _ in range(5_000):
        one, other, path = some_pattern(rng), some_pattern(rng), rng.choice(PATHS[: rng.choice([20, 84, len(PATHS)])])
        overlap, contains = globs.overlap(globs.reach(one), globs.reach(other), Steps()), globs.contains(one, other)
        assert overlap == (not paths_of(one).isdisjoint(paths_of(other))), (one, other)
        assert globs.covers(one, path) == (path in paths_of(one)), (one, path)
        assert not contains or paths_of(other, beneath=False) <= paths_of(one), (one, other)
        assert globs.contains(one, one)
        outcomes.add((overlap, contains))

    assert outcomes == {(False, False), (True, False), (True, True)}


@pytest.mark.parametrize("seed", range(5))
def test_the_index_agrees_with_brute_force_as_holds_come_and_go(seed):
    rng, index, holds = random.Random(seed), HoldIndex(), {}
    for _ in range(600):
        number = rng.randrange(25)
        if rng.random() < 0.4:
            assert index.remove("held", number) is holds.pop(number, None)
        else:
            keys = tuple(dict.fromkeys(some_pattern(rng) for _ in range(rng.randint(1, 3))))
            holds[number] = Hold("held", number, number, "w1", keys)
            index.add(holds[number])
        held = sorted((hold.id, key) for hold in holds.values() for key in hold.keys)
        asked, path = some_pattern(rng), rng.choice(PATHS[: rng.choice([20, 84, len(PATHS)])])

        overlapping = sorted((hold.id, key) for hold, key in index.overlapping(asked.upper(), Steps()))
        assert overlapping == [each for each in held if not paths_of(each[1]).isdisjoint(paths_of(asked))]
        covering = sorted((hold.id, key) for hold, key in index.covering(path.upper(), Steps()))
        assert covering == [each for each in held if path in paths_of(each[1])]
        assert {hold.id for hold in index.with_key(asked)} >= {each for each, key in held if key == asked}

    for number in holds:
        index.remove("held", number)
    assert steps_for(index, "**") == steps_for(HoldIndex(), "**")


def steps_for(index, key):
    steps = Steps(10**9)
    list(index.overlapping(key, steps))
    return 10**9 - steps.left


def test_a_plain_path_costs_no_more_among_ten_thousand_leases_than_among_a_hundred():
    index, costs = HoldIndex(), {}
    for number in range(1, 10_001):
        index.add(Hold("held", number, number, "w1", (f"src/{number % 50}/{number}.py",)))
        if number in (100, 10_000):
            costs[number] = steps_for(index, "src/7/new.py")

    assert costs[100] == costs[10_000] < 10


@pytest.fixture
def compared(monkeypatch):
    """How many pairs of characters were compared, counted apart from the allowance's own books."""
    count, same_or_any = [0], globs._same_or_any

    def counting(one, other):
        count[0] += 1
        return same_or_any(one, other)

    monkeypatch.setattr(globs, "_same_or_any", counting)
    return count


# Each of these nearly matches each of those at every position, and none overlaps.
LONG_NAMES = [f"{number}{'a' * 500}" for number in range(limits.KEYS_PER_LEASE)]
COSTLY = [f"*{'a' * 250}b{number}*" for number in range(limits.KEYS_PER_LEASE)]
MOST_COMPARED = 4 * lease_conflicts._STEPS + limits.KEY_BYTES**2


def test_costly_patterns_are_refused_after_bounded_work_and_slow_only_their_sender(swarm, compared):
    swarm.take("w1", *LONG_NAMES)

    assert swarm.take("w2", *COSTLY).code == "too_large"
    assert 0 < compared[0] < MOST_COMPARED
    compared[0] = 0
    refusals = [swarm.take("w2", *COSTLY) for _ in range(5)]
    assert [each.code for each in refusals] == ["rate_limited"] * 5
    assert compared[0] == 0
    assert swarm.take("w3", "plain")["keys"] == ["plain"]
    swarm.jump(refusals[0].details["retry_ms"])
    assert swarm.take("w2", "other")["keys"] == ["other"]


def test_a_task_with_costly_leases_does_not_hold_up_the_tasks_behind_it(swarm, compared):
    swarm.take("w1", *LONG_NAMES)
    swarm.post("costly", leases=COSTLY)
    swarm.post("plain")

    assert swarm.claim("w2").task == "plain"
    assert swarm.send("w2", "task_claim").code == "rate_limited"
    assert 0 < compared[0] < MOST_COMPARED
    swarm.release("w1")
    swarm.jump(1_000)
    assert swarm.claim("w2").task == "costly"
