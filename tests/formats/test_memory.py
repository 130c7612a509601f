"""Memory as it was first stored opens in every later version. Never regenerate `1-memory`.

It has a home with throwaway keys, and a backup of it. The space `notes` has imported items, one that replaced another,
and a key's conversation with the service `support`. The open run `night` has recalled from it.
"""

import json
from pathlib import Path

import pytest

from tests.services.desk import Desk, files_with

FOLDER = Path(__file__).with_name("1-memory")
KNOWN = json.loads((FOLDER / "known.json").read_text())


@pytest.mark.slow
@pytest.mark.parametrize("stored", ["home", "backup"])
async def test_items_attachments_quotes_and_conversations_go_on(idle_stack, tmp_path, stored):
    url = idle_stack.start_from(FOLDER, stored, tmp_path).http_url

    with Desk(idle_stack.home.admin_token("default"), url, tmp_path, idle_stack.env) as desk:
        async with desk.admin() as admin, desk.operator("night") as operator:
            assert [each async for each in admin.memory_export("notes")] == KNOWN["items"]
            assert (await admin.memory_forget("notes", "a"))["runs"] == ["night"]
            assert [each["untrusted"] for each in await operator.memory_recall("notes", "会議")] == [True]
            assert await admin.skill_list() == ["risky-*"]
        assert (await desk.records("night"))[: len(KNOWN["records"])] == KNOWN["records"]
        await desk.verify("night")
        assert "Żółw" in (await desk.request("GET", "/api/v1/memory/notes?q=dog", token=KNOWN["key"])).text
        await desk.call("thread_delete", KNOWN["thread"])
        assert files_with(idle_stack, "Żółw") == []
