from felix_broker.core import attention, runs
from felix_broker.core.roles import OPERATOR

MINUTE_MS = 60_000


def reasons(swarm):
    return attention.reasons(runs.describe_run(swarm.state), swarm.now_ms, 10 * MINUTE_MS)


def alerts(swarm):
    return [alert.event for alert in swarm.state.alerts]


def test_an_approval_waits_until_it_is_decided_or_its_task_no_longer_needs_it(swarm):
    swarm.post("a")
    swarm.claim("w1")
    approval = swarm.must("w1", "approval_ask", token="runtime", key="k", tool="exec", task="a")["id"]
    assert reasons(swarm) == ["approval"]

    swarm.cancel("a")
    assert reasons(swarm) == [] == swarm.must(OPERATOR, "approval_list", pending=True)["approvals"]
    swarm.requeue("a")
    assert reasons(swarm) == ["approval"]
    swarm.must(OPERATOR, "approval_decide", approval=approval, answer="deny")
    assert (reasons(swarm), alerts(swarm)) == ([], ["approval"])


def test_only_a_question_to_an_operator_waits_for_a_person(swarm):
    swarm.add("w1")
    swarm.add("w2")
    swarm.add("boss", "operator")
    for to, ask in (("w2", True), ("*", True), ("boss", False)):
        swarm.must("w1", "message_send", to=to, ask=ask)
    assert reasons(swarm) == []

    question = swarm.must("w1", "message_send", to="boss", ask=True)["id"]
    assert reasons(swarm) == ["question"]
    swarm.must("boss", "message_send", to="w1", reply_to=question)
    assert reasons(swarm) == []


def test_an_agent_cannot_flood_a_person_with_questions(swarm):
    swarm.add("w1")
    asked = [swarm.must("w1", "message_send", to=OPERATOR, ask=True)["id"] for _ in range(50)]
    assert (len(alerts(swarm)), runs.describe_run(swarm.state)["waiting"]["questions"]) == (10, 50)

    for question in asked * 2:
        swarm.must(OPERATOR, "message_send", to="w1", reply_to=question)
    swarm.must("w1", "message_send", to=OPERATOR, ask=True)
    assert len(alerts(swarm)) == 11


def test_a_budget_needs_a_person_until_it_is_set_or_the_refused_agent_goes_on(swarm):
    swarm.add("w1")
    swarm.add("w2")
    swarm.must(OPERATOR, "budget_set", microusd=100)

    def reserve(agent, microusd):
        return swarm.send(agent, "spend_reserve", token="runtime", microusd=microusd)

    reserve("w1", 500)
    reserve("w2", 1)
    assert reasons(swarm) == ["budget"]
    reserve("w1", 1)
    assert reasons(swarm) == []
    reserve("w1", 500)
    reserve("w2", 500)
    swarm.must(OPERATOR, "budget_set", microusd=1_000)
    assert (reasons(swarm), alerts(swarm)) == ([], ["budget", "budget"])


def test_a_run_is_stalled_when_work_waits_and_only_work_counts_as_moving(swarm):
    swarm.post("a", timeout_s=100_000)
    claim = swarm.claim("w1")
    swarm.advance(11 * MINUTE_MS)
    assert reasons(swarm) == []

    swarm.post("b")
    swarm.advance(9 * MINUTE_MS)
    swarm.must("w1", "message_send", to=OPERATOR)
    swarm.join("w2")
    assert reasons(swarm) == []
    swarm.advance(MINUTE_MS)
    assert reasons(swarm) == ["stalled"]
    swarm.about(claim, "task_extend", note="Half way.")
    assert reasons(swarm) == []


def test_stuck_work_stalls_a_run_and_an_ended_run_needs_nobody(swarm):
    swarm.post("a")
    swarm.post("b", after="a")
    swarm.fail(swarm.claim("w1"), retry=False)
    swarm.advance(10 * MINUTE_MS)
    assert reasons(swarm) == ["dead", "stalled"]

    swarm.must(OPERATOR, "run_end")
    assert (reasons(swarm), alerts(swarm)) == ([], ["dead", "finished"])
