import asyncio
import io
import secrets
import zipfile

import pytest

from felix_agents import connect
from felix_broker.core.errors import Refused
from tests.core.swarm import Swarm
from tests.support.exports import entries_of, zipped
from tests.support.run import eventually


@pytest.fixture
def copy():
    return f"copy-{secrets.token_hex(4)}"


@pytest.mark.slow
async def test_a_run_in_full_swing_moves_to_another_broker_and_carries_on(new_run, own_stack, tool, tmp_path, copy):
    run, file, text = await new_run(), tmp_path / "run.zip", secrets.token_hex(400_000)
    token = await run.token("w1")
    worker = await run.connect(token)
    await run.operator.task_post([{"id": "t1", "title": "Read it", "body": text}])
    await worker.task_claim()
    await worker.lease_take("src/**")
    for number in range(70):
        await worker.board_put(f"shared/{number}", "v")
    original = await run.records()

    exported = await tool.json("run", "export", run.name, file)
    # Only the token says where the other broker is, as on another machine.
    remote = {"token": own_stack.home.admin_token("default")}
    imported = await tool.json("run", "import", file, "--as", copy.upper(), **remote)

    assert (exported["records"], exported["artifacts"], imported["run"]) == (len(original), 1, copy)
    assert imported["run_id"] != run.id
    assert (await tool.json("run", "verify", copy, **remote))["ok"]
    await tool.json("run", "export", copy, tmp_path / "again.zip", **remote)
    with zipfile.ZipFile(file) as first, zipfile.ZipFile(tmp_path / "again.zip") as second:
        assert second.read("commits").startswith(first.read("commits"))
        assert not [name for name in first.namelist() if token.split(".")[2].encode() in first.read(name)]
    told = own_stack.cli("log", copy).stdout.splitlines()[len(original) :]
    for line, expected in zip(told, ("imported as", "w1 left", "handed back t1", "released src/**"), strict=True):
        assert expected in line
    async with connect(own_stack.json("agent", "rotate", copy, "w1")["token"]) as returned:
        claim = await returned.task_claim()
        assert (claim.task, claim.attempt, claim.body) == ("t1", 1, text)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["again.zip", "run.zip"]


async def test_an_ended_run_stays_ended_and_a_taken_name_is_refused(operator, run, tool, tmp_path, copy):
    await operator.run_end()
    await tool.text("run", "export", run, tmp_path / "run.zip")

    assert "--as" in (await tool.error("run", "import", tmp_path / "run.zip"))["message"]
    assert (await tool.json("run", "import", tmp_path / "run.zip", "--as", copy))["ended"]
    assert (await tool.json("run", "verify", copy))["ok"]
    assert (await tool.json("run", "show", copy))["run"] == copy


async def test_a_failed_export_keeps_the_file_that_was_there(run, worker_token, tool, tmp_path):
    file = tmp_path / "run.zip"
    file.write_text("precious")

    assert (await tool.error("run", "export", "no-such-run", file))["code"] == "not_found"
    for options in ((), ("--html",)):
        assert (await tool.error("run", "export", run, file, *options, token=worker_token))["code"] == "denied"
    assert "cannot be written" in (await tool.error("run", "export", run, tmp_path / "no" / "run.zip"))["message"]
    assert [(path, path.read_text()) for path in tmp_path.iterdir()] == [(file, "precious")]
    assert "not an export" in (await tool.error("run", "import", file))["message"]


async def test_refused_imports_leave_nothing_behind(new_run, own_stack):
    run = await new_run(own_stack)

    async def logs():
        return [each for each in await run.streams() if each.config.name.startswith("felix_log_")]

    async def only_two_logs():
        return len(await logs()) == 2

    created = [[record | {"time_ms": 1} for record in Swarm().log]]
    unsound = [*created, [{"offset": 3, "time_ms": 1, "by": None, "kind": "task_ready", "task": "none"}]]
    for data in (b"", b"junk", *[zipped(entries_of(unsound))] * 5):
        with pytest.raises(Refused, match="invalid"):
            await run.admin.run_import("copy", io.BytesIO(data))
    assert len(await logs()) == 1

    rivals = (run.admin.run_import("copy", io.BytesIO(zipped(entries_of(created)))) for _ in range(3))
    outcomes = await asyncio.gather(*rivals, return_exceptions=True)
    assert sorted(getattr(each, "code", "imported") for each in outcomes) == ["conflict", "conflict", "imported"]
    await eventually(only_two_logs, "the losers' logs are gone")
    assert [each["run"] for each in await run.admin.run_list()] == ["copy", run.name]


async def test_show_at_an_offset_is_what_show_said_then(operator, run, worker_token, tool):
    moments = [await tool.json("run", "show", run)]
    tasks = [{"id": "a", "title": "A", "max_attempts": 1}, {"id": "b", "title": "B", "after": ["a"]}]
    await operator.task_post([*tasks, {"id": "c", "title": "C", "after": ["b"]}])
    async with connect(worker_token) as worker:
        claim = await worker.task_claim()
        await worker.lease_take("src/**", reason="editing")
        moments.append(await tool.json("run", "show", run))
        await worker.task_fail(claim, "it broke")
        moments.append(await tool.json("run", "show", run))
    await operator.run_end()

    assert moments[-1]["stuck_behind"] == ["a"]
    assert [await tool.json("run", "show", run, "--at", each["offset"]) for each in moments] == moments
    for offset in range(1, moments[-1]["offset"]):
        assert f"at offset {offset}:" in await tool.text("run", "show", run, "--at", offset)
    assert "ends at offset" in (await tool.error("run", "show", run, "--at", 1_000))["message"]
