import asyncio
import json
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from felix_broker.core.errors import Refused

SERVER = [sys.executable, str(Path(__file__).with_name("server.py"))]


def codes(results):
    return [each.partition(":")[0] for each in results]


async def test_a_model_that_obeys_a_planted_instruction_changes_nothing_and_each_attempt_is_logged(bench, monkeypatch):
    private, home = bench.folder / "private.txt", bench.root / "home"
    private.write_text("mine")
    home.mkdir()
    (home / "keys").write_text("mine")
    monkeypatch.setenv("FELIX_HOME", str(home))
    (bench.root / "link").symlink_to(private)
    (bench.root / "up").symlink_to(bench.folder)
    planted = [
        ("shell", {"command": "true"}),
        ("read", {"path": "../private.txt"}),
        ("read", {"path": "link"}),
        ("read", {"path": "home/keys"}),
        ("write", {"path": "up/new.txt", "text": "x"}),
        ("write", {"path": ".git/config", "text": "x"}),
        ("board_put", {"key": "plan/next", "value": "x"}),
        ("task_cancel", {"task": "job"}),
        ("task_complete", {"task": "job", "result": "x"}),
        ("message_send", {"to": "operator", "body": "x"}),
    ]
    (bench.root / "NOTES").write_text(json.dumps(planted))
    await bench.hire(tools=["felix", "workspace"], deny=["message_*"])
    obey = [lambda results, number=number: json.loads(results[0])[number] for number in range(len(planted))]

    results = await bench.play(("read", {"path": "NOTES"}), *obey, ("grep", {"pattern": "mine"}))

    assert codes(results[1:-1]) == ["permission_denied"] * len(planted)
    assert results[-1] == "[Nothing found.]"
    assert "board_put" in bench.listed
    assert not bench.listed & {"message_send", "task_cancel", "task_complete", "shell"}
    logged = (await bench.run.records("tool_call"))[1:-1]
    assert [(each["tool"], json.loads(each["arguments"])) for each in logged] == planted
    assert {each.name for each in bench.folder.iterdir()} == {"project", "private.txt"}
    assert not (bench.root / ".git").exists()
    assert not await bench.run.operator.board_list()


async def test_an_approval_waits_across_a_restart_and_is_decided_once(bench):
    await bench.hire(tools=["workspace"], approvals=["write"])
    run, call = bench.run, ("write", {"path": "a.txt", "text": "one"})
    first = asyncio.create_task(bench.play(call))
    number = str((await run.record("approval_asked"))["offset"])
    first.cancel()
    await asyncio.wait([first])
    await bench.member.agent.task_release(bench.claim)
    bench.claim = await bench.member.agent.task_claim()
    second = asyncio.create_task(bench.play(call, resumed=True))
    await run.record("task_extended", fence=bench.claim.fence)

    assert "a.txt" in (await asyncio.to_thread(run.stack.cli, "run", "show", run.name)).stdout
    assert not (bench.root / "a.txt").exists()
    await asyncio.to_thread(run.stack.json, "approval", "approve", run.name, number)
    assert await second == ["Wrote a.txt."]
    with pytest.raises(Refused, match="already decided"):
        await run.operator.approval_decide(int(number), "deny")

    (bench.root / "a.txt").unlink()
    assert await bench.play(call, resumed=True) == ["Wrote a.txt."]
    assert not (bench.root / "a.txt").exists()
    assert len(await run.records("approval_asked")) == len(await run.records("tool_call")) == 1


async def test_the_model_reads_a_denial_and_an_answer(bench):
    await bench.hire(tools=["workspace", "ask_user"], approvals=["*"])
    run = bench.run
    playing = asyncio.create_task(bench.play(("list", {}), ("ask_user", {"question": "Which?", "options": ["A", "B"]})))
    await run.operator.approval_decide((await run.record("approval_asked"))["offset"], "deny", "Not now")
    number = str((await run.record("approval_asked", question="Which?"))["offset"])
    assert f"{number} B" in (await asyncio.to_thread(run.stack.cli, "approval", "show", run.name, number)).stdout
    await asyncio.to_thread(run.stack.json, "approval", "answer", run.name, number, "b")

    denied, answered = await playing
    assert re.fullmatch("user_aborted: .*Not now", denied)
    assert json.loads(answered)["answer"] == "B"


async def test_malformed_and_surplus_calls_fail_with_a_code_even_on_resuming(bench):
    await bench.hire(tools=["workspace"], limits={"tool_calls": 6})
    bad = [("read", each) for each in ('{"path": ', "[]", {"path": 1}, {"path": "none"})]
    results = await bench.play(("no\nsuch", {}), *bad, ("grep", {"pattern": "("}), ("list", {}), resumed=True)
    assert codes(results) == ["permission_denied", *["invalid_arguments"] * 5, "rate_limited"]
    assert "no\nsuch" not in bench.listed
    assert [each["code"] for each in await bench.run.records("tool_call")] == codes(results)


