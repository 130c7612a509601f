"""Every token can be listed and revoked, which closes its connections."""

import asyncio
import json
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import httpx2
import nats
import pytest

from felix_agents import connect, connect_admin
from tests.people.team import Team, following, on_nats, refusal_of, until_closed
from tests.services.desk import Desk, path_of, refusal
from tests.support.run import eventually

FORMATS = Path(__file__).parent.parent / "formats"


async def is_shut_out(url, token):
    try:
        async with on_nats(url, token):
            return False
    except nats.errors.Error as error:
        return "authorization violation" in str(error).lower()


@pytest.mark.slow
async def test_tokens_of_every_kind_are_listed_and_revoked_by_their_ids(team, stack):
    env, owner = team.desk.env, ("--tenant", team.tenant)
    alice = await team.tool(env, "user", "add", "alice", "--role", "Operator")
    admin = await team.tool(stack.env, "admin-token", "--note", "CI", *owner)
    address = await team.tool(stack.env, "view", "review", *owner)
    views, key = await team.owner.run_views("review"), await team.desk.key("shop")
    worker, invite = await team.operator.agent_add("w1", "worker"), await team.operator.invite_add("worker")
    in_address = dict(parse_qsl(urlsplit(address["url"]).fragment))["token"]

    listed = await team.tool(env, "token", "list") + await team.tool(env, "token", "list", "--run", "review")

    kinds = {each["id"]: each["kind"] for each in listed}
    assert list(kinds.values()) == ["user", "admin", "viewer", "views", "key", "agent", "invite"]
    assert (listed[0]["user"], listed[1]["note"], listed[2]["run"]) == ("alice", "CI", "review")
    assert not any(secret in json.dumps(listed) for secret in (alice["token"], admin["token"], key))
    for token_id in kinds:
        assert (await team.tool(env, "token", "revoke", token_id))["revoked"]
    for token in (alice["token"], admin["token"], key):
        assert (await team.desk.request("GET", "/v1/models", token=token)).status_code == 401
    for token in (in_address, worker["token"]):
        assert (await team.desk.request("POST", "/api/v1/runs/review/status", token=token)).status_code == 401
    assert (await team.desk.request("POST", "/join", {"slot": "s" * 16}, invite["token"])).status_code == 401
    await eventually(lambda: is_shut_out(stack.running.nats_url, views["token"]), "NATS refuses the views' credential")
    assert await team.tool(env, "token", "list") == []
    assert len(await team.tool(env, "token", "list", "--all")) == 5


async def test_a_token_that_has_got_out_is_revoked_by_presenting_whatever_holds_it(team):
    alice, views = await team.user("alice"), await team.owner.run_views("review")
    replaced = (await team.operator.agent_add("w1", "worker"))["token"]
    worker = (await team.operator.agent_rotate("w1"))["token"]

    async def revoke(text):
        return await team.tool(team.desk.env, "token", "revoke", "-", input=text)

    assert "replaced" in (await revoke(replaced))["error"]["message"]
    assert not (await team.operator.agent_list())[0]["revoked"]
    texts = [f"\ufeffhttp://felix/#run=review&token={alice}\r\n", views["creds"], worker, f" {await team.desk.key()}\n"]
    assert [(await revoke(each))["kind"] for each in texts] == ["user", "views", "agent", "key"]
    assert "did not issue" in (await revoke(alice[:-4] + "AAAA"))["error"]["message"]


async def test_another_tenants_admin_cannot_revoke_a_token(team, stack):
    made = await team.owner.user_add("alice", "admin")
    stranger = await team.admin(stack.home.admin_token("strangers"))

    assert (await refusal_of(stranger.token_revoke(made["token"]))).code == "invalid"
    assert (await refusal_of(stranger.token_revoke(made["token_id"]))).code == "not_found"
    assert await (await team.admin(made["token"])).run_list()


@pytest.mark.parametrize("what", ["token", "user"])
async def test_revoking_closes_every_connection_and_takes_along_what_was_made_from_it(team, stack, what):
    desk, url, made = team.desk, stack.running.nats_url, await team.owner.user_add("alice", "admin")
    await desk.deploy_function(name="echo")
    others_turn, alice = await desk.turn("echo", "Hi.", wait=False), await team.admin(made["token"])
    child, views, in_run = await alice.token_create(), await alice.run_views("review"), await team.enter(made["token"])
    runners, bob = (await alice.call("runner_token"))["token"], (await alice.user_add("bob", "viewer"))["token"]
    tokens = [made["token"], child["token"], views["token"], in_run.token, runners]
    clients = [await team.enter_async_context(on_nats(url, each)) for each in tokens]
    sockets = [await team.enter_async_context(following(desk.url, each, "review")) for each in (tokens[1], tokens[3])]
    events = await team.enter_async_context(desk.events("GET", f"{path_of(others_turn)}/events", token=child["token"]))
    await anext(events)
    on_the_wire = asyncio.create_task(refusal_of(in_run.board_get("never", wait_s=100)))
    await in_run.board_put("ready", "Yes.")
    asked = {"key": "never", "wait_s": 100}
    over_http = asyncio.create_task(desk.request("POST", "/api/v1/runs/review/board_get", asked, made["token"]))
    await desk.request("GET", "/v1/models", token=made["token"])

    await (team.owner.token_revoke(made["token_id"]) if what == "token" else team.owner.user_revoke("alice"))

    for call in (alice.run_list(), in_run.board_put("late", "No.")):
        assert "revoked" in (await refusal_of(call)).message
    assert "revoked" in (await on_the_wire).message and refusal(await over_http) == (401, "denied")
    for last_frame in sockets:
        assert (await last_frame()).items() >= {"code": "denied", "final": True}.items()
    with pytest.raises(httpx2.RemoteProtocolError):
        [each async for each in events]
    await asyncio.gather(*map(until_closed, clients))
    assert [await is_shut_out(url, each) for each in (*tokens, bob)] == [True] * 5 + [False]
    assert await (await team.admin(bob)).run_list() and (await team.operator.board_get("late")).value is None


