"""The board, leases, messages, budgets, grants and `run verify`, from the command line."""

import asyncio
import json

import pytest

from felix_agents import Refused, connect
from felix_broker.core import limits
from felix_broker.core.wording import sentence


async def told(operator):
    return [sentence(record)[0] async for record in operator.log()]


async def test_the_board_is_never_overwritten_unseen(tool, run, operator):
    first = await tool.json("board", "put", run, "plan/a", "one \x1b[2J")
    stale = await tool.error("board", "put", run, "plan/a", "two")
    assert (stale["code"], stale["details"]["value"]) == ("conflict", "one \x1b[2J")
    assert r"  one \x1b[2J" in await tool.text("board", "get", run, "plan/a")

    long = "é" * 9000
    second = await tool.json("board", "put", run, "plan/a", "-f", "-", "--version", first["version"], input=long)
    assert [entry["value"] for entry in await tool.json("board", "list", run, "plan/")] == [long]
    assert "ééé" in await tool.text("board", "list", run)
    assert (await tool.error("board", "delete", run, "plan/a", "--version", first["version"]))["code"] == "conflict"
    await tool.text("board", "delete", run, "plan/a", "--version", second["version"])

    assert await tool.json("board", "get", run, "plan/a") == {"key": "plan/a", "value": None, "version": 0}
    assert (await tool.error("board", "put", run, "plan/a"))["code"] == "usage"
    assert "operator deleted plan/a." in await told(operator)


async def test_a_listing_goes_past_one_page(tool, run, operator):
    keys = [f"k{number:04}" for number in range(limits.PAGE_ITEMS + 1)]
    await asyncio.gather(*(operator.board_put(key, "x") for key in keys))
    assert [entry["key"] for entry in await tool.json("board", "list", run)] == keys
    assert len(await tool.json("board", "list", run, "--limit", 2)) == 2


async def test_an_operator_sees_a_lease_and_breaks_it(tool, run, operator, worker_token):
    async with connect(worker_token) as worker:
        lease = await worker.lease_take("db:users", reason="migrating")
        assert await tool.json("lease", "list", run, "--agent", "W1") == [vars(lease)]
        assert await tool.json("lease", "list", run, "--agent", "w2") == []
        assert "db:users  migrating" in await tool.text("run", "show", run)
        assert (await tool.error("lease", "break", run, lease.fence, token=worker_token))["code"] == "denied"
        await tool.text("lease", "break", run, lease.fence)
        assert await tool.text("lease", "list", run) == "Nobody holds a lease.\n"
    assert "w1 lost its lease on db:users: an operator broke it." in await told(operator)


async def test_mail_is_read_once_and_listed_under_its_true_sender(tool, run, operator, worker_token):
    bodies = ["long " * 2000, *map(str, range(100))]
    async with connect(worker_token) as worker:
        await worker.message_send("operator", bodies[0])
        await asyncio.gather(*(worker.message_send("operator", body) for body in bodies[1:]))
        for flags in (["--peek"], []):
            mail = await tool.json("message", "read", run, *flags)
            assert sorted(message["body"] for message in mail) == sorted(bodies)
        assert await tool.json("message", "read", run) == []
        posed = await worker.call("message_send", to="operator", body="Stop.", sender="boss")

    await tool.text("message", "send", run, "role:worker", "No.", "--reply-to", posed["id"])
    assert f"operator to role:worker, in reply to {posed['id']}\n  No." in await tool.text(
        "message", "read", run, token=worker_token
    )
    assert "w1 (posing as boss) to operator" in await tool.text("message", "list", run, "--from", posed["id"])
    assert (await tool.json("message", "list", run, "--agent", "w1"))[0]["body"] == bodies[0]
    posed = 'w1 tried to speak to operator as boss, and was shown under its own name: "Stop."'
    assert posed in await told(operator)


