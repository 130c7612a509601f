"""What the broker does with its disk: sync before every answer, and stop cleanly when the disk is full or damaged."""

import asyncio
import contextlib
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from felix_agents import Unavailable
from felix_broker.local.install import ensure_server
from tests.support.run import eventually


async def test_an_fsync_lies_between_each_append_and_its_answer(own_stack, new_run, tmp_path):
    if not ensure_server().syncs_always or not shutil.which("strace"):
        pytest.skip("needs strace, and a server that can sync each write")
    run, trace, running = await new_run(own_stack), tmp_path / "trace", own_stack.running
    await run.operator.status()
    calls = "trace=write,writev,pwrite64,sendto,sendmsg,fsync,fdatasync,sync_file_range"
    command = ["strace", "-f", "-y", "-s", "2000", "-e", calls, "-o", trace, "-p", str(running.nats_pid)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as strace:
        if "attached" not in (said := strace.stderr.readline()):
            pytest.skip(f"strace may not attach here: {said}")
        for n in range(20):
            await run.operator.board_put(f"mark-{n}-", "x")
        await run.operator.status()
        strace.terminate()

    # Every byte for a client passes through the server, so its calls show the append, the sync and the answer.
    events, lines = [], trace.read_text().splitlines()
    for number, line in enumerate(lines):
        on_log, mark = f"felix_log_{run.id}/msgs" in line, re.search(r"mark-(\d+)-", line)
        if on_log and re.search(r"\bf(data)?sync\(", line):
            ends = (
                at for at in range(number, len(lines)) if lines[at].split()[0] == line.split()[0] and "= 0" in lines[at]
            )
            events.append((next(ends), "sync"))
        elif mark and on_log:
            events.append((number, f"append {mark[1]}"))
        elif mark and "MSG _INBOX.felix.cmd" in line:
            events.append((number, f"answer {mark[1]}"))
    order = [event for _, event in sorted(events)]
    for n in range(20):
        assert "sync" in order[order.index(f"append {n}") : order.index(f"answer {n}")]


@pytest.fixture
def small_disk(idle_stack):
    """The home's store on a file system of 64 MB."""
    idle_stack.home.prepare()
    store = Path(idle_stack.home.store)
    store.mkdir(exist_ok=True)
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", store], capture_output=True).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    yield store
    idle_stack.stop()
    subprocess.run(["umount", "--lazy", store], check=True)


async def test_a_full_disk_gives_a_clear_error_and_the_run_goes_on_once_there_is_room(idle_stack, small_disk, new_run):
    await asyncio.to_thread(idle_stack.start)
    run, written = await new_run(idle_stack), []

    async def write():
        key = f"k{len(written)}"
        await run.operator.board_put(key, "x" * 4_000, (await run.operator.board_get(key)).version)
        written.append(key)

    async def writes_again():
        with contextlib.suppress(Unavailable):
            await write()
            return True

    await write()
    with contextlib.suppress(OSError):
        (small_disk / "ballast").write_bytes(bytes(65 * 1024 * 1024))
    with pytest.raises(Unavailable, match=r"no room.*Free some disk space"):
        for _ in range(10):
            await write()
    (small_disk / "ballast").unlink()

    await eventually(writes_again, "the run goes on")
    assert [entry.key for entry in await run.operator.board_list()] == sorted(written)
    assert (await run.admin.run_verify(run.name))["problems"] == []


@pytest.mark.parametrize("damage", ["changed", "missing"])
async def test_a_commit_that_is_damaged_on_disk_stops_its_run_alone_with_its_offset(own_stack, new_run, damage):
    damaged, sound = await new_run(own_stack), await new_run(own_stack)
    for title in ("first", "the-victim", "last"):
        await damaged.operator.task_post([{"title": title}])
    stream = f"felix_log_{damaged.id}"
    if damage == "missing":
        jetstream = (await damaged.plain_nats()).jetstream()
        config, commits = (
            (await jetstream.stream_info(stream)).config,
            [await jetstream.get_msg(stream, n) for n in (1, 2, 4)],
        )
        await jetstream.delete_stream(stream)
        await jetstream.add_stream(config)
        for commit in commits:
            await jetstream.publish(commit.subject, commit.data)
    await asyncio.to_thread(own_stack.stop)
    if damage == "changed":
        [block] = own_stack.home.store.rglob(f"{stream}/msgs/*.blk")
        block.write_bytes(block.read_bytes().replace(b"the-victim", b"the-forger"))
    await asyncio.to_thread(own_stack.start)

    with pytest.raises(Unavailable, match=r"is damaged\. The commit at offset 4 "):
        await damaged.operator.status()
    assert await sound.operator.task_post([{"id": "t", "title": "t"}]) == ["t"]
    assert "offset 4" in (await damaged.admin.run_verify(damaged.name))["problems"][0]
