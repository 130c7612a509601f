"""A shell can change any file that it may write, so its agent leases them all."""

import pytest

from tests.sandbox.conftest import MODEL
from tests.support.provider import Reply
from tests.support.run import eventually

ADD_ONE = "n=$(cat count); sleep .2; echo $((n + 1)) >count"
MEET = "touch {0}/here; until [ -e a/here -a -e b/here ]; do sleep .01; done"


def pair(shop, command, grants=lambda name: {}):
    agents = {
        name: {"model": MODEL, "tools": ["shell"], "prompt": f"<{name}>", "grants": grants(name)} for name in "ab"
    }
    shop.write(pattern="parallel", agents=agents)

    def respond(request):
        call = ("exec", {"command": command.format("a" if "<a>" in request.system else "b")})
        return Reply(request.tool_results[0]) if request.turn else Reply(calls=[call])

    shop.provider(respond)


async def test_two_shells_in_one_workspace_take_turns(shop):
    (shop.project / "count").write_text("0")
    pair(shop, ADD_ONE)

    await shop.go("Add one.")

    assert (shop.project / "count").read_text() == "2\n"
    kinds = [each["kind"] for each in await shop.records() if each["kind"] in ("lease_taken", "lease_released")]
    assert kinds == ["lease_taken", "lease_released"] * 2
    assert "a and b will take turns" in shop.cli("check", shop.file).stderr


async def test_commands_take_turns_if_they_ask_to(shop):
    (shop.project / "count").write_text("0")
    command = ["sh", "-c", f'cd "$FELIX_WORKSPACE"; {ADD_ONE}']
    shop.write(pattern="parallel", agents={"a": {"command": command, "count": 3, "sandbox": {"lease": True}}})

    await shop.go("Add one.")

    assert (shop.project / "count").read_text() == "3\n" and len(await shop.records("lease_taken")) == 3
    assert "will take turns" in shop.cli("check", shop.file).stderr


async def test_shells_with_folders_of_their_own_work_at_once(shop):
    pair(shop, MEET, lambda name: {"lease.take": [f"{name}/**"]})

    assert (await shop.go("Meet.")).count("[Exit code 0.]") == 2
    assert "take turns" not in shop.cli("check", shop.file).stderr


@pytest.mark.parametrize("keys", [{}, {"keys": ["**"]}])
async def test_a_model_cannot_give_up_the_lease_that_its_shell_runs_under(shop, keys):
    shop.hire("shell", "felix")

    await shop.play(("lease_release", keys), ("exec", {"command": "true"}))

    kinds = [each["kind"] for each in await shop.records() if each["kind"] in ("lease_released", "tool_call")]
    assert kinds == ["tool_call", "tool_call", "lease_released"]


async def test_a_shell_whose_lease_is_broken_takes_it_again_before_it_goes_on(shop):
    shop.hire("shell")
    shop.script(("exec", {"command": "touch began; until [ -e go ]; do sleep .01; done"}))

    async def taken(times):
        return (shop.project / "began").exists() and len(await shop.records("lease_taken")) == times

    async with shop.start("Go.") as swarm:
        await eventually(lambda: taken(1), "it runs")
        operator = await shop.operator()
        await operator.lease_break((await shop.records("lease_taken"))[0]["offset"])
        await eventually(lambda: taken(2), "it is taken again")
        (shop.project / "go").touch()
        assert (await swarm.result()).output == "Done."
