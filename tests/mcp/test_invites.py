"""Many windows share one invite, and each is an agent of its own."""

import asyncio
import json
import secrets
import urllib.error
import urllib.request

import nats.errors
import pytest

from felix_agents import Refused, connect
from tests.mcp.host import Host


@pytest.fixture
def window(tmp_path):
    hosts = []

    def open_window(token_file):
        hosts.append(Host(token_file, tmp_path))
        return hosts[-1]

    yield open_window
    for host in hosts:
        host.close()


def invited(stack):
    run = stack.json("run", "create", f"windows-{secrets.token_hex(4)}")["run"]
    return run, stack.json("agent", "invite", run, "--role", "worker")["token_file"]


@pytest.mark.slow
def test_two_windows_from_one_config_are_two_agents_and_a_restarted_one_keeps_its_name_and_mail(stack, window):
    run, token_file = invited(stack)
    stack.json("task", "post", run, "t", "--id", "t")
    first, second = window(token_file), window(token_file)
    names = [each.call("status")["name"] for each in (first, second)]
    assert sorted(names) == ["worker-1", "worker-2"]
    assert first.call("task_claim")["task"] == "t"
    stack.json("message", "send", run, names[0], "for the first only")

    assert second.refusal("task_complete", task="t", result="not mine").startswith("denied")
    assert second.call("message_read")["messages"] == []
    first.close()
    again = window(token_file)
    assert again.call("status")["name"] == names[0]
    assert [each["body"] for each in again.call("message_read")["messages"]] == ["for the first only"]


@pytest.mark.slow
def test_after_a_reboot_a_window_brings_the_stack_up(own_stack, window):
    _, token_file = invited(own_stack)
    own_stack.kill_broker()

    assert window(token_file).call("status")["name"] == "worker-1"
    assert own_stack.running is not None


async def test_an_invite_has_a_limit_and_a_slot_prefers_its_folder(run, tmp_path, monkeypatch):
    token = (await run.operator.invite_add("planner", max_agents=2, prefix="lead"))["token"]
    async with connect(token) as first:
        monkeypatch.chdir(tmp_path)
        async with connect(token) as second:
            with pytest.raises(Refused, match="2 agents are all taken"):
                await run.connect(token)

    assert (first.name, second.name) == ("lead-1", "lead-2")
    assert (await (await run.connect(token)).status())["name"] == "lead-2"


async def test_a_revoked_agents_slot_is_passed_over_and_a_revoked_invite_gives_nothing(run):
    invite = await run.operator.invite_add("worker")
    async with connect(invite["token"]):
        await run.operator.agent_revoke("worker-1")
    successor = await run.connect(invite["token"])
    assert successor.name == "worker-2"

    await run.operator.invite_revoke(invite["invite"])

    with pytest.raises(Refused, match="revoked"):
        await successor.status()
    with pytest.raises(Refused, match="invite was revoked"):
        await run.connect(invite["token"])


async def test_an_invite_is_good_only_at_the_gateway_and_only_an_invite_is_good_there(run):
    invite, key = (await run.operator.invite_add("worker"))["token"], secrets.token_hex(32)

    def redeem(token, body):
        headers = {"Authorization": f"Bearer {token}"}
        request = urllib.request.Request(f"{run.stack.running.http_url}/join", body.encode(), headers)
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
                return json.load(response)
        except urllib.error.HTTPError as error:
            with error:
                return error.code

    async def quietly(error):
        pass

    with pytest.raises(nats.errors.Error, match="Authorization Violation"):
        await run.plain_nats(invite, error_cb=quietly)
    body = json.dumps({"slot": key})
    assert [await asyncio.to_thread(redeem, token, body) for token in ("junk", await run.token("w"))] == [401, 401]
    assert [await asyncio.to_thread(redeem, invite, bad) for bad in ("", "[]", '{"slot": "short"}')] == [400] * 3
    assert (await asyncio.to_thread(redeem, invite, body)).keys() == {"name", "role", "token"}
    assert key not in json.dumps(await run.records())