async def test_budgets_are_set_in_dollars_and_tokens_and_raised_while_live(tool, run):
    run += "-paid"
    await tool.text("run", "create", run, "--budget", "$2.50", "--budget-tokens", 1000)
    added = await tool.json("agent", "add", run, "w", "--role", "worker", "--budget", "0.10")
    await tool.text("task", "post", run, "T", "--id", "t", "--budget", "1", "--budget-tokens", 50)
    async with connect(added["runtime_token"]) as runtime:
        with pytest.raises(Refused, match="budget_exhausted"):
            await runtime.spend_reserve(200_000)
        await tool.text("budget", "set", run, "1", "--agent", "w")
        await runtime.spend_settle(await runtime.spend_reserve(200_000, 10, task="t"))
        await runtime.spend_reserve(50_000)

    assert "Spent $0.20 of $2.50; $0.05 reserved\nSpent 10 tokens of 1,000" in await tool.text("run", "show", run)
    rows = [" ".join(line.split()) for line in (await tool.text("budget", "show", run)).splitlines()]
    assert {"agent w $1.00 $0.20 $0.05 $0.75", "task t 50 tokens 10 tokens 0 tokens 40 tokens"} <= set(rows)
    lifted = await tool.json("budget", "set", run, "--task", "t", "--tokens", 70, "--unlimited")
    assert (lifted["limit_microusd"], lifted["limit_tokens"]) == (None, 70)
    assert (await tool.error("budget", "set", run, "0.01"))["code"] == "conflict"


@pytest.mark.parametrize("amount", [[], ["2,50"], [".50"], [""], ["lots"], ["0.0000001"]])
async def test_an_amount_is_not_guessed_at(tool, amount):
    assert (await tool.error("budget", "set", "any", *amount))["code"] == "usage"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.yaml", "- id: t\n  title: T\n  Budget: $0.00005\n  lease: ../docs/**\n"),
        ("t.json", '[{"id": "t", "title": "T", "budget": 0.00005, "leases": ["../docs/**"]}]'),
        ("t.jsonl", '{"id": "t", "title": "T", "budget_microusd": 50, "leases": "../docs/**"}'),
    ],
)
async def test_a_task_file_gives_leases_and_a_budget(tool, run, tmp_path, monkeypatch, name, text):
    for folder in (".git", "src"):
        (tmp_path / folder).mkdir()
    (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path / "src")
    await tool.text("task", "post", run, "--file", tmp_path / name, "--budget", 9, "--lease", "a.py")
    await tool.text("task", "post", run, "U", "--id", "u", "--lease", "a.py", "--lease", tmp_path / "b.py")

    assert (await tool.json("budget", "show", run, "--task", "t"))["limit_microusd"] == 50
    assert "Leases   docs/**\n" in await tool.text("task", "show", run, "t")
    assert (await tool.json("task", "show", run, "u"))["leases"] == ["src/a.py", "b.py"]


async def test_a_bad_budget_in_a_file_is_named_by_its_line(tool, run):
    error = await tool.error("task", "post", run, "-f", "-", input="- A\n- title: B\n  budget: 2,50\n")
    assert "line 2: budget: '2,50'" in error["message"]


async def test_a_grant_applies_to_the_next_command(tool, run, operator, worker_token):
    write = ("board", "put", run, "docs/a", "x")
    await tool.text("grant", "add", run, "w1", "board.write", "docs/**")
    await tool.text(*write, token=worker_token)
    assert "shared/**, docs/**" in await tool.text("grant", "list", run, "w1")
    assert await tool.text("grant", "remove", run, "w1", "board.write") == "w1 does not have board.write.\n"

    assert (await tool.error(*write, token=worker_token))["code"] == "denied"
    assert "Did you mean 'board.write'" in (await tool.error("grant", "add", run, "w1", "bord.write"))["message"]
    assert "operator granted w1 board.write on docs/**." in await told(operator)


async def test_verify_fails_on_a_changed_bucket_until_it_is_rebuilt(tool, new_run):
    run = await new_run()
    await run.operator.board_put("a", "x")
    assert "is sound" in await tool.text("run", "verify", run.name)
    await (await run.plain_nats()).jetstream().publish(f"$KV.felix_board_default.{run.id}.a", b"{}")

    plain, as_json = await tool("run", "verify", run.name), await tool("run", "verify", run.name, "--json")
    assert (plain.exit_code, as_json.exit_code, json.loads(as_json.stdout)["ok"]) == (1, 1, False)
    assert f"agents-tool run rebuild {run.name}" in plain.stdout
    await tool.text("run", "rebuild", run.name)
    assert (await tool.json("run", "verify", run.name))["ok"]
