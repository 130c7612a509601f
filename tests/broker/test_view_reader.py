"""A credential for one run's views lets a stock NATS client read and watch them, and do nothing else."""

import asyncio
import json
import re
import stat
import sys
from pathlib import Path
from subprocess import PIPE

import pytest
from nats.js.errors import APIError, KeyNotFoundError, NotFoundError

from felix_broker.core import limits
from tests.support.run import eventually

BOARD = "felix_board_default"
BOARD_STREAM = f"KV_{BOARD}"


class Reader:
    async def open(self, run, **options):
        self.access = await run.admin.run_views(run.name, **options)
        self.errors = asyncio.Queue()
        self.nats = await run.plain_nats(
            self.access["token"], inbox_prefix=self.access["inbox_prefix"], error_cb=self.errors.put
        )
        self.js = self.nats.jetstream(prefix=self.access["api_prefix"], timeout=30)
        self.board = await self.js.key_value(BOARD)
        return self

    async def ask(self, call, body):
        answer = await self.nats.request(f"{self.access['api_prefix']}.{call}", json.dumps(body).encode(), timeout=30)
        return json.loads(answer.data)

    async def is_denied(self):
        return "permissions violation" in str(await asyncio.wait_for(self.errors.get(), 30)).lower()


@pytest.fixture
async def reader(run):
    await run.operator.board_put("plan", "ours")
    return await Reader().open(run)


async def snapshot(watcher):
    entries = {}
    while entry := await watcher.updates(30):
        entries[entry.key] = json.loads(entry.value)
    return entries


async def test_every_bucket_and_the_messages_can_be_read(run):
    worker = await run.agent("w1")
    await run.operator.board_put("a.py", "fine")
    await run.operator.message_send("w1", "hello")
    lease = await worker.lease_take("src/**")
    reader = await Reader().open(run)

    buckets = {name: await reader.js.key_value(bucket) for name, bucket in reader.access["buckets"].items()}
    assert buckets.keys() == {"board", "leases", "presence", "results", "spend"}
    for bucket in buckets.values():
        assert json.loads((await bucket.get(run.id)).value)["layout"] == 1
    assert json.loads((await buckets["board"].get(f"{run.id}.a=2Epy")).value)["value"] == "fine"
    assert await buckets["leases"].keys() == [f"{run.id}.{lease.fence}"]
    with pytest.raises(KeyNotFoundError):
        await buckets["board"].get(f"{run.id}.absent")
    mail = await reader.js.subscribe(reader.access["messages_subject"], ordered_consumer=True)
    message = json.loads((await mail.next_msg(30)).data)
    assert message["body"] == "hello"
    assert "recipients" not in message


async def test_a_watch_gives_what_is_there_and_then_each_change(run, reader):
    watcher = await reader.board.watch(f"{run.id}.>")
    assert list(await snapshot(watcher)) == [f"{run.id}.plan"]

    entry = await run.operator.board_put("next", "step")
    assert json.loads((await watcher.updates(30)).value)["value"] == "step"
    await run.operator.board_delete("next", entry.version)
    assert (await watcher.updates(30)).operation == "DEL"


async def test_a_watch_goes_on_past_the_servers_flow_control_window(new_run):
    run = await new_run(rate=0)
    for first in range(0, 1_200, 100):
        await asyncio.gather(*(run.operator.board_put(f"k{n}", "x" * 4_000) for n in range(first, first + 100)))
    reader = await Reader().open(run)

    assert len(await snapshot(await reader.board.watchall())) == 1_200


async def test_no_write_gets_through(run, reader):
    key, api = f"$KV.{BOARD}.{run.id}.plan", reader.access["api_prefix"]
    broker = await run.plain_nats()
    log = await log_stream(run)
    targets = [key, log.subjects[0].replace(">", "x").replace("*", "x")]
    heard = [await broker.subscribe(target) for target in targets]
    before = await broker.jetstream().get_last_msg(BOARD_STREAM, key)

    for headers in (None, {"KV-Operation": "DEL"}, {"KV-Operation": "PURGE"}, {"Nats-Rollup": "all"}):
        await reader.nats.publish(key, b"theirs", headers=headers)
        assert await reader.is_denied()
    for call in ("STREAM.PURGE", "STREAM.DELETE", "STREAM.UPDATE", "STREAM.MSG.DELETE"):
        await reader.nats.publish(f"$JS.API.{call}.{BOARD_STREAM}")
        assert await reader.is_denied()
        assert (await reader.ask(f"{call}.{BOARD_STREAM}", {"seq": before.seq}))["error"]["code"] == 403
    for target in targets:
        lookup = json.dumps({"last_by_subj": key}).encode()
        await reader.nats.publish(f"{api}.STREAM.MSG.GET.{BOARD_STREAM}", lookup, target, {"Nats-Rollup": "all"})
        await reader.nats.publish(f"$JS.FC.{BOARD_STREAM}.x.y", b"theirs", target)
        refused = await reader.ask(f"CONSUMER.CREATE.{BOARD_STREAM}", {"config": {"deliver_subject": target}})
        assert refused["error"]["code"] == 403

    assert (await reader.board.get(f"{run.id}.plan")).revision == before.seq
    await broker.flush()
    assert [subscription.pending_msgs for subscription in heard] == [0, 0]
    assert (await run.admin.run_verify(run.name))["problems"] == []


