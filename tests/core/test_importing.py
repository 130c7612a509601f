"""Reading an export is a function of its bytes, so all of this runs without a server."""

import copy
import hashlib
import io
import random
import zipfile

import pytest

from felix_broker.core import limits, machine
from felix_broker.core.checker import Checker
from felix_broker.core.errors import Refused
from felix_broker.core.state import State
from felix_broker.store.export_file import LENGTH, inspect_export
from tests.core.moves import make_a_move, new_swarm
from tests.core.swarm import START_MS
from tests.support.exports import entries_of, zipped

NOW_MS = START_MS + 10**10
TEXT = b"a long text"
REF = hashlib.sha256(TEXT).hexdigest()


def history(seed, moves):
    swarm, rng = new_swarm(), random.Random(seed)
    for _ in range(moves):
        make_a_move(swarm, rng)
    return [commit for commit in swarm.commits if commit]


def inspect(data):
    return inspect_export(io.BytesIO(data), "copy", NOW_MS)


def refusal(data):
    with pytest.raises(Refused) as caught:
        inspect(data)
    return caught.value.message


def log_ending_in(*records):
    commits = history(0, 0)
    start = commits[-1][-1]["offset"] + 1
    stamps = {"time_ms": commits[-1][-1]["time_ms"], "by": "w1"}
    return [*commits, [{"offset": offset, **stamps, **record} for offset, record in enumerate(records, start)]]


@pytest.mark.parametrize("seed", range(12))
def test_a_log_cut_after_any_commit_imports_with_nothing_held_and_no_token_valid(seed):
    commits = history(seed, 200)
    for count in (*random.Random(seed).sample(range(1, len(commits)), 4), len(commits)):
        findings = inspect(zipped(entries_of(commits[:count])))
        state, checker = State(), Checker()
        for records in (*commits[:count], *findings.closing):
            checker.read(records)
            machine.fold(state, records)

        assert (state.name, checker.problems, findings.summary["offset"]) == ("copy", [], state.offset)
        assert [key for key, credential in state.credentials.items() if credential.valid] == ["operator"]
        assert not (state.leases or state.reservations or state.counts["claimed"])
        assert "present" not in {agent.presence for agent in state.agents.values()}
        inspect(zipped(entries_of([*commits[:count], *findings.closing])))


def test_kinds_and_fields_of_a_later_version_pass():
    assert inspect(zipped(entries_of(log_ending_in({"kind": "tea_made", "cups": [{"size": 0.5}]})))).closing


AGENT = {"kind": "agent_added", "agent": "new", "role": "worker", "grants": {}, "credentials": {"agent": "abc"}}
PUT = {"kind": "board_put", "key": "k", "replaces": 0, "value": "v"}
CALL = {"kind": "tool_call", "tool": "t", "duration_ms": 0}


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        ([AGENT | {"agent": "a.>"}], "is not a name"),
        ([AGENT | {"agent": "New"}], "should be written 'new'"),
        ([AGENT | {"agent": "w1"}], "added twice"),
        ([AGENT | {"credentials": {"agent": "*"}}], "credentials"),
        ([AGENT | {"credentials": {"agent": "x\r\nPUB y"}}], "credentials"),
        ([AGENT | {"credentials": {"agent": "operator"}}], "is taken"),
        ([{"kind": "agent_revoked", "agent": "operator"}], "operator cannot be changed"),
        ([{"kind": "task_ready", "task": "unknown"}], "does not fit the records before it"),
        ([{"kind": "task_ready"}], "task: Field required"),
        ([PUT, PUT], "written over a version not read"),
        ([PUT | {"by": "nobody"}], "does not fit"),
        ([PUT | {"by": None}], "by: Input should be a valid string"),
        ([PUT | {"replaces": "0"}], "replaces"),
        ([PUT | {"replaces": -1}], "replaces"),
        ([PUT | {"value": "é" * 4000}], "value: it may have at most"),
        ([{"kind": "tea_made", "task": 7}], "task"),
        ([{"kind": "Tea made"}], "kind"),
        ([CALL | {"meta": {"a": b"bytes"}}], "meta"),
        ([{"kind": "lease_taken", "keys": ["a//b"], "shared": False}], "should be written 'a/b'"),
        ([PUT | {"value_ref": REF}], "never stored"),
        ([PUT | {"time_ms": 0}], "time goes backwards"),
        ([PUT | {"time_ms": 2**52}], "ahead of this broker's clock"),
        ([PUT | {"extra": b"bytes"}], "extra"),
        ([PUT | {"extra": [float("nan")]}], "extra"),
        ([{"kind": "run_created", "run": "b", "goal": "", "ttl_ms": 1000, "rate_per_s": 0}], "one run_created"),
    ],
)
def test_a_record_that_no_broker_would_write_is_refused(records, expected):
    assert expected in refusal(zipped(entries_of(log_ending_in(*records))))


