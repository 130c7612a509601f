from felix_broker.core.roles import OPERATOR


def call_a_model(swarm, claim, **facts):
    reservation = swarm.must(claim.agent, "spend_reserve", token="runtime", microusd=100, tokens=50)["id"]
    about = {"task": claim.task, "fence": claim.fence, "reservation": reservation, "model": "m"}
    return swarm.must(claim.agent, "model_call_log", token="runtime", **about, **facts)


def test_a_call_and_its_settlement_share_a_commit(swarm):
    swarm.post("t")
    claim = swarm.claim("w1")

    call_a_model(swarm, claim, microusd=40, input_tokens=7, output_tokens=2)
    assert [record["kind"] for record in swarm.commits[-1]] == ["model_call", "spend_settled"]
    call_a_model(swarm, claim, code="provider_error")

    assert [each["estimate"] for each in swarm.records("spend_settled")] == [False, True]
    budget = swarm.must(OPERATOR, "budget_get")
    assert (budget["spent_microusd"], budget["spent_tokens"], budget["reserved_microusd"]) == (140, 59, 0)


def test_the_next_attempt_gets_the_steps_but_none_that_a_superseded_worker_adds(swarm):
    swarm.post("t")
    first = swarm.claim("w1")
    call_a_model(swarm, first, microusd=1, response="one")
    swarm.must("w1", "tool_call_log", token="runtime", task="t", fence=first.fence, tool="read", result="two")
    swarm.let_lapse("w1")
    swarm.claim("w2")

    assert not call_a_model(swarm, first, microusd=1, response="late")["step"]

    steps = swarm.must("w2", "task_steps", token="runtime", task="t")["steps"]
    assert [step.get("response") or step["result"] for step in steps] == ["one", "two"]
    assert swarm.send("w1", "task_steps", token="runtime", task="t").code == "denied"
