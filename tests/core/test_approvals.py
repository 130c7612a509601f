from felix_broker.core.roles import OPERATOR
from felix_broker.core.rules import Wait


def ask(swarm, name="w1", **arguments):
    swarm.add(name)
    return swarm.must(name, "approval_ask", token="runtime", **{"key": "k", "question": "rm?", **arguments})


def test_an_approval_waits_across_a_restart_and_is_decided_once(swarm):
    approval = ask(swarm, tool="shell")["id"]
    swarm.restart()
    assert isinstance(swarm.send("w1", "approval_get", token="runtime", approval=approval, wait_s=9), Wait)

    assert swarm.send(OPERATOR, "approval_decide", approval=approval, answer="maybe").code == "invalid"
    swarm.must(OPERATOR, "approval_decide", approval=approval, answer="Deny")

    assert swarm.send(OPERATOR, "approval_decide", approval=approval, answer="approve").code == "conflict"
    again = ask(swarm, "w2", tool="shell")
    assert (again["id"], again["answer"], again["decided_by"]) == (approval, "deny", OPERATOR)


def test_a_decision_is_not_taken_for_one_on_other_arguments(swarm):
    swarm.must(OPERATOR, "approval_decide", approval=ask(swarm, tool="shell")["id"], answer="approve")

    assert "answer" not in ask(swarm, tool="shell", question="rm -rf?")


def test_neither_the_asker_nor_whoever_took_over_its_task_may_decide(swarm):
    swarm.post("t")
    for name in ("asker", "heir"):
        swarm.add(name, "operator")
    approval = ask(swarm, "asker", task="t")["id"]
    swarm.claim("heir")

    for name in ("asker", "heir"):
        assert swarm.send(name, "approval_decide", approval=approval, answer="yes").code == "denied"
    assert [each["id"] for each in swarm.must(OPERATOR, "approval_list", pending=True)["approvals"]] == [approval]
