import asyncio
import base64
import json
import sys
import threading

import jwt
import pytest

from agents_run.manifest import policy
from agents_run.runner import governing
from felix_agents import Refused
from felix_broker.client.admin import Admin
from felix_broker.core.errors import Unavailable
from felix_broker.wire import bundles
from tests.policy.tenant import SEND, TOOLS, Tenant, agent, calling, new_key, signed
from tests.services.desk import reached, refusal
from tests.support.provider import Hold, Reply
from tests.support.run import eventually
from tests.support.stack import Stack


def encoded(value):
    return base64.urlsafe_b64encode(json.dumps(value).encode()).decode().rstrip("=")


async def applied(tenant, run, serial):
    async def is_logged():
        return serial in [each["serial"] for each in await tenant.records(run, "policy_applied")]

    await eventually(is_logged, f"serial {serial} applies")


def held(reply):
    return Hold(reply, threading.Event(), after=1)


async def test_an_older_an_edited_and_a_strangers_bundle_are_refused_and_the_one_in_force_stays(tenant):
    key, stranger, former = tenant.signing_key, new_key(), new_key()
    await tenant.trust(former)
    await tenant.trust(former, "policy_untrust")
    in_force = await tenant.push(5, deny=["send"])
    header, _, signature = signed(key, serial=6, deny=["send"]).split(".")
    named = {"typ": "felix-policy", "kid": in_force["key"]}
    its_own_key = {"jwk": jwt.algorithms.OKPAlgorithm.to_jwk(stranger.public_key(), as_dict=True)}
    lifted = json.dumps({"serial": 9}).encode()
    attempts = {
        "older": (signed(key, serial=4), "conflict"),
        "equal, with other rules": (signed(key, serial=5), "conflict"),
        "edited": (f"{header}.{encoded({'serial': 6})}.{signature}", "denied"),
        "a stranger's": (signed(stranger, serial=9), "denied"),
        "a stranger's, under our name": (jwt.PyJWS().encode(lifted, stranger, "EdDSA", named | its_own_key), "denied"),
        "no longer trusted": (signed(former, serial=9), "denied"),
        "unsigned": (f"{encoded(named | {'alg': 'none'})}.{encoded({'serial': 9})}.", "denied"),
        "keyed with the public key": (
            jwt.PyJWS().encode(lifted, key.public_key().public_bytes_raw(), "HS256", named),
            "denied",
        ),
        "signed for another purpose": (jwt.PyJWS().encode(lifted, key, "EdDSA", {"kid": in_force["key"]}), "invalid"),
        "with a rule that is unknown": (jwt.PyJWS().encode(b'{"serial":9,"x":1}', key, "EdDSA", named), "invalid"),
        "plain": ("serial: 9", "invalid"),
    }

    for name, (bundle, code) in attempts.items():
        with pytest.raises(Refused) as refused:
            await tenant.call("call", "policy_push", signed=bundle)
        assert refused.value.code == code, name

    assert await tenant.call("call", "policy_show") == in_force
    assert await tenant.push(5, deny=["send"]) == in_force, "a retry is no error"
    assert (await tenant.trust(op="policy_untrust"))["bundle"] == {"serial": 5, "deny": ["send"]}


async def test_check_warns_of_a_bundles_guard_that_is_not_installed(tenant):
    await tenant.push(guardrails=[{"function": "order_limt"}])
    tenant.swarm()

    [warning] = tenant.json("check", tenant.file, program="agents_run")["warnings"]

    assert "there is no guard 'order_limt'" in warning


