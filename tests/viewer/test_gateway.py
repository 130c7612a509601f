"""`/ws` gives exactly the log to those who may read it, and nothing to anybody else."""

import asyncio
import json
import random
import re
import socket
import urllib.error
import urllib.request
from contextlib import AsyncExitStack
from urllib.parse import urlsplit

import pytest
import websockets
from prometheus_client.parser import text_string_to_metric_families

from felix_broker.wire.signing import Keys
from felix_broker.wire.tokens import read_token
from felix_viewer.outline import PAGE_RECORDS
from tests.support.run import eventually


class Viewer:
    def __init__(self, connection):
        self.connection = connection

    async def send(self, **frame):
        await self.connection.send(json.dumps(frame))

    async def next(self):
        async with asyncio.timeout(60):
            return json.loads(await self.connection.recv())

    async def ask(self, **frame):
        await self.send(**frame)
        return await self.next()

    async def rest(self):
        async with asyncio.timeout(60):
            frames = []
            try:
                while True:
                    frames.append(json.loads(await self.connection.recv()))
            except websockets.ConnectionClosed:
                return frames


@pytest.fixture
async def viewer():
    async with AsyncExitStack() as parts:

        async def open_viewer(run, **options):
            url = run.stack.running.http_url.replace("http", "ws") + "/ws"
            connecting = websockets.connect(url, max_size=None, proxy=None, close_timeout=0.1, **options)
            return Viewer(await parts.enter_async_context(connecting))

        yield open_viewer


def get(stack, path, **headers):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(urllib.request.Request(stack.running.http_url + path, headers=headers)) as response:
        return response.read().decode(), response.headers


def metric(stack, name):
    families = text_string_to_metric_families(get(stack, "/metrics")[0])
    return sum(sample.value for family in families for sample in family.samples if sample.name == name)


async def test_subscribers_that_join_anywhere_during_heavy_writing_each_get_exactly_the_log(new_run, viewer):
    run, dice = await new_run(rate=0), random.Random(5)
    token = await run.token("watcher", "viewer")

    async def write():
        while True:
            await run.operator.task_post([{"title": "t", "body": "x" * 200}] * dice.choice([1, 1, 1, 5, 40]))

    async def subscribe(start):
        subscriber, records, live = await viewer(run), [], 0
        await subscriber.send(op="subscribe", token=token, run=run.name, **{"from": start})
        while not (live and records and records[-1]["kind"] == "run_ended"):
            frame = await subscriber.next()
            live += frame["op"] == "live"
            records += frame.get("records", ())
        return start, records, live

    writers, subscribers = [asyncio.create_task(write()) for _ in range(4)], []
    for _ in range(16):
        head = (await run.operator.run_show())["offset"]
        subscribers.append(asyncio.create_task(subscribe(dice.randint(1, head + 1))))
        await asyncio.sleep(dice.random() / 20)
    await run.record("task_posted", offset=1_001)
    for writer in writers:
        writer.cancel()
    await run.operator.run_end()

    log = await run.records()
    assert len(log) > 1_000
    for start, records, live in await asyncio.gather(*subscribers):
        assert (records, live) == (log[start - 1 :], 1)


async def test_ranges_times_snapshots_searches_artifacts_and_commands(run, viewer):
    await run.operator.task_post([{"id": f"t{n}", "title": f"Täsk {n}"} for n in range(1_200)])
    ref = await run.operator.artifact_put("long text")
    log, visitor = await run.records(), await viewer(run)

    assert [
        each["run"] for each in (await visitor.ask(op="runs", token=run.stack.home.admin_token("default")))["runs"]
    ].count(run.name) == 1
    assert (await visitor.ask(op="open", id=7, run=run.name))["id"] == 7
    assert (await visitor.ask(op="range", to=1_100, **{"from": 990}))["records"] == log[989:1_100]
    assert (await visitor.ask(op="pick", offsets=[1_200, 2]))["records"] == [log[1], log[1_199]]
    assert (await visitor.ask(op="time", time_ms=log[0]["time_ms"] - 1))["offset"] == 0
    assert (await visitor.ask(op="time", time_ms=log[-1]["time_ms"]))["offset"] == len(log)
    assert (await visitor.ask(op="snapshot", at=1_100))["snapshot"]["statuses"] == "1" * 998
    assert (await visitor.ask(op="search", text="TÄSK 119"))["offsets"] == [*range(1_202, 1_192, -1), 122]
    assert (await visitor.ask(op="artifact", ref=ref))["text"] == "long text"
    assert (await visitor.ask(op="command", command="task_cancel", arguments={"task": "t1"}))["answer"][
        "status"
    ] == "cancelled"
    for mistake in (
        {"op": "rnage"},
        {"op": "pick", "offsets": [0]},
        {"op": "snapshot"},
        {"op": "command", "command": "x"},
    ):
        assert (await visitor.ask(**mistake))["code"] == "invalid"


async def test_what_is_asked_while_the_log_is_still_being_read_is_answered_for_all_of_it(new_run, viewer):
    run = await new_run(rate=0)
    await run.operator.task_post([{"title": "t"}] * 3 * PAGE_RECORDS)
    token, visitor = await run.token("watcher", "viewer"), await viewer(run)
    head = (await run.operator.run_show())["offset"]

    await visitor.send(op="outline", id=1, token=token)
    await visitor.send(op="open", id=2)
    await visitor.send(op="pick", id=3, offsets=[head])
    page, opened, picked = sorted([await visitor.next() for _ in range(3)], key=lambda answer: answer["id"])

    assert (page["last"], page["end"]) == (PAGE_RECORDS, head)
    assert (opened["offset"], picked["records"][0]["agent"]) == (head, "watcher")


