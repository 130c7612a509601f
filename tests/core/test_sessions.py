from felix_broker.core import limits, machine
from felix_broker.core.roles import OPERATOR
from felix_broker.core.rules import Wait
from tests.core.swarm import TTL_MS


def test_an_agent_is_idle_busy_lost_or_left(swarm):
    def state():
        return swarm.must(OPERATOR, "agent_list")["agents"][0]["state"]

    swarm.post("a")
    swarm.join("w1")
    assert state() == "idle"
    swarm.claim("w1")
    assert state() == "busy"
    swarm.let_lapse("w1")
    assert state() == "lost"
    swarm.must("w1", "leave")
    assert state() == "left"


def test_only_a_claim_needs_a_session_and_other_commands_do_not_disturb_one(swarm):
    swarm.post("a")
    claim = swarm.claim("w1")

    assert swarm.must("w1", "status", session=None)["claims"][0]["task"] == "a"
    assert swarm.send("w1", "task_claim", session=None).code == "invalid"
    swarm.must("w1", "leave", session=None)
    assert swarm.complete(claim)["status"] == "done"


def test_commands_without_the_session_do_not_keep_it_alive(swarm):
    swarm.join("w1")
    swarm.jump(TTL_MS - 1)
    swarm.must("w1", "status", session=None)
    swarm.jump(1)

    assert swarm.state.agents["w1"].state == "lost"


def test_a_second_join_waits_and_is_then_refused(swarm):
    swarm.join("w1")

    assert isinstance(swarm.join("w1", wait_s=15, last=True), Wait)
    assert swarm.join("w1", wait_s=15, last=True, patient=False).code == "held"
    assert swarm.heartbeat("w1") == {"lost": []}


def test_a_repeated_join_adds_no_record(swarm):
    swarm.join("w1")

    assert swarm.must("w1", "join")["joined"]
    assert len(swarm.records("agent_joined")) == 1


def test_a_replaced_session_is_told_so_and_cannot_end_its_successor(swarm):
    swarm.join("w1")
    old = swarm.sessions["w1"]
    swarm.let_lapse("w1")
    assert swarm.join("w1")["joined"]

    assert swarm.send("w1", "heartbeat", session=old).code == "session_lost"
    swarm.must("w1", "leave", session=old)
    assert swarm.state.agents["w1"].state == "idle"


def test_a_session_that_only_lapsed_rejoins_holding_nothing(swarm):
    swarm.post("a")
    claim = swarm.claim("w1")
    swarm.let_lapse("w1")

    assert swarm.heartbeat("w1") == {"lost": [claim.fence]}
    assert swarm.state.agents["w1"].state == "idle"


def test_heartbeats_hold_a_claim_and_are_not_logged(swarm):
    swarm.post("a")
    swarm.claim("w1")
    offset = swarm.state.offset
    swarm.advance(20 * TTL_MS)

    assert (swarm.status("a"), swarm.state.offset) == ("claimed", offset)


def test_a_silent_agent_loses_its_claim_after_exactly_one_ttl(swarm):
    swarm.post("a")
    swarm.claim("w1")
    swarm.jump(TTL_MS - 1)
    assert swarm.status("a") == "claimed"
    swarm.jump(1)

    assert swarm.claim("w2").attempt == 2
    assert swarm.records("agent_lost")[0]["by"] is None


def test_a_claim_that_is_never_named_is_released_without_using_an_attempt(swarm):
    swarm.post("a")
    swarm.claim("w1", arrives=False)
    swarm.advance(TTL_MS - 1)
    assert swarm.status("a") == "claimed"
    swarm.advance(TTL_MS)

    assert swarm.claim("w2").attempt == 1


def test_a_heartbeat_written_before_a_claim_arrived_does_not_excuse_the_task_that_kills_its_worker(swarm):
    swarm.post("a")
    swarm.claim("w1")
    swarm.must("w1", "heartbeat", fences=[])
    swarm.let_lapse("w1")

    assert swarm.claim("w2").attempt == 2


def test_a_claim_granted_to_a_process_that_was_already_dead_uses_no_attempt(swarm):
    swarm.post("a")
    swarm.claim("w1", arrives=False)
    swarm.let_lapse("w1")

    assert swarm.claim("w2").attempt == 1


def test_leaving_hands_claims_back_without_using_an_attempt(swarm):
    swarm.post("a")
    swarm.claim("w1")
    swarm.must("w1", "leave")

    assert swarm.claim("w2").attempt == 1
    assert swarm.heartbeat("w1").code == "session_lost"


def test_after_an_outage_everything_live_gets_one_fresh_ttl(swarm):
    swarm.post("a", timeout_s=60)
    swarm.post("b")
    overdue = swarm.claim("w1")
    swarm.claim("w2")
    swarm.restart(down_ms=100 * TTL_MS)
    swarm.jump(TTL_MS - 1)

    assert swarm.records("task_lapsed") == []
    assert swarm.complete(overdue)["status"] == "done"
    swarm.jump(1)
    assert swarm.status("b") == "ready"


def test_a_stall_of_the_broker_is_not_held_against_agents(swarm):
    swarm.post("a")
    swarm.claim("w1")
    swarm.now_ms += 10 * TTL_MS
    machine.resume(swarm.state, swarm.now_ms)
    swarm.jump(1)
    swarm.advance(2 * TTL_MS)

    assert swarm.status("a") == "claimed"


def test_revoking_an_agent_frees_its_claims_and_voids_its_token(swarm):
    swarm.post("a")
    claim = swarm.claim("w1")
    swarm.must(OPERATOR, "agent_revoke", name="w1")

    assert swarm.complete(claim).code == "denied"
    assert swarm.claim("w2").attempt == 1


def test_rotating_voids_the_old_token_only(swarm):
    swarm.join("w1")
    swarm.tokens["old"] = swarm.tokens["w1"]
    swarm.must(OPERATOR, "agent_rotate", name="w1")

    assert swarm.send("old", "status").code == "denied"
    assert swarm.join("w1")["joined"]


def test_a_runtime_token_cannot_do_what_a_model_may_ask(swarm):
    swarm.join("w1")

    assert swarm.send("w1", "task_claim", token="runtime").code == "denied"


def test_denials_are_logged_under_the_sender_and_a_flood_is_counted_into_one_record(swarm):
    swarm.add("w1")
    for _ in range(limits.REFUSALS_LOGGED_PER_S + 25):
        assert swarm.send("w1", "task_post", tasks=[{"title": "mine"}]).code == "denied"
    swarm.jump(1_000)

    refused = swarm.records("refused")
    assert {record["by"] for record in refused} == {"w1"}
    assert [record.get("count") for record in refused] == [None] * limits.REFUSALS_LOGGED_PER_S + [25]


def test_an_ended_run_closes_its_sessions_and_can_only_be_read(swarm):
    swarm.post("a")
    claim = swarm.claim("w1")
    swarm.must(OPERATOR, "run_end")

    assert swarm.complete(claim).code == swarm.post("b").code == "run_ended"
    assert swarm.must("w1", "status")["ended"]
    assert swarm.state.agents["w1"].state == "left"


def test_an_agent_that_has_used_its_share_of_records_can_still_finish(swarm, monkeypatch):
    swarm.post("a")
    swarm.post("b")
    claim = swarm.claim("w1")
    monkeypatch.setattr(limits, "RECORDS", swarm.state.offset + 1)

    assert swarm.send("w1", "task_claim").code == "too_large"
    assert swarm.heartbeat("w1") == {"lost": []}
    assert swarm.complete(claim)["status"] == "done"
