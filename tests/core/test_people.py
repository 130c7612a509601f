"""A person may send what an agent of their role may, whether or not they are in the run yet."""

import pytest

from felix_broker.core import limits, machine
from felix_broker.core.errors import Refused
from felix_broker.core.passes import Pass
from tests.core.test_grants import ROWS, prepare


def arrive(swarm, name, role):
    swarm.tokens[name] = {"agent": Pass(role, name, "a1").credential_in_a_run}


@pytest.mark.parametrize("ended", [False, True])
@pytest.mark.parametrize("role", ["admin", "operator", "viewer"])
@pytest.mark.parametrize("op", ROWS)
def test_a_first_command_is_decided_by_the_role_and_logged_by_the_name(swarm, op, role, ended):
    roles, tokens, arguments = ROWS[op]
    ids = prepare(swarm, "worker")
    arguments = {name: ids.get(str(value), value) for name, value in arguments.items()}
    if ended:
        swarm.must("operator", "run_end")
    arrive(swarm, "alice", role)
    offset = swarm.state.offset

    answer = swarm.send_raw("alice", op, arguments, session="s1" if op == "join" else None)

    is_allowed = "agent" in tokens and role.replace("admin", "operator") in roles
    is_denied = isinstance(answer, Refused) and answer.code == "denied"
    is_anothers = op == "message_reply" or "mine" in str(arguments)
    assert (
        is_denied != is_allowed
        or (is_anothers and isinstance(answer, Refused))
        or (ended and answer.code == "run_ended")
    ), answer
    assert {each["by"] for each in swarm.log[offset:]} <= {"alice", None}
    assert ended or not is_denied or swarm.log[-1].items() >= {"kind": "refused", "by": "alice"}.items()
    assert swarm.replayed().agents.keys() == swarm.state.agents.keys()


def test_a_run_that_is_full_can_be_read_by_a_newcomer_but_not_changed(swarm, monkeypatch):
    swarm.add("w1")
    monkeypatch.setattr(limits, "AGENTS", 1)
    arrive(swarm, "alice", "operator")

    assert swarm.must("alice", "status")["name"] == "alice"
    assert swarm.send("alice", "board_put", key="a").code == "too_large"


def test_a_newcomer_who_reads_too_fast_is_counted_by_name(swarm):
    arrive(swarm, "vera", "viewer")
    call = machine.Call(swarm.tokens["vera"]["agent"], "c", "status", {})

    swarm._apply(machine.refuse(swarm.state, call, Refused("rate_limited", "Slow down."), swarm.now_ms).records)
    swarm.jump(1_000)

    assert swarm.log[-1].items() >= {"by": "vera", "code": "rate_limited", "count": 1}.items()
