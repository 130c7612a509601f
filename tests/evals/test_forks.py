import asyncio
import json
import sys
import threading

import pytest

from agents_run.runner.forks import fork_run
from felix_agents import Refused, start_swarm
from tests.evals.support import clerk
from tests.services.desk import reached
from tests.support.provider import Hold, Reply


async def approving(file, text, run):
    async with start_swarm(file, text, run) as swarm:
        async for event in swarm.events():
            if event.kind == "approval_asked":
                await swarm.client.approval_decide(event.record["offset"], "approve")
        return await swarm.result()


def kinds(records, kind):
    return [each for each in records if each["kind"] == kind]


@pytest.mark.slow
@pytest.mark.timeout(600)
async def test_a_fork_at_every_offset_verifies_and_finishes_and_pays_for_nothing_twice(lab, monkeypatch):
    for name in ("FELIX_TOKEN", "OPENAI_BASE_URL", "OPENAI_API_KEY"):
        monkeypatch.setenv(name, lab.env[name])
    monkeypatch.setattr("sys.path", [*sys.path])
    shop = lab.shop(agent={"approvals": ["refund"], "prompt": "Long. " * 1_000}, budget=1, memory="notes")
    first = await approving(shop, "look_up refund", "first")
    original, ends = await lab.records("first"), set()

    for at in range(1, len(original) + 1):
        calls, refunds = len(lab.provider.requests), len(lab.refunds)
        fork = await fork_run("first", at, f"fork-{at}", None)
        result = await approving(fork.file, fork.text, fork.run)

        records, shared = await lab.records(fork.run), original[: fork.at]
        assert at <= fork.at and records[: fork.at] == shared and records[fork.at]["kind"] == "run_forked"
        assert (result.output, result.spent_microusd) == (first.output, first.spent_microusd), at
        assert len(lab.provider.requests) - calls == 3 - len(kinds(shared, "model_call"))
        assert len(lab.refunds) - refunds == (len(kinds(shared, "tool_call")) < 2)
        assert len(kinds(records, "approval_asked")) == len(kinds(records, "run_ended")) == 1
        await lab.verify(fork.run)
        ends.add(fork.at)

    assert await lab.records("first") == original
    assert len(ends) > len(original) / 2 and not ends & {each["offset"] for each in kinds(original, "model_call")}


@pytest.mark.slow
async def test_an_edited_prompt_applies_to_the_conversation_under_way_and_outlasts_a_kill(lab):
    lab.result("swarm", lab.shop(agent={"prompt": "Be curt."}), "--input", "look_up refund", "--run", "first")
    at = (await lab.records("first", "tool_call"))[0]["offset"]
    command = (
        "fork",
        "first",
        "--at",
        f"#{at}",
        "--manifest",
        lab.shop(agent={"prompt": "Be warm."}),
        "--as",
        "second",
    )
    held, before = Hold(Reply("Never heard."), threading.Event()), len(lab.provider.requests)
    lab.respond = lambda asked: held if len(asked.tool_results) == 2 and not held.reached.is_set() else clerk(asked)
    killed = lab.start(*command)
    await reached(held)
    killed.kill()
    held.event.set()

    done = lab.run(*command, "--json")

    assert json.loads(done.stdout)["output"] == "Done. A-1 has shipped. Refunded A-1."
    assert "Files are not rewound" in done.stderr
    asked = lab.provider.requests[before:]
    assert [(each.system[:8], len(each.tool_results)) for each in asked] == [("Be warm.", n) for n in (1, 2, 2)]
    assert asked[1].body == asked[2].body and "curt" not in json.dumps(asked[2].body)
    said = [
        each["text"][:8] for each in lab.json("transcript", "second", "answer")["turns"] if each["role"] == "system"
    ]
    assert said == ["Be curt.", "Be warm."]
    assert lab.refunds == ["A-1", "A-1"]


@pytest.mark.slow
async def test_without_a_manifest_a_fork_has_the_one_that_the_run_had(lab):
    lab.result("swarm", lab.shop(agent={"prompt": "Be curt."}), "--input", "look_up", "--run", "first")
    lab.shop(agent={"prompt": "Be warm."})

    result = lab.result("fork", "first", "--at", 1)

    assert result["run"].startswith("first-fork-") and result["output"] == "Done. A-1 has shipped."
    assert {each.system[:8] for each in lab.provider.requests} == {"Be curt."}


@pytest.mark.slow
async def test_a_fork_that_cannot_work_is_refused_before_it_is_made(lab):
    lab.result("swarm", lab.shop(), "--input", "Hello", "--run", "first")
    refusals = {
        "ends at offset": ("first", "--at", 10_000),
        "already a run 'first'": ("first", "--at", 5, "--as", "first"),
        "differs from that of first in its goal": ("first", "--at", 5, "--manifest", lab.shop("other", goal="More")),
        "no run 'absent'": ("absent", "--at", 1),
        "no run 'control'": ("control", "--at", 1),
        "agents-run case": ("thr_" + "0" * 26, "--at", 1),
    }

    for said, arguments in refusals.items():
        assert said in lab.result("fork", *arguments, exits=1)["error"]["message"]

    assert [each["run"] for each in await lab.call("run_list")] == ["first"]
    assert "nothing left to do" in lab.run("fork", "first", "--at", len(await lab.records("first"))).stderr


async def test_a_fork_of_a_busy_run_ends_at_a_command_and_leaves_its_claims_alone(run):
    worker = await run.agent("w1")
    await asyncio.gather(*(run.operator.task_post([{"id": f"{n}{k}", "title": "t"} for k in "ab"]) for n in range(20)))
    claim = await worker.task_claim()
    records = [each async for each in run.operator.log()]
    posted = kinds(records, "task_posted")

    made = await run.admin.run_fork(run.name, posted[10]["offset"], f"{run.name}-f")
    whole = await run.admin.run_fork(run.name, records[-1]["offset"], f"{run.name}-g")

    assert (made["forked_at"], made["tasks"]["ready"]) == (posted[11]["offset"], 12)
    assert (whole["tasks"]["claimed"], whole["tasks"]["ready"]) == (0, 40)
    assert (await run.admin.run_verify(made["run"]))["problems"] == []
    await worker.task_complete(claim, "Still mine.")
    with pytest.raises(Refused, match="already a run"):
        await run.admin.run_fork(run.name, 1, made["run"])