async def test_a_viewers_commands_are_its_own_and_are_refused(run, viewer):
    visitor = await viewer(run)

    answer = await visitor.ask(op="command", command="run_end", token=await run.token("watcher", "viewer"))

    assert answer["code"] == "denied"
    await run.record("refused", by="watcher", command="run_end")


async def test_only_an_admin_acts_in_another_run_than_that_of_the_connection(run, new_run, viewer):
    other, stranger, admin = await new_run(), await viewer(run), await viewer(run)
    post = {"op": "command", "in": other.name, "command": "task_post", "arguments": {"tasks": [{"title": "t"}]}}

    assert (await stranger.ask(**post, token=await run.admin.operator_token(run.name)))["code"] == "denied"
    assert (await admin.ask(**post | {"in": "no-such-run"}, token=run.stack.home.admin_token("default")))[
        "op"
    ] == "error"
    assert (await admin.ask(**post))["op"] == "answer"
    assert [each["by"] for each in await other.records("task_posted")] == ["operator"]
    foreigner = await viewer(run)
    assert (await foreigner.ask(**post, token=run.stack.home.admin_token("another-tenant")))["code"] == "not_found"


async def test_a_search_through_a_text_made_to_slow_it_ends(run, viewer):
    await run.operator.board_put("plan/a", "\\" * 2_000_000 + " heron")

    found = await (await viewer(run)).ask(op="search", text="egret", token=await run.token("v", "viewer"))

    assert found["offsets"] == []


async def test_nobody_without_the_right_token_sees_anything(run, new_run, viewer):
    good, other = await run.token("watcher", "viewer"), await (await new_run()).token("watcher", "viewer")
    revoked, worker = await run.token("gone", "viewer"), await run.operator.agent_add("w", "worker")
    await run.operator.agent_revoke("gone")
    tokens = [None, "junk", other, revoked, worker["token"], worker["runtime_token"]]
    tokens += [Keys.generate().token(read_token(good)), run.stack.home.keys().token(read_token(good), expires_s=-5)]

    for token in tokens:
        for op in ("subscribe", "range", "outline"):
            stranger = await viewer(run)
            await stranger.send(op=op, token=token, run=run.name)
            assert [(frame["op"], frame["code"]) for frame in await stranger.rest()] == [("error", "denied")]
    stranger = await viewer(run)
    await stranger.send(op="subscribe", token=run.stack.home.admin_token("another-tenant"), run=run.name)
    assert [frame["code"] for frame in await stranger.rest()] == ["not_found"]


@pytest.mark.parametrize("ending", ["revoked", "ungranted", "expired", "deleted"])
async def test_a_subscription_ends_with_its_right_to_read(run, viewer, ending):
    subscriber = await viewer(run)
    await subscriber.send(
        op="subscribe", token=await run.token("v", "viewer", expires_s=2 if ending == "expired" else None)
    )
    while (await subscriber.next())["op"] != "live":
        pass

    if ending == "revoked":
        await run.operator.agent_revoke("v")
    elif ending == "ungranted":
        await run.operator.grant_remove("v", "log.read")
    elif ending == "deleted":
        await run.admin.run_delete(run.name)

    assert [frame["code"] for frame in await subscriber.rest()] == ["not_found" if ending == "deleted" else "denied"]


async def test_a_subscription_carries_on_through_a_restart_of_nats(own_stack, new_run, viewer):
    run = await new_run(own_stack)
    subscriber = await viewer(run)
    assert (await subscriber.ask(op="subscribe", token=await run.token("v", "viewer"), **{"from": 4}))["op"] == "live"

    await asyncio.to_thread(own_stack.kill_nats)
    await run.operator.task_post([{"title": "after"}])

    assert (await subscriber.next())["records"][0]["offset"] == 4


@pytest.mark.slow
async def test_a_browser_that_does_not_read_is_dropped_while_writing_goes_on(new_run, viewer):
    run = await new_run(rate=0)
    address, narrow = urlsplit(run.stack.running.http_url), socket.socket()
    narrow.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4_096)
    narrow.connect((address.hostname, address.port))
    dropped, stalled = (
        metric(run.stack, "felix_gateway_slow_sockets_total"),
        await viewer(run, sock=narrow, ping_interval=None),
    )
    await stalled.send(op="subscribe", token=await run.token("v", "viewer"))
    stalled.connection.transport.pause_reading()

    await run.operator.task_post([{"title": "t", "body": "x" * 4_000}] * 4_000)

    async def is_dropped():
        await asyncio.sleep(0.2)
        return metric(run.stack, "felix_gateway_slow_sockets_total") > dropped

    await eventually(is_dropped, "the stalled browser is dropped")
    assert metric(run.stack, "felix_records_total") >= 4_000


async def test_other_sites_are_turned_away_and_the_page_runs_only_its_own_code(run, viewer):
    for headers in ({"Host": "rebound.example"}, {"Origin": "http://elsewhere.example"}, {"Origin": "null"}):
        with pytest.raises(urllib.error.HTTPError, match="403") as refused:
            get(run.stack, "/", **headers)
        refused.value.close()
    with pytest.raises(websockets.InvalidStatus, match="403"):
        await viewer(run, origin="http://elsewhere.example")
    await viewer(run, origin=run.stack.running.http_url)

    policies = [get(run.stack, path)[1].get_all("Content-Security-Policy") for path in ("/", "/", "/healthz")]
    sources = [dict(each.split(" ", 1) for each in policy.split("; ")) for (policy,) in policies]
    assert {(each["default-src"], each["frame-ancestors"]) for each in sources} == {("'none'", "'none'")}
    first, second, other = (each.get("script-src") for each in sources)
    assert re.fullmatch(r"'nonce-\w{32}'", first)
    assert (second != first, other) == (True, None)