async def test_a_user_revokes_their_own_tokens_and_no_others(team):
    alice, bob = [await team.owner.user_add(name, "operator") for name in ("alice", "bob")]
    hers = await team.admin(alice["token"])

    assert [each["id"] for each in await hers.token_list()] == [alice["token_id"]]
    assert (await refusal_of(hers.token_revoke(bob["token_id"]))).details["role"] == "admin"
    assert (await hers.token_revoke(alice["token_id"]))["revoked"]
    assert (await team.desk.request("DELETE", f"/api/v1/tokens/{bob['token_id']}", token=bob["token"])).is_success


async def test_the_first_releases_tokens_work_until_they_are_presented(idle_stack):
    idle_stack.unpack(FORMATS / "1/home.tar.gz")
    running, old = idle_stack.start(), json.loads((FORMATS / "14fc8ea/tokens.json").read_text())
    url, views, worker = running.nats_url, old["views"], (idle_stack.home.path / "w1.token").read_text()
    async with (
        connect_admin(old["admins"][0], url=url) as leaked,
        connect_admin(old["admins"][1], url=url) as kept,
        connect(await leaked.operator_token("kept"), join=False) as made_from_it,
        connect(old["operators"][1], url=url, join=False) as operator,
        following(running.http_url, old["operators"][1], "kept") as last_frame,
        on_nats(url, views["token"], inbox_prefix=views["inbox_prefix"]) as reader,
    ):
        board = await reader.jetstream(prefix=views["api_prefix"]).key_value(views["buckets"]["board"])
        assert await board.get(f"{views['run_id']}.docs/a") and await operator.board_put("still", "Works.")
        assert await kept.token_list() == []

        revoked = [await kept.token_revoke(each) for each in (old["admins"][0], old["operators"][0], views["token"])]

        assert [(each["kind"], each["run"]) for each in revoked] == [
            ("unrecorded", run) for run in (None, "kept", None)
        ]
        for call in (leaked.run_list(), made_from_it.status(), operator.status()):
            assert "revoked" in (await refusal_of(call)).message
        assert (await last_frame())["final"]
        await until_closed(reader)
        for token in (await kept.operator_token("kept"), worker):
            async with connect(token, url=url, join=False) as client:
                assert (await client.board_get("still")).value == "Works."
    assert idle_stack.json("run", "verify", "kept")["ok"]


@pytest.mark.slow
async def test_a_revocation_outlasts_a_kill_and_a_restore(own_stack, tmp_path):
    with Desk(own_stack.home.admin_token("default"), own_stack.running.http_url, tmp_path, own_stack.env) as desk:
        async with Team(desk) as team:
            await desk.deploy_function(name="echo")
            gone, stays = await team.user("gone", "admin"), await team.user("stays", "admin")
            await team.owner.user_revoke("gone")
            trail = await team.audit()

        async def only_one_gets_in():
            statuses = [(await desk.request("GET", "/v1/models", token=each)).status_code for each in (gone, stays)]
            assert statuses == [401, 200]
            await eventually(lambda: is_shut_out(own_stack.running.nats_url, gone), "NATS has been told again")

        own_stack.json("backup", tmp_path / "backup")
        own_stack.kill_broker()
        own_stack.start()
        await only_one_gets_in()

        own_stack.stop()
        own_stack.home.store.rename(tmp_path / "lost")
        own_stack.start()
        remote = own_stack.json("admin-token")
        restored = [own_stack.json("restore", tmp_path / "backup", env={"FELIX_TOKEN": remote["token"]}) for _ in "ab"]

        await only_one_gets_in()
        assert [each["services"] for each in restored] == [True, False]
        assert [each["service"] for each in own_stack.json("service", "list")] == ["echo"]
        assert remote["id"] in [each["id"] for each in own_stack.json("token", "list")]
        after = [(each["by"], each["action"]) for each in own_stack.json("audit")]
        assert after[: len(trail)] == trail
        assert [action for _, action in after[len(trail) :]][:3] == ["token_create", "run_import", "control_restore"]
