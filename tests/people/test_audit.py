"""The audit trail says who changed what, and who was refused."""

import json
from pathlib import Path

import pytest

from felix_broker.core import limits
from tests.people.team import refusal_of


@pytest.mark.slow
async def test_each_change_has_its_author_and_none_has_a_secret(team):
    made = await team.owner.user_add("root", "admin")
    root, alice = await team.admin(made["token"]), await team.admin(await team.user("alice"))
    team.desk.token = made["token"]
    await team.desk.deploy_function(name="echo")
    key = await root.key_create("shop")
    await root.notify_add("http://127.0.0.1:9/hook?key=hidden-in-the-address", events=["rollback"])
    await alice.service_pause("echo")
    await alice.memory_add("notes", "A customer's own words.")
    await refusal_of(alice.key_revoke("shop"))
    await alice.run_delete("review")
    await root.user_revoke("alice")

    entries = await team.tool(team.desk.env, "audit")

    assert await team.audit() == [
        *[("operator", "user_add")] * 2,
        *[("root", action) for action in ("service_deploy", "key_create", "notify_add")],
        *[("alice", action) for action in ("service_pause", "memory_add", "key_revoke refused", "run_delete")],
        ("root", "user_revoke"),
    ]
    assert (entries[2]["about"], entries[2]["token"]) == ({"service": "echo", "version": 1}, made["token_id"])
    assert entries[-2]["about"] == {"run": "review"}
    assert not any(secret in json.dumps(entries) for secret in (key["key"], made["token"], "hidden", "own words"))
    assert await team.tool(team.desk.env, "audit", "--by", "Alice", "--limit", 2) == entries[-3:-1]
    assert await team.tool(team.desk.env, "audit", "--since", "1h") == entries


async def test_pages_leave_out_and_repeat_nothing(team):
    for number in range(7):
        await team.owner.key_create(f"key-{number}")
    names, cursor = [], None

    while not names or cursor is not None:
        page = await team.owner.audit_list(cursor, limit=3)
        names, cursor = names + [each["about"]["name"] for each in page], page.cursor

    assert names == [f"key-{number}" for number in reversed(range(7))]
    assert await team.owner.audit_list(since_ms=2**50) == []


async def test_what_a_refused_sender_wrote_is_short_and_stays_text(team):
    vera = await team.admin(await team.user("vera", "viewer"))

    await refusal_of(vera.call("run_delete", run="\x1b[2J\nroot  user add" + "x" * limits.KIB))

    shown = team.desk.cli("audit").stdout
    assert len(shown.splitlines()) == 3 and "\x1b" not in shown and "run delete (refused)" in shown and len(shown) < 800


def test_a_control_run_from_before_there_were_users_is_read_by_what_it_changed(idle_stack, tmp_path):
    idle_stack.start_from(Path(__file__).parent.parent / "formats/1-services", "home", tmp_path)

    entries = idle_stack.json("audit")

    assert {each["changes"][0].partition("/")[0] for each in entries} >= {"version", "key"}
    assert "changed" in idle_stack.cli("audit").stdout
