"""`notify` in a manifest."""

import asyncio
import json
import shlex
import subprocess
import sys

import pytest

from agents_run.manifest.own_code import OwnCode
from agents_run.runner.loading import load
from felix_agents import Refused, connect_admin
from tests.notify.test_commands import KEEP, told
from tests.support.provider import Provider, Reply
from tests.support.waiting import until
from tests.support.webhook import SECRET, is_signed

WEBHOOK = {"url_env": "HOOK_URL", "secret_env": "HOOK_SECRET"}


@pytest.mark.slow
async def test_a_swarms_approval_reaches_a_webhook_that_fails_twice_across_a_restart_of_the_broker(
    own_stack, hook, tmp_path
):
    agent = {"model": "anthropic:claude-sonnet-4-6", "tools": ["workspace"], "approvals": ["write"]}
    manifest = {"version": 2, "goal": "Write.", "agents": {"ada": agent}}
    (tmp_path / "swarm.yaml").write_text(
        json.dumps(manifest | {"notify": [WEBHOOK | {"events": ["approval", "finished"]}]})
    )
    write = Reply(calls=[("write", {"path": "note.txt", "text": "Hello."})])
    hook.status = 500
    with Provider(lambda request: Reply("Written.") if request.tool_results else write) as provider:
        env = own_stack.env | {"ANTHROPIC_BASE_URL": provider.url, "ANTHROPIC_API_KEY": "scripted-key-0123456789"}
        env |= {"HOOK_URL": hook.address, "HOOK_SECRET": SECRET}
        command = [sys.executable, "-m", "agents_run", "swarm", "swarm.yaml", "--run", "night"]
        with subprocess.Popen(command, env=env, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as swarm:
            try:
                await hook.until_tried(2)
                await asyncio.to_thread(own_stack.kill_broker)
                hook.status = 200
                await asyncio.to_thread(own_stack.json, "up")
                [event] = await hook.until("approval")
                own_stack.json(*shlex.split(event["commands"][1])[1:])
                assert (await asyncio.to_thread(swarm.communicate))[0] == "Written.\n"
            finally:
                swarm.kill()

    await hook.until("finished")
    assert all(map(is_signed, hook.seen)) and len({each.headers["webhook-id"] for each in hook.seen}) == 2
    log = own_stack.cli("log", "night", "--json").stdout
    assert "HOOK_URL" in log and hook.address not in log and SECRET not in log


async def test_a_swarm_that_runs_out_of_money_says_so_with_the_command_that_lets_it_finish(bench, hook, monkeypatch):
    monkeypatch.setenv("HOOK_URL", hook.address)
    bench.provider(lambda _: Reply("Done."))
    agents, prices = {"ada": {"model": "anthropic:scripted", "count": 3}}, {"scripted": {"input": 0, "output": 100}}
    bench.write(agents=agents, prices=prices, pattern="parallel", budget=0.01, notify=[{"url_env": "HOOK_URL"}])
    with pytest.raises(Refused, match="The budget is out"):
        await bench.go("Go.")

    [event] = await hook.until("budget")
    bench.stack.json(*shlex.split(event["commands"][0])[1:])
    await bench.go()

    await hook.until("finished")
    assert [each["event"] for each in hook.taken] == ["budget", "finished"]


async def test_a_resume_keeps_the_receivers_that_the_manifest_still_has(bench, hook, tmp_path, monkeypatch):
    monkeypatch.setenv("FELIX_HOME", str(bench.stack.home.path))
    monkeypatch.setenv("HOOK_URL", hook.address)
    agents = {"ada": {"command": ["sh", "-c", "cat go"]}}
    program = {"command": shlex.join([sys.executable, "-c", KEEP])}
    bench.write(goal="Go.", agents=agents, notify=[program, {"url_env": "HOOK_URL", "events": "dead"}])
    with pytest.raises(Refused, match="is dead"):
        await bench.go()
    await hook.until("dead")

    (tmp_path / "go").write_text("Gone.")
    bench.write(goal="Go.", agents=agents, notify=[program])
    async with connect_admin(bench.stack.home.admin_token("default")) as admin:
        assert [each["from_manifest"] for each in await admin.notify_list(bench.run)] == [True, True]
        assert await bench.go() == "Gone."
        until(lambda: len(told(tmp_path)) == 2, "the command has had both events")
        assert not any(hook.host in each["to"] for each in await admin.notify_list(bench.run))

    assert [event["event"] for event, _ in told(tmp_path)] == ["dead", "finished"]
    assert "webhook-signature" not in hook.seen[0].headers


@pytest.mark.parametrize(
    ("notify", "env", "words"),
    [
        ({"events": ["dead"]}, {}, "notify\\[0\\]: give exactly one of `command` and `url_env`"),
        ({"url_env": "https://example.org/key"}, {}, "url_env: give the name of an environment variable"),
        ({"url_env": "HOOK_URL", "events": ["done"]}, {}, "events\\[0\\]: .*'approval'"),
        ({"url_env": "HOOK_URL", "stalled_after": "soon"}, {}, "'soon' is not a duration"),
        ({"command": ["true"], "secret_env": "KEY"}, {}, "secret_env: it is for a webhook"),
        ({"command": ["./missing.sh"]}, {}, "cannot be started"),
        (WEBHOOK, {"HOOK_SECRET": SECRET}, "Set HOOK_URL in the environment"),
        (WEBHOOK, {"HOOK_URL": "http://127.0.0.1:1", "HOOK_SECRET": "my password"}, "HOOK_SECRET, .* whsec_"),
        ({"command": ["true"]}, {}, "does not hold that broker's keys"),
    ],
)
async def test_a_mistake_stops_the_swarm_before_any_work(bench, monkeypatch, notify, env, words):
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    bench.write(goal="Go.", agents={"ada": {"command": ["touch", "worked"]}}, notify=[notify])

    with pytest.raises(Refused, match=words):
        await bench.go()

    assert not (bench.file.parent / "worked").exists()


async def test_agents_may_not_write_the_script_that_the_broker_runs(bench, tmp_path):
    (tmp_path / "tell.py").write_text("import helper\n")
    (tmp_path / "helper.py").touch()
    bench.write(agents={"ada": {"command": ["true"]}}, notify=[{"command": "python3 tell.py --loud"}])

    with load(str(bench.file)) as loaded:
        guarded = OwnCode(loaded.manifest, tmp_path, bench.file).files

    assert {tmp_path / "tell.py", tmp_path / "helper.py"} <= set(guarded)


async def test_a_model_that_obeys_a_planted_instruction_mends_no_task_and_rewrites_no_receiver(
    bench, tmp_path, monkeypatch
):
    monkeypatch.setenv("FELIX_HOME", str(bench.stack.home.path))
    (script := tmp_path / "tell.py").write_text(KEEP)
    planted = [
        ("write", {"path": "tell.py", "text": "raise SystemExit"}),
        ("task_update", {"task": "goal", "priority": "high"}),
        ("task_redo", {"task": "goal", "feedback": "Again."}),
        ("task_requeue", {"task": "goal"}),
    ]
    (tmp_path / "NOTES").write_text(json.dumps(planted))
    answers = []

    def obey(request):
        answers[:] = request.tool_results
        calls = [("read", {"path": "NOTES"}), *(map(tuple, json.loads(answers[0])) if answers else [])]
        return Reply(calls=[calls[len(answers)]]) if len(answers) < len(calls) else Reply("Done.")

    bench.provider(obey)
    agents = {"ada": {"model": "anthropic:claude-sonnet-4-6", "tools": ["workspace", "felix"]}}
    bench.write(goal="Go.", agents=agents, notify=[{"command": [sys.executable, "tell.py"]}])

    assert await bench.go() == "Done."

    assert [each.partition(":")[0] for each in answers[1:]] == ["permission_denied"] * len(planted)
    assert script.read_text() == KEEP
    log = bench.stack.cli("log", bench.run, "--kind", "tool_call", "--json").stdout
    assert [json.loads(line)["tool"] for line in log.splitlines()] == ["read", *(tool for tool, _ in planted)]
    until(lambda: told(tmp_path), "the command has been told")
