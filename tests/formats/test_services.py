"""Services as they were first stored open in every later version. Never regenerate `1-services`.

It has a home with throwaway keys, and a backup of it. The service `support` has a canary and a paused schedule.
One thread was answered, one ended in a question, and one has a turn that no runner had taken.
"""

import json
from pathlib import Path

import pytest

from tests.services.desk import Desk, refusal
from tests.support.provider import Reply

FOLDER = Path(__file__).with_name("1-services")
KNOWN = json.loads((FOLDER / "known.json").read_text())


@pytest.mark.slow
@pytest.mark.parametrize("stored", ["home", "backup"])
async def test_versions_keys_schedules_and_threads_go_on(idle_stack, tmp_path, stored):
    url, key = idle_stack.start_from(FOLDER, stored, tmp_path).http_url, KNOWN["key"]

    with Desk(idle_stack.home.admin_token("default"), url, tmp_path, idle_stack.env) as desk:
        desk.respond = lambda request: Reply(" ".join(["Heard", *request.tool_results, *request.texts[:-1]]))
        await desk.runner()
        shown, [schedule] = await desk.call("service_show", "support"), await desk.call("schedule_list")

        assert (shown["stable"], shown["canary"], shown["daily_microusd"], schedule["paused"]) == (
            1,
            2,
            5 * 10**6,
            True,
        )
        assert len(await desk.call("thread_list", "support")) == 3
        await desk.until({"run": KNOWN["open"], "turn": 1}, "done" if stored == "home" else "cancelled")
        assert (await desk.turn("support", "And?", key, thread="long"))["output"] == "Heard " + "Żółw " * 2_000
        assert "A heron" in (await desk.turn("support", "A heron", key, thread="asked"))["output"]
        assert refusal(await desk.post_turn("support", "Hello", KNOWN["revoked"])) == (401, "denied")
        for run, records in KNOWN["records"].items():
            assert (await desk.records(run))[: len(records)] == records
            await desk.verify(run)
