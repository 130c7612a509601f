from felix_broker.core.roles import OPERATOR


def test_an_invites_agents_share_its_budget(swarm):
    invite = swarm.must(OPERATOR, "invite_add", role="worker", budget_microusd=100)["invite"]
    first, second = (swarm.redeem(invite, slot) for slot in "ab")

    swarm.must(first, "spend_reserve", token="runtime", microusd=60)

    assert swarm.send(second, "spend_reserve", token="runtime", microusd=60).details["scope"] == f"invite/{invite}"
    swarm.must(OPERATOR, "budget_set", invite=invite, microusd=120)
    swarm.must(second, "spend_reserve", token="runtime", microusd=60)


def test_a_slot_gives_the_same_agent_again_and_a_name_that_is_taken_is_passed_over(swarm):
    swarm.add("worker-1")
    invite = swarm.must(OPERATOR, "invite_add", role="worker")["invite"]

    assert [swarm.redeem(invite, slot) for slot in "aba"] == ["worker-2", "worker-3", "worker-2"]
