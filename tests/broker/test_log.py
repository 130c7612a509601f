"""The log is the only truth: one writer appends to it, and everything is loaded from it again."""

import asyncio
import hashlib

import msgpack
import pytest

from felix_broker.core.errors import Refused, Unavailable
from felix_broker.store.commits import DamagedLog, Position, draft_of, read_commit
from felix_broker.store.log import RunLog
from felix_broker.store.streams import RunAddress
from felix_broker.wire import envelopes, subjects
from felix_broker.wire.envelopes import Request
from felix_broker.wire.tokens import read_token


async def stored_commits(run):
    jetstream, stream = (await run.plain_nats()).jetstream(), f"felix_log_{run.id}"
    last = (await jetstream.stream_info(stream)).state.last_seq
    return [(await jetstream.get_msg(stream, sequence)).data for sequence in range(1, last + 1)]


async def test_commits_are_chained_and_hold_the_records_without_holes(run):
    token = await run.token("w")
    await asyncio.gather(*(run.operator.task_post([{"title": f"t{n}"}]) for n in range(100)))

    stored = await stored_commits(run)
    commits = [msgpack.unpackb(data) for data in stored]

    assert [each["previous"] for each in commits] == [b"", *(hashlib.sha256(data).digest() for data in stored[:-1])]
    assert {each["format"] for each in commits} == {1}
    records = [record for each in commits for record in each["records"]]
    assert records == await run.records()
    assert [record["offset"] for record in records] == list(range(1, 104))
    assert len(commits) < 50, "commands that arrive together share a commit"
    assert not any(token.split(".")[2].encode() in data for data in stored)


@pytest.mark.parametrize(("cache_bytes", "kept"), [(0, []), (1_500, [4]), (10**6, [1, 2, 3, 4])])
async def test_a_log_keeps_only_the_latest_commits_that_fit_and_can_still_read_all(run, link, cache_bytes, kept):
    for number in range(3):
        await run.operator.board_put(f"key/{number}", "x" * 800)
    run_log = RunLog(link, RunAddress("default", run.id), cache_bytes=cache_bytes)

    commits = [commit async for commit in run_log.replay()][-4:]

    assert [number for number, commit in enumerate(commits, 1) if run_log.cached(commit.first)] == kept
    assert await run_log.between(1, run_log.end.offset, 10**6) == await run.records()


async def test_a_writer_whose_log_has_grown_behind_its_back_starts_again_from_the_log(run):
    await run.operator.status()
    stored = await stored_commits(run)
    end = Position(len(stored), 2, hashlib.sha256(stored[-1]).digest())
    foreign = {"offset": 3, "time_ms": 2**42, "by": None, "kind": "from_a_later_version", "extra": True}
    await (
        (await run.plain_nats()).jetstream().publish(f"felix.log.default.{run.id}", draft_of([foreign]).seal(end).data)
    )

    await run.operator.task_post([{"id": "t", "title": "t"}])

    assert [(each["offset"], each["kind"], each["time_ms"]) for each in (await run.records())[2:]] == [
        (3, "from_a_later_version", 2**42),
        (4, "task_posted", 2**42),
    ]


async def test_a_damaged_log_stops_its_run_alone_and_says_where(new_run):
    damaged, sound = await new_run(), await new_run()
    await (await damaged.plain_nats()).jetstream().publish(f"felix.log.default.{damaged.id}", b"junk")

    with pytest.raises(Unavailable, match="commit at offset 3 cannot be read"):
        await damaged.operator.task_post([{"title": "t"}])
    assert await sound.operator.task_post([{"id": "t", "title": "t"}]) == ["t"]


def test_a_commit_in_a_newer_format_is_refused():
    with pytest.raises(DamagedLog, match="format 2, newer than 1"):
        read_commit(msgpack.packb({"format": 2}))


async def test_a_retry_gets_its_first_answer_across_a_restart_and_an_expired_command_does_nothing(own_stack, new_run):
    run = await new_run(own_stack)
    token = await run.token("planner", "planner")
    subject = read_token(token).subject

    async def send(command_id, expires_ms=2**50):
        await run.operator.status()
        client = await run.plain_nats(token)
        answers = await client.subscribe(f"{subjects.inbox(subject)}.a")
        request = Request(command_id, "task_post", envelopes.pack({"tasks": [{"title": "t"}]}), expires_ms)
        await client.publish(subject, *envelopes.pack_requests(None, [request]), answers.subject)
        [(_, status, content)] = envelopes.unpack((await answers.next_msg(30)).data)[1]
        await client.close()
        return status, envelopes.unpack(content)

    first = await send("one")
    await asyncio.to_thread(own_stack.kill_broker)
    await asyncio.to_thread(own_stack.start)

    assert await send("one") == first == (envelopes.Status.ANSWERED, {"tasks": ["t-4"]})
    assert await send("two", expires_ms=1) == (envelopes.Status.AGAIN, None)
    assert len(await run.records("task_posted")) == 1


async def test_claims_and_long_texts_outlast_a_restart(own_stack, new_run):
    run, body = await new_run(own_stack), "żółw " * 200_000
    worker = await run.agent("w")
    await run.operator.task_post([{"id": "held", "title": "t"}, {"id": "long", "title": "t", "body": body}])
    held = await worker.task_claim()
    await asyncio.to_thread(own_stack.kill_broker)
    await asyncio.to_thread(own_stack.start)

    assert (await worker.task_claim()).body == body
    assert (await worker.task_complete(held, "kept"))["status"] == "done"


async def test_nothing_of_a_deleted_run_fits_a_new_one_of_its_name(run):
    worker = await run.agent("w")
    await run.operator.task_post([{"title": "t", "body": "x" * 5_000}])
    await worker.task_complete(await worker.task_claim(), "result")
    await run.admin.run_delete(run.name)
    assert (await run.admin.run_create(run.name))["run_id"] != run.id

    with pytest.raises(Refused, match="was deleted"):
        await worker.task_claim()
    jetstream = (await run.plain_nats()).jetstream()
    for stream in await run.streams():
        assert run.id not in stream.config.name
        if stream.config.name != "KV_felix_runs":
            kept = (await jetstream.stream_info(stream.config.name, ">")).state.subjects or {}
            assert [subject for subject in kept if run.id in subject] == []