@pytest.mark.slow
def test_the_commands_take_files_as_people_save_them_and_check_shows_the_result(tenant):
    folder = tenant.folder
    (folder / "b.yaml").write_text("\ufeffSerial: 3\r\n\r\ndeny: SEND\r\nlimits: {turns: 2, seconds: 99999}\r\n")
    public_key = tenant.json("policy", "keygen", folder / "key")["public_key"]
    tenant.json("policy", "trust", public_key)
    tenant.json("policy", "sign", folder / "b.yaml", "--key", folder / "key", "--out", folder / "b.jws")
    (folder / "b.jws").write_text(f"\ufeff{(folder / 'b.jws').read_text()}\r\n")
    tenant.swarm(agents={"a": agent(deny=["fetch"], limits={"turns": 50})})

    assert tenant.json("policy", "push", folder / "b.jws")["serial"] == 3
    checked = tenant.json("check", tenant.file, program="agents_run")

    merged = checked["manifest"]["agents"]["a"]
    assert (merged["deny"], merged["limits"], checked["policy"]["serial"]) == (["send", "fetch"], {"turns": 2}, 3)
    assert (folder / "key").stat().st_mode & 0o77 == 0
    assert "exists" in tenant.cli("policy", "keygen", folder / "key").stderr
    mistaken = tenant.cli("policy", "trust", folder / "key")
    assert "not a public key" in mistaken.stderr and "PRIVATE" not in mistaken.stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("deny: [x]", "serial: it is missing"),
        ("serial: 1\ndenny: [x]", "line 2: denny: there is no such field. Did you mean 'deny'"),
        ("- serial: 1", "a bundle is one YAML mapping"),
        ("serial: 1\nguardrails: [{function: 'mine.py:check'}]", "Name an installed plugin's guard"),
        ('serial: 1\nguardrails: [{pattern: "\\bpay\\b"}]', "Use single quotes"),
        ("serial: 1\nguardrails: [{pattern: '('}]", "not a regular expression"),
        ("serial: 1\nguardrails: [{pattern: '((a{999}){999}){999}'}]", "repeats multiply"),
        ("serial: 1\nguardrails: [{pattern: a, pii: card}]", "exactly one"),
    ],
)
def test_a_bundle_that_could_not_work_is_not_signed(tmp_path, text, cause):
    (tmp_path / "b.yaml").write_text(text)

    with pytest.raises(Refused, match=cause):
        governing.read_bundle(tmp_path / "b.yaml")


async def test_a_bundle_wins_over_the_manifest(tenant):
    await tenant.push(deny=["send"], approvals=["fetch"], limits={"tool_calls": 2, "max_tokens": 77})
    tenant.swarm(agents={"a": agent(allow=["*"], limits={"tool_calls": 50})})
    tenant.respond = calling(SEND, ("fetch", {}), ("customer", {}))

    _, asked = await tenant.deciding("approve")

    assert await tenant.calls() == [("send", "permission_denied"), ("fetch", None), ("customer", "rate_limited")]
    assert [each["tool"] for each in asked] == ["fetch"] and not tenant.sent
    assert {(each.max_tokens, "send" in each.tools) for each in tenant.provider.requests} == {(77, False)}
    assert [each["serial"] for each in await tenant.records(tenant.run, "policy_applied")] == [1]


async def test_a_bundle_reaches_a_running_swarm_even_while_a_call_awaits_its_approval(tenant):
    tenant.swarm(agents={"a": agent(approvals=["send"])})
    tenant.respond = calling(SEND)

    async with tenant.start() as swarm:
        asked = await anext(each async for each in swarm.events() if each.kind == "approval_asked")
        await tenant.push(7, deny=["send"])
        await applied(tenant, tenant.run, 7)
        await swarm.client.approval_decide(asked.record["offset"], "approve")
        await swarm.result()

    assert await tenant.calls() == [("send", "permission_denied")] and not tenant.sent


@pytest.mark.slow
async def test_a_bundle_reaches_a_turn_under_way_and_the_very_next_one(tenant):
    service = await tenant.deploy_model(files=tenant.files, agent={"tools": TOOLS})
    function = await tenant.deploy_function()
    await tenant.runner()
    hold = held(Reply(calls=[SEND]))
    tenant.respond = lambda request: Reply("Done.") if request.tool_results else hold
    turn = asyncio.create_task(tenant.turn(service, "Go"))
    await reached(hold)

    await tenant.push(deny=["send"])
    assert refusal(await tenant.post_turn(function, "Hi")) == (403, "policy_refused")
    hold.event.set()
    run = (await turn)["run"]

    assert await tenant.calls(run) == [("send", "permission_denied")] and not tenant.sent
    await applied(tenant, run, 1)
    await tenant.push(2, deny=["send"], ungoverned=["a"])
    assert (await tenant.turn(function, "Hi"))["output"] == "Hi"


