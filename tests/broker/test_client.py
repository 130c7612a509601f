"""The client hides the limits of a message, and says clearly when it cannot go on."""

import asyncio
import hashlib

import pytest

from felix_agents import Refused, Unavailable, connect
from felix_broker.client import session
from felix_broker.core import limits
from felix_broker.wire.signing import Keys
from felix_broker.wire.tokens import read_token


async def test_a_long_text_is_whole_for_the_client_and_absent_from_its_record(run):
    worker, result = await run.agent("w"), "€" * 400_000
    ids = await run.operator.task_post([{"title": "t", "body": "x" * 4_096}])
    await worker.task_complete(await worker.task_claim(), result)

    assert (await run.operator.task_wait(ids))[0].result == result
    assert len((await run.record("task_posted"))["body"]) == 4_096
    done = await run.record("task_done")
    assert "result" not in done
    assert done["result_ref"] == hashlib.sha256(result.encode()).hexdigest()
    assert (done["result_bytes"], done["result_preview"]) == (1_200_000, "€" * 200)


async def test_the_largest_artifact_fits_and_a_larger_one_is_refused(run):
    text = "0123456789abcdef" * (limits.ARTIFACT_BYTES // 16)

    assert await run.operator.artifact_get(await run.operator.artifact_put(text)) == text
    with pytest.raises(Refused, match=r"too_large.*67,108,864"):
        await run.operator.artifact_put(text + "!")


async def test_an_artifact_that_is_not_what_its_hash_says_is_not_stored(run):
    with pytest.raises(Refused, match=r"invalid.*SHA-256"):
        await run.operator.call("artifact_put", ref="0" * 64, size=3, offset=0, data=b"abc")
    assert await run.records("artifact_stored") == []


async def test_many_long_results_at_once_all_arrive(new_run):
    run = await new_run(rate=0)
    worker = await run.agent("w")
    ids = await run.operator.task_post([{"title": "t", "body": "b" * 4_000}] * 700)
    claims = []
    while more := await worker.task_claim_many(128):
        claims += more
    results = [claim.task + "r" * (4_000 + n % 20 // 19 * 1_000) for n, claim in enumerate(claims)]

    await asyncio.gather(*map(worker.task_complete, claims, results))

    await run.operator.task_post([{"title": "sum", "after": ids}])
    assert [each.result for each in (await worker.task_claim()).dependencies] == results
    assert [task.result for task in await run.operator.task_wait(ids)] == results


async def test_a_list_longer_than_one_post_is_sent_in_dependency_order(run):
    chain = [{"id": f"t{n}", "title": "t", "after": [f"t{n + 1}"] if n < 2_499 else []} for n in range(2_500)]

    assert await run.operator.task_post(chain) == [task["id"] for task in chain]
    assert (await (await run.agent("w")).task_claim()).task == "t2499"


@pytest.mark.parametrize(
    ("last", "complaint"),
    [
        ({"title": "t", "priority": "soon"}, r"invalid: tasks\[1500\].priority"),
        ({"title": "t", "after": ["nowhere"]}, "not_found.*'nowhere'"),
        ({"title": "t", "id": "t3"}, "invalid.*'t3' is in this list twice"),
        ({"title": "t", "id": "loop", "after": "loop"}, "invalid.*loop -> loop"),
        ({"title": "t", "meta": {"when": object()}}, r"invalid: tasks\[1500\]"),
    ],
)
async def test_a_mistake_late_in_a_long_list_posts_nothing(run, last, complaint):
    with pytest.raises(Refused, match=complaint):
        await run.operator.task_post([*({"id": f"t{n}", "title": "t"} for n in range(1_500)), last])
    assert await run.records("task_posted") == []


async def test_a_cancelled_wait_claims_nothing(run):
    impatient, other = await run.agent("impatient"), await run.agent("other")
    waiting = asyncio.create_task(impatient.task_claim(wait_s=3_600))
    await asyncio.sleep(0)
    await impatient.status()
    waiting.cancel()
    await asyncio.wait([waiting])
    await run.operator.task_post([{"id": "t", "title": "t"}])

    claim = await other.task_claim(wait_s=10)
    assert (claim.task, claim.attempt) == ("t", 1)


async def test_an_agent_that_holds_nothing_beats_seldom_and_at_once_more_often_when_it_claims(new_run, monkeypatch):
    monkeypatch.setattr(session, "REFRESH_S", 0.05)
    monkeypatch.setattr(session, "_RESTING_BEAT_S", 1_000)
    run, beats, lost = await new_run(ttl_s=3_600), [], asyncio.Event()
    agent = await run.agent("w")
    beat = agent.session.beat
    monkeypatch.setattr(agent.session, "beat", lambda patience_s: beats.append(1) or beat(10))
    agent.session.on_claim_lost.append(lambda claim, reason: lost.set())
    await asyncio.sleep(0.5)
    assert len(beats) <= 1

    await run.operator.task_post([{"id": "t", "title": "t"}])
    await agent.task_claim(wait_s=10)
    await run.operator.task_cancel("t")

    await asyncio.wait_for(lost.wait(), 60)


async def test_a_second_process_cannot_join_as_a_live_agent_but_can_look(new_run):
    run = await new_run(ttl_s=2)
    token = await run.token("w")
    await run.connect(token)

    with pytest.raises(Refused, match="held: Another process is running as w"):
        await run.connect(token)
    assert (await (await run.connect(token, join=False)).status())["name"] == "w"


async def test_a_client_over_its_rate_is_slowed_and_not_failed(new_run):
    run = await new_run(rate=100)

    ids = await asyncio.gather(*(run.operator.task_post([{"title": "t"}]) for _ in range(200)))

    posted = await run.records("task_posted")
    assert len(posted) == len({each for [each] in ids}) == 200
    assert posted[-1]["time_ms"] - posted[0]["time_ms"] >= 990, "the log's own times show the limit"


async def test_tokens_that_cannot_work_say_why(run):
    token = await run.token("w")
    foreign = Keys.generate().token(read_token(token))
    expired = run.stack.home.keys().token(read_token(token), expires_s=-10)
    await run.operator.agent_revoke("w")

    for bad, reason in [
        ("abc", "not a Felix token"),
        (foreign, "another home"),
        (expired, "expired"),
        (token, "revoked"),
    ]:
        with pytest.raises(Refused, match=reason):
            await run.connect(bad)


async def test_a_stack_that_is_down_is_reported_with_what_to_do(own_stack, new_run):
    token = await (await new_run(own_stack)).token("w")
    await asyncio.to_thread(own_stack.stop)

    with pytest.raises(Unavailable, match="agents-tool up"):
        async with connect(token, patience_s=0.5):
            pass
