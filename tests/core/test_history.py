"""Each history here is at odds with one small, sound log."""

import pytest

from felix_broker.core.errors import Refused
from tests.support.history import History

LOG = [
    {"offset": offset, "time_ms": 0, "kind": "board_put", "by": by, "key": "k", "value": by, "replaces": offset - 1}
    for offset, by in enumerate(["a", "b"], 1)
]


def put(agent, outcome):
    return agent, "board_put", {"key": "k", "value": agent}, outcome


def get(version, value):
    return "c", "board_get", {"key": "k"}, {"key": "k", "version": version, "value": value}


def problems(*commands):
    history = History()
    for *command, outcome in commands:
        note = history.start(*command)
        if outcome is not None:
            history.end(note, outcome)
    return history.check(LOG)


@pytest.mark.parametrize(
    ("problem", "commands"),
    [
        ("lost acknowledged write", [put("c", {"version": 2})]),
        ("refused command took effect", [put("a", Refused("conflict", "No."))]),
        ("stale read", [put("b", {"version": 2}), get(1, "a")]),
        ("stale read", [get(1, "a"), get(0, None)]),
        ("read of what the log never held", [get(1, "b")]),
        ("fence does not grow", [put("b", {"version": 2}), put("a", {"version": 1})]),
    ],
)
def test_a_broken_promise_is_named(problem, commands):
    (found,) = problems(*commands)

    assert found.startswith(problem)


def test_a_command_with_no_answer_may_have_happened_or_not():
    assert problems(put("a", None), put("c", None), get(0, None), get(2, "b")) == []


def test_a_read_that_overlaps_a_write_may_miss_it():
    history, (*read, entry), (*write, answer) = History(), get(1, "a"), put("b", {"version": 2})
    reading = history.start(*read)
    history.end(history.start(*write), answer)
    history.end(reading, entry)

    assert history.check(LOG) == []