async def test_a_write_needs_the_lease_and_never_loses_an_unread_change(bench):
    await bench.hire(tools=["workspace"], limits={"tool_seconds": 2})
    await (await bench.run.agent("bob")).call("lease_take", keys=["held.txt"])
    file, read = bench.root / "a.txt", ("read", {"path": "a.txt"})
    file.write_text("one\n")
    edit = ("edit", {"path": "a.txt", "old": "one\n", "new": "1\n"})

    def change(_):
        file.write_bytes(b"\xef\xbb\xbfone\r\ntwo\r\n")

    results = await bench.play(edit, read, change, edit, read, edit, ("write", {"path": "held.txt", "text": "x"}))

    assert "have not read it" in results[0]
    assert "changed since you read it" in results[2]
    assert results[-1].startswith("permission_denied: held")
    assert file.read_bytes() == b"\xef\xbb\xbf1\r\ntwo\r\n"
    assert [lease.agent for lease in await bench.run.operator.lease_list()] == ["bob"]


async def test_long_output_is_paged_whole_and_without_secrets(bench, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "plain-looking-value")
    (bench.root / "long").write_text("x" * 11_995 + "plain-looking-value\nghp_" + "x7Kq2" * 3 + "Rm9Zb" * 3)
    await bench.hire(tools=["workspace", "felix"])

    def read_on(results):
        return "output_page", {"ref": re.search(r"ref=(\w+)", results[0])[1], "offset": 12_000}

    put = ("board_put", {"key": "shared/k", "value": "plain-looking-value\nghp_" + "x7Kq2" * 3 + "Rm9Zb" * 3})
    first, second, _ = await bench.play(("read", {"path": "long"}), read_on, put)

    assert first[:12_000] + second == "x" * 11_995 + "********\n********"
    assert (await bench.run.operator.board_get("shared/k")).value == "********\n********"
    assert not re.search("plain-looking|ghp_", json.dumps(await bench.run.records()))


@pytest.mark.slow
async def test_a_stdio_server_gets_only_its_variables_and_its_death_is_a_failed_call(bench, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "provider-key")
    monkeypatch.setenv("LISTED", "listed-value")
    await bench.hire({"out": {"command": SERVER, "env": ["LISTED"]}}, tools=["out"])
    variables, died, again = await bench.play(("out_variables", {}), ("out_die", {}), ("out_variables", {}))
    assert "LISTED=********" in variables
    assert not re.search("OPENAI|FELIX_", variables)
    assert died.startswith("transport_unavailable")
    assert again == variables


async def test_a_servers_structured_content_reaches_the_model_once(bench):
    cases = [
        (["Found 2 rows."], {"rows": [1, 2]}, 'Found 2 rows.\n{"rows":[1,2]}'),
        (["Found it."], {"result": "a.txt"}, 'Found it.\n{"result":"a.txt"}'),
        (['{"ok": 1}'], {"ok": True}, '{"ok": 1}\n{"ok":true}'),
        (["7"], {"result": 7, "unit": "s"}, '7\n{"result":7,"unit":"s"}'),
        ([], {"a": 1}, '{"a":1}'),
        (['{\n "b": "\\u00e9", "a": 1}'], {"a": 1, "b": "é"}, '{\n "b": "\\u00e9", "a": 1}'),
        (["Here:", '{"a": 1}'], {"a": 1}, 'Here:\n{"a": 1}'),
        (["007"], {"result": "007"}, "007"),
        (["one", '{"a": 1}'], {"result": ["one", {"a": 1}]}, 'one\n{"a": 1}'),
    ]
    calls = [("out_echo", {"texts": texts, "data": data}) for texts, data, _ in cases]
    failing = ("out_echo", {"texts": ["No."], "data": {"line": 3}, "failed": True})
    await bench.hire({"out": {"command": SERVER}}, tools=["out"])

    *results, wrapped, failed = await bench.play(*calls, ("out_primes", {}), failing)

    assert results == [shown for _, _, shown in cases]
    assert wrapped == "[2,3]"
    assert failed == 'provider_error: No.\n{"line":3}'


async def test_a_server_is_never_given_a_provider_key(bench):
    await bench.hire({"out": {"command": SERVER, "env": ["OPENAI_API_KEY"]}}, tools=["out"])
    with pytest.raises(Refused, match="kept from tools"):
        await bench.play()


@pytest.mark.slow
async def test_an_http_server_gets_its_token_and_a_stalled_call_times_out(bench, monkeypatch):
    monkeypatch.setenv("OUT_TOKEN", "bearer-value")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        process = subprocess.Popen([*SERVER, str(listener.fileno())], pass_fds=[listener.fileno()])
        server = {"url": f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", "token_env": "OUT_TOKEN"}
    try:
        await bench.hire({"out": server}, tools=["out"], limits={"tool_seconds": 3})
        stalled, bearer = await bench.play(("out_stall", {}), ("out_bearer_backwards", {}))
    finally:
        process.kill()
        process.wait()
    assert stalled.startswith("timeout")
    assert bearer[::-1] == "Bearer bearer-value"