@pytest.fixture
def entries():
    return entries_of(log_ending_in({"kind": "artifact_stored", "ref": REF, "bytes": len(TEXT), "preview": ""}), [TEXT])


@pytest.mark.parametrize(
    ("name", "change", "expected"),
    [
        ("manifest.json", lambda data: None, "manifest.json is missing"),
        ("manifest.json", lambda data: b"[" * 60_000, "manifest.json cannot be read"),
        ("manifest.json", lambda data: b'{"format": 2}', "Upgrade felix-agents"),
        ("manifest.json", lambda data: data.replace(b'"test"', b'"a.b"'), "no valid run"),
        ("commits", lambda data: b"", "does not end as its manifest says"),
        ("commits", lambda data: data[:-5], "cannot be read"),
        ("commits", lambda data: data.replace(b"test", b"best"), "One of the two was changed"),
        ("commits", lambda data: data.replace(b"artifact_stored", b"artifact_stowed"), "does not end as"),
        ("commits", lambda data: data.replace(b"format\x01", b"format\x02"), "Upgrade felix-agents"),
        ("commits", lambda data: LENGTH.pack(2**31), "A commit may have at most"),
        (f"artifacts/{REF}", lambda data: None, "is missing"),
        (f"artifacts/{REF}", lambda data: data.upper(), "does not match its hash"),
        (f"artifacts/{REF}", lambda data: data * 1_000, "does not have the size"),
        ("artifacts/../../x", lambda data: b"", "never stored"),
    ],
)
def test_a_damaged_entry_is_refused(entries, name, change, expected):
    assert inspect(zipped(entries)).refs == [REF]
    entries[name] = change(entries.get(name))
    assert expected in refusal(zipped({name: data for name, data in entries.items() if data is not None}))


def test_what_is_too_large_is_refused_before_it_is_unpacked(entries, monkeypatch):
    assert "other than deflate" in refusal(zipped(entries, zipfile.ZIP_BZIP2))
    monkeypatch.setattr(limits, "IMPORT_BYTES", 100_000)
    assert "at most 100,000 bytes" in refusal(zipped(entries | {"commits": bytes(10**6)}))
    monkeypatch.setattr(limits, "IMPORT_ARTIFACTS", 0)
    assert "at most 0 artifacts" in refusal(zipped(entries))


def test_damage_to_any_byte_is_refused_or_harmless(entries):
    data = zipped(entries)
    sound = inspect(data)
    for at in range(len(data)):
        assert refusal(data[:at])
        try:
            assert inspect(data[:at] + bytes([data[at] ^ (1 << at % 8)]) + data[at + 1 :]) == sound
        except Refused as refused:
            assert refused.code in ("invalid", "too_large")


def test_a_changed_field_ends_in_nothing_worse_than_a_refusal():
    commits, rng, refused = history(3, 60), random.Random(0), 0
    for _ in range(200):
        changed = copy.deepcopy(commits)
        record = rng.choice(rng.choice(changed))
        record[rng.choice(list(record))] = rng.choice([None, -1, 0, 2**63, 1.0, "", "w2", "*", [], [[]], {}, True, b""])
        try:
            inspect(zipped(entries_of(changed)))
        except Refused:
            refused += 1
    assert refused > 150
