import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from tests.services.desk import Desk, refusal
from tests.support.run import eventually


@pytest.mark.slow
async def test_a_backup_brings_back_versions_keys_threads_and_the_days_spending(own_desk, own_stack, tmp_path):
    daily = {"budget": 0.1, "service": {"daily_budget": 1}}
    await own_desk.deploy_model("support", schedules=[{"name": "n", "cron": "@yearly", "input": "Go"}], **daily)
    await own_desk.runner()
    key, revoked = await own_desk.key("app"), await own_desk.key("old")
    await own_desk.call("key_revoke", "old")
    first = await own_desk.turn("support", "Long ago. " * 1_000, key, thread="t")
    await own_desk.until_counted("support", 1)
    own_desk.json("backup", tmp_path / "backup")

    with Desk(own_stack.home.admin_token(own_desk.tenant), own_stack.running.http_url, tmp_path, own_stack.env) as desk:
        desk.json("restore", tmp_path / "backup")
        await desk.runner()
        second = await desk.turn("support", "And now?", key, thread="t")

        assert (second["run"], second["turn"]) == (first["run"], 2)
        assert desk.provider.requests[-1].texts[0] == "Long ago. " * 1_000
        assert refusal(await desk.post_turn("support", "Hello", revoked)) == (401, "denied")
        assert (await desk.until_counted("support", 2))["microusd"] == 220
        assert len(await desk.call("schedule_list")) == 1
        await desk.verify(first["run"])
        desk.json("restore", tmp_path / "backup")
        assert (await desk.turn("support", "Still?", key, thread="t"))["turn"] == 3


@pytest.mark.slow
async def test_a_restore_does_not_make_up_for_a_firing_from_before_it(own_desk, own_stack, tmp_path):
    await own_desk.runner()
    soon = datetime.now(UTC) + timedelta(seconds=4)
    once = {"name": "once", "cron": f"{soon.second or 1} {soon.minute} {soon.hour} * * *", "input": "Go"}
    service = await own_desk.deploy_function(schedules=[once])
    await own_desk.until_counted(service, 1)
    await own_desk.call("thread_delete", (await own_desk.call("thread_list", service))[0]["run"])
    own_desk.json("backup", tmp_path / "backup")

    own_stack.json("restore", tmp_path / "backup")

    await asyncio.sleep(1)
    assert own_stack.json("thread", "list", service, "--tenant", own_desk.tenant) == []


async def test_the_threads_of_a_deleted_service_come_back_only_in_a_new_tenant(own_desk, tmp_path):
    service, _ = await own_desk.deploy_function(), await own_desk.runner()
    await asyncio.gather(*(own_desk.turn(service, "Hello") for _ in range(3)))
    own_desk.json("backup", tmp_path / "backup")
    await own_desk.call("service_delete", service)

    async def erased():
        return "3 threads: not_found" in (await asyncio.to_thread(own_desk.cli, "restore", tmp_path / "backup")).stderr

    await eventually(erased, "the restore says so once")
    own_desk.env["FELIX_TOKEN"] = ""
    assert own_desk.json("restore", tmp_path / "backup", "--tenant", f"{own_desk.tenant}-2")["threads"] == 3