async def log_stream(run):
    [log] = [each.config for each in await run.streams() if "log" in each.config.name and run.id in each.config.name]
    return log


async def test_nothing_of_another_run_or_of_the_log_is_shown(run, reader, new_run):
    other = await new_run()
    await other.operator.board_put("plan", "secret")
    neighbour = await Reader().open(other)
    theirs = await neighbour.board.get(f"{other.id}.plan")
    their_watch = await neighbour.js.subscribe(f"$KV.{BOARD}.>", ordered_consumer=True)

    assert await reader.board.keys() == [f"{run.id}.plan"]
    assert (await reader.js.stream_info(BOARD_STREAM, subjects_filter=">")).state.subjects is None
    for keys in (f"{other.id}.>", "*.plan", f"{run.id}x.>"):
        with pytest.raises(APIError, match="reads only"):
            await reader.board.watch(keys)
    with pytest.raises(APIError, match="reads only"):
        await reader.board.get(theirs.key)
    with pytest.raises(NotFoundError):
        await reader.js.get_msg(BOARD_STREAM, seq=theirs.revision)
    with pytest.raises(NotFoundError):
        await reader.js.delete_consumer(BOARD_STREAM, (await their_watch.consumer_info()).name)
    for filters in ([f"$KV.{BOARD}.{other.id}.>"], [f"$KV.{BOARD}.{run.id}.>", f"$KV.{BOARD}.{other.id}.>"]):
        config = {"deliver_subject": reader.nats.new_inbox(), "filter_subjects": filters}
        assert "error" in await reader.ask(f"CONSUMER.CREATE.{BOARD_STREAM}", {"config": config})
    for stream in ((await log_stream(run)).name, "KV_felix_board_elsewhere"):
        with pytest.raises(NotFoundError):
            await reader.js.get_msg(stream, seq=1)
    for subject in (">", f"$KV.{BOARD}.>", f"{neighbour.access['inbox_prefix']}.>"):
        await reader.nats.subscribe(subject)
        assert await reader.is_denied()
    await reader.nats.publish(f"{neighbour.access['api_prefix']}.STREAM.NAMES")
    assert await reader.is_denied()


async def test_watches_are_limited_and_a_stopped_one_makes_room(run, reader):
    watchers = [await reader.board.watchall() for _ in range(limits.WATCHES_PER_READER)]
    with pytest.raises(APIError, match="Stop one"):
        await reader.board.watchall()

    await watchers[3].stop()

    async def opened():
        config = {"deliver_subject": reader.nats.new_inbox()}
        return "error" not in await reader.ask(f"CONSUMER.CREATE.{BOARD_STREAM}", {"config": config})

    await eventually(opened, "the stopped watch has made room")


async def test_a_request_that_cannot_be_served_says_why(run, reader):
    with pytest.raises(APIError, match="ordered push consumer"):
        await reader.js.pull_subscribe(reader.access["messages_subject"], "mine")
    assert "seq" in (await reader.ask(f"STREAM.MSG.GET.{BOARD_STREAM}", {"seq": "first"}))["error"]["description"]
    await run.admin.run_delete(run.name)
    with pytest.raises(NotFoundError, match="deleted"):
        await reader.js.stream_info(BOARD_STREAM)


async def test_an_expired_credential_is_disconnected(run):
    access = await run.admin.run_views(run.name, expires_s=2)
    closed = asyncio.Event()

    async def note_closed():
        closed.set()

    await run.plain_nats(access["token"], closed_cb=note_closed)
    async with asyncio.timeout(30):
        assert await closed.wait()


async def test_the_manuals_example_reads_with_what_the_cli_saved(run, stack, tmp_path):
    await run.operator.board_put("plan", "ours")
    access = await asyncio.to_thread(stack.json, "run", "views", run.name, "--expires", "1h")
    (tmp_path / "views.json").write_text(json.dumps(access))
    example = re.search(
        r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/reference/views.md").read_text(), re.DOTALL
    )[1]

    creds = Path(access["creds_file"])
    assert stat.S_IMODE(creds.stat().st_mode) == 0o600
    assert access["token"] in creds.read_text()
    process = await asyncio.create_subprocess_exec(sys.executable, "-uc", example, cwd=tmp_path, stdout=PIPE)
    try:
        assert await asyncio.wait_for(process.stdout.readline(), 60) == b"plan ours\n"
    finally:
        process.kill()
        await process.wait()
