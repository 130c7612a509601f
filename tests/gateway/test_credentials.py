"""Every door lets in the same spellings of a token, and turns away the same mistakes in the same words."""

import json

import pytest
import websockets

from felix_broker.wire.signing import Keys
from felix_broker.wire.tokens import expiry_s, read_token
from tests.gateway.doors import ANTHROPIC, DOORS, JOIN, OPENAI, bearer, every_door, token_of

KINDS = ("agent", "runtime", "invite", "admin")


def mistakes(run, good):
    keys, identity = run.stack.home.keys(), read_token(good)
    return [
        ("", "No token was sent"),
        ("sk-the-providers-own", "did not issue"),
        ("a.b.c", "did not issue"),
        ("é" * 5_000, "did not issue"),
        (good[:-9], "did not issue"),
        (f"{good}é", "did not issue"),
        (Keys.generate().token(identity), "did not issue"),
        (keys.broker_token(), "did not issue"),
        (keys.token(identity, expires_s=-10), "expired"),
        ("${FELIX_TOKEN}", "did not expand"),
    ]


async def turned_away(door, run, headers):
    status, answered, body = await door.post(run, headers)
    assert (status, answered["WWW-Authenticate"]) == (401, 'Bearer realm="felix"'), body
    assert answered["x-should-retry"] == ("false" if door in (ANTHROPIC, OPENAI) else None)
    return door.message_in(body)


async def frames(run, token, count=1):
    url = run.stack.running.http_url.replace("http", "ws") + "/ws"
    async with websockets.connect(url, proxy=None) as socket:
        for _ in range(count):
            await socket.send(json.dumps({"op": "open", "token": token, "run": run.name}))
        return [json.loads(await socket.recv()) for _ in range(count)]


@every_door
async def test_the_scheme_may_have_any_case_and_stray_spaces(run, door):
    token = await door.token(run)

    for spelling in ("Bearer {}", "bearer {}", "BEARER {}", "Bearer   {}  ", "Bearer\t{}", "{}"):
        assert (await door.post(run, {"Authorization": spelling.format(token)}))[0] == 200, spelling


@pytest.mark.parametrize("door", DOORS[:2], ids=lambda door: door.path)
async def test_a_token_under_another_scheme_is_no_token(run, door):
    assert "No token was sent" in await turned_away(door, run, {"Authorization": f"Basic {await door.token(run)}"})


@every_door
async def test_a_token_that_is_no_good_gets_401_and_the_reason(run, door):
    assert "No token was sent" in await turned_away(door, run, {})
    for token, reason in mistakes(run, await door.token(run)):
        assert reason in await turned_away(door, run, bearer(token))


@every_door
async def test_a_door_takes_its_own_kinds_of_token_and_names_any_other(run, door):
    for kind in KINDS:
        headers = bearer(await token_of(run, kind))
        if kind in door.kinds:
            assert (await door.post(run, headers))[0] == 200
        else:
            message = await turned_away(door, run, headers)
            assert f"the {kind} token" in message and "`agents-tool agent " in message


@pytest.mark.parametrize("ending", ["revoked", "run deleted"])
@pytest.mark.parametrize("used", [False, True])
@pytest.mark.parametrize(("door", "kind"), [pytest.param(d, k, id=f"{d.path}-{k}") for d in DOORS for k in d.kinds])
async def test_a_token_that_has_ended_gets_401(run, door, kind, used, ending):
    token = await token_of(run, kind)
    if used:
        assert (await door.post(run, bearer(token)))[0] == 200

    if ending == "run deleted":
        await run.admin.run_delete(run.name)
    elif kind == "invite":
        await run.operator.invite_revoke(read_token(token).credential)
    else:
        await run.operator.agent_revoke("the-agent")

    assert ("revoked" if ending == "revoked" else "run") in await turned_away(door, run, bearer(token))


@every_door
async def test_only_the_proxy_takes_an_api_key_and_it_looks_past_a_users_own(run, door):
    token = await door.token(run)

    if door not in (ANTHROPIC, OPENAI):
        assert "No token was sent" in await turned_away(door, run, {"x-api-key": token})
        return
    for headers in (
        {"x-api-key": token},
        {"x-api-key": token} | bearer("an.oauth.token"),
        {"x-api-key": "a.users.key"} | bearer(token),
    ):
        assert (await door.post(run, headers))[0] == 200


async def test_the_socket_judges_the_token_in_its_frame_by_the_same_rules(run):
    tokens = {kind: await token_of(run, kind) for kind in KINDS}
    wrong = [(tokens[kind], f"the {kind} token") for kind in ("runtime", "invite")]
    wrong += [(None, "No token was sent"), (tokens["agent"] + "\ud83d", "did not issue")]

    for token, reason in mistakes(run, tokens["agent"]) + wrong:
        (frame,) = await frames(run, token)
        assert (frame["code"], frame["final"], reason in frame["message"]) == ("denied", True, True), frame
    for token in (tokens["admin"], tokens["agent"], f" {tokens['agent']}\n"):
        assert [frame["op"] for frame in await frames(run, token, 2)] == ["answer"] * 2


async def test_an_agents_token_lasts_no_longer_than_its_invite(run):
    invite = (await run.operator.invite_add("worker", expires_s=600))["token"]

    _, _, joined = await JOIN.post(run, bearer(invite))

    assert expiry_s(joined["token"]) == pytest.approx(expiry_s(invite), abs=60)