async def test_tool_rules_refuse_a_command_unless_it_is_named_also_in_mid_run(tenant):
    script = "import os, time\nwhile not os.path.exists('go'): time.sleep(0.05)\nprint('done')"
    tenant.swarm(version=1, agents={"job": {"command": [sys.executable, "-c", script]}})

    with pytest.raises(Refused, match="refuses job"):
        async with tenant.start() as swarm:
            await anext(each async for each in swarm.events() if each.kind == "task_claimed")
            await tenant.push(after_untrusted={"deny": ["send"]})
            await swarm.result()

    assert (await tenant.records(tenant.run, "policy_applied"))[-1]["refuses"] == "job"
    with pytest.raises(Refused, match="refuses job"):
        await tenant.go()
    await tenant.push(2, deny=["send"], ungoverned=["job"])
    (tenant.file.parent / "go").touch()
    assert (await tenant.go()).strip() == "done"


async def test_a_runner_that_cannot_learn_the_policy_takes_no_step_until_it_can(tenant, monkeypatch):
    monkeypatch.setattr(governing, "POLL_S", 0.02)
    monkeypatch.setattr(policy, "STALE_S", 0.2)
    call, missed, is_cut_off = Admin.call, [], False

    async def unreliable(self, op, **arguments):
        if op == "policy_get" and is_cut_off:
            missed.append(op)
            raise Unavailable("No answer.")
        return await call(self, op, **arguments)

    async def has_missed(count):
        await eventually(lambda: asyncio.sleep(0, len(missed) > count), "the runner has asked in vain")

    monkeypatch.setattr(Admin, "call", unreliable)
    hold = held(Reply(calls=[SEND]))
    tenant.respond = lambda request: Reply("Done.") if request.tool_results else hold
    tenant.swarm()

    async with tenant.start() as swarm:
        await reached(hold)
        is_cut_off = True
        await tenant.push(deny=["send"])
        await has_missed(20)
        hold.event.set()
        await anext(each async for each in swarm.events() if each.kind == "model_call")
        await has_missed(len(missed) + 10)
        assert await tenant.calls() == []
        is_cut_off = False
        await swarm.result()

    assert await tenant.calls() == [("send", "permission_denied")]


@pytest.mark.slow
async def test_evals_and_forks_are_held_to_the_bundle(tenant):
    tenant.swarm()
    tenant.respond = calling(SEND)
    await tenant.go()
    before = (await tenant.records(tenant.run, "task_claimed"))[0]["offset"]
    (cases := tenant.folder / "cases.yaml").write_text("- {id: one, input: Go, must_include: [Done]}")
    await tenant.push(deny=["send"])

    fork = await asyncio.to_thread(tenant.json, "fork", tenant.run, "--at", before, program="agents_run")
    scored = await asyncio.to_thread(tenant.json, "eval", tenant.file, cases, program="agents_run")

    for run in (fork["run"], scored["cases"][0]["run"]):
        assert await tenant.calls(run) == [("send", "permission_denied")]
    assert len(tenant.sent) == 1


@pytest.mark.slow
async def test_the_policy_outlasts_a_kill_and_a_restore(own_stack, tmp_path):
    with Tenant(own_stack.home.admin_token("default"), "", tmp_path, own_stack.env) as tenant:
        in_force = await tenant.push(5, deny=["send"])
    (older := tmp_path / "older").write_text(bundles.sign(governing.Bundle(serial=4), tenant.signing_key))
    own_stack.kill_broker()
    own_stack.start()
    assert own_stack.json("policy", "show") == in_force
    own_stack.json("backup", tmp_path / "backup")

    with Stack(tmp_path) as restored:
        restored.start()
        restored.json("restore", tmp_path / "backup")
        assert "Serial 5 is in force" in restored.cli("policy", "push", older).stderr
        assert restored.json("policy", "show") == in_force
