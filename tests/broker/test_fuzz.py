"""Whatever bytes the envelope, commit and import readers get, they give a result or their one kind of error."""

import contextlib
import io
import random

import pytest

from felix_broker.core import machine
from felix_broker.core.errors import Refused
from felix_broker.core.machine import Call
from felix_broker.store.commits import DamagedLog, Position, draft_of, read_commit
from felix_broker.store.export_file import inspect_export
from felix_broker.wire import envelopes
from felix_broker.wire.envelopes import Request
from tests.core.test_grants import ROWS
from tests.core.test_properties import history
from tests.support.exports import entries_of, zipped

# The first bytes of msgpack's types, among them the longest lengths, floats, extensions and the one that is unused.
TELLING = bytes.fromhex("00 7f 80 8f 90 9f a0 bf c0 c1 c2 c3 c4 c6 c7 c9 ca cb cf d3 d4 d6 d7 db dd df ff")
ROUNDS = [1, pytest.param(30, marks=pytest.mark.long)]


def mutated(data, dice):
    data = bytearray(data)
    for _ in range(dice.choice([1, 1, 1, 2, 5])):
        at, span = dice.randrange(len(data) + 1), dice.choice([1, 1, 1, 2, 8])
        source = dice.randrange(len(data) + 1)
        data[at : at + dice.choice([span, span, 0])] = dice.choice(
            [bytes([dice.choice(TELLING)]) * span, dice.randbytes(span), data[source : source + span], b""]
        )
    return bytes(data)


@pytest.mark.parametrize("rounds", ROUNDS)
def test_envelopes_and_the_commands_in_them(rounds):
    dice, state, decided = random.Random(rounds), history(3, 60).state, 0
    samples = [Request("id", op, envelopes.pack(arguments), 1) for op, (*_, arguments) in ROWS.items()]
    for _ in range(10_000 * rounds):
        request = dice.choice(samples)
        request = dice.choice([request, request._replace(arguments=mutated(request.arguments, dice))])
        envelope = next(envelopes.pack_requests(None, [request]))
        try:
            session, requests = envelopes.unpack_requests(dice.choice([envelope, mutated(envelope, dice)]))
            calls = [Call("operator", each.id, each.op, envelopes.unpack(each.arguments), session) for each in requests]
        except ValueError:
            continue
        for call in calls:
            envelopes.pack(getattr(machine.decide(state, call, state.time_ms), "records", None))
            decided += 1
    assert decided > 2_000 * rounds


@pytest.mark.parametrize("rounds", ROUNDS)
def test_commits(rounds):
    dice, outcomes = random.Random(rounds), set()
    data = draft_of(history(3, 10).log).seal(Position()).data
    for _ in range(10_000 * rounds):
        try:
            commit = read_commit(mutated(data, dice), Position())
        except DamagedLog:
            outcomes.add("refused")
        else:
            assert [record["offset"] for record in commit.records] == list(range(1, len(commit.records) + 1))
            outcomes.add("read")
    assert outcomes == {"refused", "read"}


@pytest.mark.parametrize("rounds", ROUNDS)
def test_imports(rounds):
    dice, swarm, imported = random.Random(rounds), history(3, 25), 0
    entries = entries_of(swarm.commits)
    for _ in range(300 * rounds):
        name, commits = dice.choice(list(entries)), list(swarm.commits)
        files = [mutated(zipped(entries), dice), zipped(entries | {name: mutated(entries[name], dice)})]
        # Damage under a sound hash chain is what gets as far as the folds.
        with contextlib.suppress(ValueError, TypeError):
            at = dice.randrange(len(commits))
            commits[at] = envelopes.unpack(mutated(envelopes.pack(commits[at]), dice))
            files.append(zipped(entries_of(commits)))
        for file in files:
            with contextlib.suppress(Refused):
                inspect_export(io.BytesIO(file), "copy", swarm.now_ms)
                imported += 1
    assert 0 < imported < 450 * rounds
