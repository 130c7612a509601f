"""The terminal and the page tell a record in the same words, from one table."""

import itertools
import re

import pytest

from felix_broker.core import wording
from felix_broker.core.record_checks import DECLARED
from felix_broker.core.sentences import MARKS, SENTENCES
from felix_broker.core.wording import mark, sentence
from tests.core.test_properties import history
from tests.support.page_modules import run_in_node

STAMP = {"offset": 1, "time_ms": 0, "by": "w1"}
SAMPLES = {
    **dict.fromkeys(["run", "agent", "task", "on", "key", "holder", "author", "tool", "model"], "na{me}"),
    **dict.fromkeys(["role", "invite", "broker", "action", "pattern", "queue", "code", "command", "cause"], "word"),
    **dict.fromkeys(["resource", "posing_as", "message"], "<i>$&</i>"),
    **dict.fromkeys(["goal", "title", "note", "reason", "result", "answer", "value", "body"], " two\n🐈lines " * 30),
    **dict.fromkeys(["attempt", "attempts", "version", "approval", "max_agents", "count", "bytes", "reply_to"], 1_234),
    **dict.fromkeys(["microusd", "tokens", "input_tokens", "output_tokens", "through", "waited_ms"], 1_000_050),
    **dict.fromkeys(["redo_of", "old", "new", "assignee", "priority", "body_ref", "taken_from"], "word"),
    **dict.fromkeys(["thread", "service", "caller", "runner", "variant", "outcome", "source"], "na{me}"),
    **dict.fromkeys(["space", "item", "item_kind", "replaces", "query"], "na{me}"),
    **dict.fromkeys(["guard", "refuses", "via"], "na{me}"),
    "serial": 20_261_231,
    "items": [{"id": "a"}],
    "keys": list("abcdefg"),
    "after": ["a"],
    "held": "**",
    **dict.fromkeys(["shared", "ask", "deadlock", "estimate", "unassigned", "known"], True),
    "deadline_ms": 1_050,
    "retry_ms": 3_780_000,
    "to": "role:worker",
    "scope": "task/a/b",
    "question_preview": "Shall I",
    "question_bytes": 9_000,
    "arguments": "{}",
}


def conditions(part):
    if isinstance(part, dict):
        return [*part, *conditions(tuple(part.values()))]
    return [] if isinstance(part, str) else [each for inner in part for each in conditions(inner)]


def templates(part):
    inner = part.values() if isinstance(part, dict) else part
    return {part} if isinstance(part, str) else {each for one in inner for each in templates(one)}


def variants(kind):
    """Records with only declared fields, which between them meet and miss each condition of the kind's sentences."""
    declared, marks = DECLARED[kind], MARKS.get(kind, {})
    asked = [*marks, *conditions(tuple(SENTENCES[name] for name in (kind, *marks.values())))]
    tested = {each.partition("=")[0] for when in asked for each in when.split()} - declared.__required_keys__
    full = STAMP | {name: SAMPLES[name] for name in declared.__annotations__ if name in SAMPLES} | {"kind": kind}
    bare = {name: value for name, value in full.items() if name not in tested or name in ("command", "message")}
    bare |= {name: False for name, value in bare.items() if value is True}
    for record, first, second in itertools.product((full, bare), ["", *asked], ["", *marks]):
        pairs = [each.partition("=") for each in f"{first} {second}".split()]
        yield record | {name: _value(wanted.format_map(full)) if wanted else full[name] for name, _, wanted in pairs}


def _value(text):
    return int(text) if text.isdigit() else text


def assert_the_same_words(records):
    for record, page in zip(records, run_in_node("sentences.mjs", records), strict=True):
        words, tone = sentence(record)
        assert f"recorded {record['kind']}" not in words, record
        assert words in (page["words"], f"{page['words']}."), record
        assert page["mark"] == mark(record)
        assert page["tone"] == ("plain" if tone in ("quiet", "notice", "milestone") else tone)


def test_every_kind_has_a_sentence_and_no_other_has():
    assert SENTENCES.keys() == DECLARED.keys() | {name for marks in MARKS.values() for name in marks.values()}


@pytest.mark.parametrize("kind", DECLARED)
def test_a_sentence_reads_only_fields_that_its_kind_declares(kind):
    parts = tuple(SENTENCES[name][1:] for name in (kind, *MARKS.get(kind, {}).values()))
    slots = {name for template in templates(parts) for name in re.findall(r"{(\w+)", template)}
    tested = {each.partition("=")[0] for when in conditions(parts) for each in when.split()}

    assert slots | tested <= DECLARED[kind].__annotations__.keys()


def test_both_give_the_same_words_for_generated_runs():
    assert_the_same_words([record for seed in range(12) for record in history(seed, 500).log])


def test_both_give_the_same_words_for_every_variant(monkeypatch):
    rendered, render = [], wording._render
    monkeypatch.setattr(wording, "_render", lambda part, record: rendered.append(part) or render(part, record))

    assert_the_same_words([record for kind in DECLARED for record in variants(kind)])

    unused = templates(tuple(parts[1:] for parts in SENTENCES.values())) - {str(each) for each in rendered}
    assert not unused


def test_both_round_a_wait_alike():
    waits = [0, 999, 1_000, 1_049, 1_050, 1_150, 59_949, 59_999, 60_000, 89_999, 90_000, 3_569_999, 3_780_000, 10**9]
    failed = STAMP | {"kind": "task_failed", "agent": "w1", "task": "a", "attempt": 1}
    assert_the_same_words([STAMP | {"kind": "task_extended", "task": "a", "deadline_ms": ms} for ms in waits])
    assert_the_same_words([failed | {"retry_ms": ms} for ms in waits])


def test_the_page_emphasises_names_and_shows_titles_and_quotes_but_no_json():
    posted = STAMP | {"kind": "task_posted", "task": "t-1", "title": "Lint", "queue": "default"}
    done = STAMP | {"kind": "task_done", "task": "t-1"}
    records = [posted, done | {"result": "All\nclean"}, done | {"result": '{"a": 1}'}]

    assert [each["page"] for each in run_in_node("sentences.mjs", records)] == [
        "<b>w1</b> posted <b>Lint</b>",
        "<b>w1</b> finished <b>Lint</b>: <q>All clean</q>",
        "<b>w1</b> finished <b>Lint</b>",
    ]
    assert [sentence(record)[0] for record in records] == [
        'w1 posted t-1: "Lint"',
        'w1 finished t-1: "All clean"',
        'w1 finished t-1: "{"a": 1}"',
    ]


@pytest.mark.parametrize("kind", ["tea_made", "task_claimed", "constructor"])
def test_a_record_from_another_version_is_named_and_a_terminal_shows_its_fields(kind):
    record = STAMP | {"kind": kind, "cups": 2}

    assert sentence(record) == (f"w1 recorded {kind} cups=2", "plain")
    assert run_in_node("sentences.mjs", [record])[0]["words"] == f"w1 recorded {kind}"
