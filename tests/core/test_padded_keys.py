"""Whitespace around a lease's key makes no other key."""

import io

import pytest

from felix_broker.core import machine
from felix_broker.store.export_file import inspect_export
from tests.core.swarm import Swarm
from tests.support.exports import entries_of, zipped

PADDED = [" docs/a.md ", "\tdocs/a.md\r\n", "\u00a0docs/a.md\u3000", " ./ docs / a.md /", "docs \\a.md"]


@pytest.mark.parametrize("padded", PADDED)
def test_a_padded_key_is_the_same_key_in_every_command(swarm, padded):
    swarm.post("edit", leases=[padded])
    assert swarm.take("w1", padded, "docs/a.md")["keys"] == ["docs/a.md"]

    assert swarm.take("w2", "docs/a.md").code == swarm.take("w2", padded).code == "held"
    assert swarm.claim("w2") is None
    assert [each["holder"] for each in swarm.must("w2", "lease_check", paths=[padded])["conflicts"]] == ["w1"]
    assert swarm.release("w1", padded) == ["docs/a.md"]
    assert swarm.claim("w2").task == "edit"


def test_spaces_inside_a_name_count_and_a_blank_key_is_refused(swarm):
    assert swarm.take("w1", "my docs/a b.md")["keys"] == ["my docs/a b.md"]
    assert swarm.take("w2", "mydocs/ab.md")["keys"] == ["mydocs/ab.md"]
    assert swarm.take("w2", " \t").code == "invalid"
    assert swarm.must("w2", "lease_check", paths=[" ../a"]) == {"conflicts": []}


def test_a_log_that_holds_a_padded_key_beside_the_plain_one_loads_and_imports(swarm):
    swarm.take("w1", "docs/a.md")
    swarm.join("w2")
    taken = machine.stamp(swarm.state, [{"kind": "lease_taken", "keys": [" docs/a.md "], "shared": False}], "w2", 0)
    commits = [*filter(None, swarm.commits), taken]

    assert Swarm(commits).leased == [("w1", "docs/a.md"), ("w2", " docs/a.md ")]
    inspect_export(io.BytesIO(zipped(entries_of(commits))), "copy", swarm.now_ms)
