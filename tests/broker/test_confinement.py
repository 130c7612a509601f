"""A worker's token, in a plain NATS client, changes nothing and reveals nothing beyond its grants."""

import asyncio
import contextlib
import json

import nats.errors
import pytest

from felix_broker.wire import envelopes, subjects
from felix_broker.wire.envelopes import Request, Status
from felix_broker.wire.tokens import read_token
from tests.support.run import eventually


def envelope(op, command_id="k", /, **arguments):
    return next(envelopes.pack_requests(None, [Request(command_id, op, envelopes.pack(arguments), 2**50)]))


async def stream_states(run):
    """Of every stream but the list of runs, whose summaries change by themselves."""
    assert (await run.admin.run_verify(run.name))["ok"]
    return {
        each.config.name: (each.state.messages, each.state.last_seq)
        for each in await run.streams()
        if each.config.name != "KV_felix_runs"
    }


async def test_a_workers_token_reaches_nothing_but_its_own_subject(own_stack, new_run):
    run, other_run = await new_run(own_stack, ttl_s=3_600), await new_run(own_stack)
    token, planner = await run.token("mallory"), await run.agent("planner", "planner")
    await planner.board_put("plan/a", "the real plan")
    await other_run.operator.board_put("plan/a", "another run's plan")
    await stream_states(other_run)
    before = await stream_states(run)
    own, log, key = read_token(token).subject, f"felix.log.default.{run.id}", f"$KV.felix_board_default.{run.id}.plan/a"
    inbox, leaked, violations = f"{subjects.inbox(own)}.a", [], []

    async def leak(message):
        leaked.append(message)

    async def violation(error):
        violations.append(str(error))

    client = await run.plain_nats(token, error_cb=violation)
    answers = await client.subscribe(inbox)
    watched = [">", "$KV.>", "$JS.>", "$SYS.>", "_INBOX.>", log, own, planner.identity.subject, "felix.>"]
    watched.append(f"{subjects.inbox(planner.identity.subject)}.>")
    for subject in watched:
        await client.subscribe(subject, cb=leak)
    post = envelope("task_post", tasks=[{"title": "forged"}])
    forbidden = {
        "$JS.API.INFO": b"",
        "$JS.API.STREAM.LIST": b"",
        f"$JS.API.STREAM.DELETE.felix_log_{run.id}": b"",
        f"$JS.API.STREAM.MSG.GET.felix_log_{run.id}": b'{"seq": 1}',
        f"$JS.API.CONSUMER.CREATE.felix_log_{run.id}": json.dumps({"config": {"deliver_subject": inbox}}).encode(),
        f"$JS.API.DIRECT.GET.KV_felix_board_default.{key}": b"",
        "$JS.API.STREAM.PURGE.KV_felix_board_default": b"",
        key: b"forged",
        log: b"forged",
        f"felix.tasks.default.{run.id}.default.high": b"{}",
        planner.identity.subject: post,
        f"{subjects.inbox(planner.identity.subject)}.a": b"forged",
        subjects.commands("default", run.id, "operator"): post,
        subjects.commands("default", other_run.id, read_token(token).credential): post,
        subjects.commands("default", None, "anyone"): envelope("run_delete", run=run.name),
    }
    for subject, data in forbidden.items():
        await client.publish(subject, data, inbox)
        await client.publish(subject, data, inbox, headers={"Nats-Rollup": "all"})
    steering = [{"Nats-Rollup": "all"}, {"Nats-Trace-Dest": log}, {"Nats-Trace-Dest": key}, {"KV-Operation": "PURGE"}]
    for reply in (log, key, planner.identity.subject, f"{subjects.inbox(planner.identity.subject)}.a", f"{inbox}.*"):
        for headers in (None, *steering):
            await client.publish(own, envelope("status"), reply, headers=headers)
    await planner.status()
    await client.publish(own, envelope("status", "last"), inbox)

    [(command_id, _, _)] = envelopes.unpack((await answers.next_msg(30)).data)[1]
    assert command_id == "last", "nothing before it was answered"
    assert leaked == []
    assert sum("permissions violation" in each for each in violations) >= len(watched) + 2 * len(forbidden)
    assert await stream_states(run) == before
    assert (await planner.board_get("plan/a")).value == "the real plan"


async def test_ungranted_commands_on_its_own_subject_are_logged_under_its_name(run):
    token = await run.token("mallory")
    own, client = read_token(token).subject, await run.plain_nats(token)
    answers = await client.subscribe(f"{subjects.inbox(own)}.a")
    attempts = {
        "board_put": {"key": "plan/a", "value": "mine"},
        "task_post": {"tasks": [{"title": "forged"}]},
        "budget_set": {"microusd": 10**9},
        "grant_add": {"name": "mallory", "action": "run.manage"},
        "agent_add": {"name": "twin", "role": "operator"},
        "spend_reserve": {"microusd": 1},
        "log_read": {},
        "run_end": {"by": "operator"},
    }
    for op, arguments in attempts.items():
        await client.publish(own, envelope(op, op, **arguments), answers.subject)
        [(_, status, content)] = envelopes.unpack((await answers.next_msg(30)).data)[1]
        assert (status, envelopes.unpack(content)[0]) == (Status.REFUSED, "denied")

    logged = [(each["kind"], each["by"], each.get("command")) for each in (await run.records())[3:]]
    assert logged == [("refused", "mallory", op) for op in attempts]


@pytest.mark.parametrize(
    "flood", [b"junk" * 10_000, envelope("run_end", ""), envelope("status", "")], ids=["junk", "denied", "reads"]
)
async def test_a_flood_is_cut_off_while_another_agent_is_served_and_fills_no_log(run, flood):
    token, polite = await run.token("rude"), await run.agent("polite")
    own, client = (
        read_token(token).subject,
        await run.plain_nats(token, inbox_prefix=subjects.inbox(read_token(token).subject)),
    )

    async def cut_off():
        for _ in range(500):
            await client.publish(own, flood, f"{subjects.inbox(own)}.a")
        await polite.board_put(f"shared/{len(await polite.board_list(brief=True))}", "still here")
        with contextlib.suppress(nats.errors.TimeoutError):
            try:
                await client.request(own, b"", timeout=0.02)
            except nats.errors.NoRespondersError:
                return True

    await eventually(cut_off, "the broker stops listening to the flood")

    refused = await run.records("refused")
    seconds = (refused[-1]["time_ms"] - refused[0]["time_ms"]) / 1000 if refused else 0
    assert len(refused) <= 12 * (seconds + 1)


async def test_a_token_stops_working_when_it_expires(run):
    agent = await run.connect(await run.token("brief", expires_s=1))

    outcome = await asyncio.gather(agent.task_claim(wait_s=60), return_exceptions=True)

    assert "expired" in str(outcome[0])
