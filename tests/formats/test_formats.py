"""What a release stored opens in every later one.

Each folder here holds one run in one format: as an export, as a home's data with a token and throwaway keys, and as the
records that both must give. Never regenerate one. A new format gets a new folder.
"""

import asyncio
import json
from pathlib import Path

import pytest

from felix_agents import connect
from felix_broker.store.commits import FORMAT

FORMATS = [Path(__file__).with_name(str(number)) for number in range(1, FORMAT + 1)]


def assert_whole(stack, run, folder):
    records = json.loads((folder / "records.json").read_text())
    logged = [json.loads(line) for line in stack.cli("log", run, "--json").stdout.splitlines()]
    assert logged[: len(records)] == records
    assert stack.json("run", "verify", run)["ok"]
    shown = stack.json("run", "show", run)
    assert shown["tasks"] == {"blocked": 1, "ready": 1, "claimed": 0, "done": 1, "dead": 1, "cancelled": 1}
    assert shown["spent_microusd"] == 400


async def assert_work_goes_on(token, url):
    async with connect(token, url=url) as worker:
        claim = await worker.task_claim()
        assert (claim.title, claim.body, claim.dependencies[0].result) == ("Żółw", "é" * 5_000, "long " * 2_000)
        assert (await worker.board_get("docs/a")).value == "two"
        assert [message.body for message in await worker.message_read()] == ["unread"]
        await worker.task_complete(claim, "at last")


@pytest.mark.slow
@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
def test_a_home(idle_stack, folder):
    idle_stack.unpack(folder / "home.tar.gz")
    running = idle_stack.start()

    [listed] = idle_stack.json("run", "list")
    shown = idle_stack.json("run", "show", "kept")
    assert listed["waiting"] == shown["waiting"] and listed["moved_ms"] == shown["moved_ms"]
    assert_whole(idle_stack, "kept", folder)
    asyncio.run(assert_work_goes_on((idle_stack.home.path / "w1.token").read_text(), running.nats_url))


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
def test_an_export(stack, folder):
    run = stack.json("run", "import", folder / "export.zip", "--as", f"format-{folder.name}")["run"]

    assert_whole(stack, run, folder)
    asyncio.run(assert_work_goes_on(stack.json("agent", "rotate", run, "w1")["token"], None))
