"""The page says no more than the log knows, and no less."""

import re

import pytest
from playwright.async_api import expect

from felix_agents import Refused
from tests.sandbox.conftest import shop  # noqa: F401
from tests.support.provider import Reply
from tests.support.run import said
from tests.viewer.pages import LAPTOP, catches_up, open_tab, operator_url, runtime_of, watched, words_on

DIES_IN_A_CALL = """
import asyncio, os, sys
from felix_agents import connect

async def main():
    async with connect(os.environ["FELIX_TOKEN"]) as agent, connect(sys.argv[1]) as runtime:
        claim = await agent.task_claim()
        await runtime.spend_reserve(50_000, 900, claim.task)
        await agent.task_extend(claim)
        print("{}")
        await asyncio.sleep(600)

asyncio.run(main())
"""


@pytest.mark.slow
async def test_the_last_failure_is_the_last_attempts(run, page_for):
    await run.operator.task_post([{"id": "t", "title": "Slow", "max_attempts": 2, "timeout_s": 1}])
    worker = await run.agent("w1")
    await worker.task_fail(await worker.task_claim(), "No quota.")
    await worker.task_claim(wait_s=30)
    await run.record("task_dead")

    page = await page_for(await operator_url(run) + "&sel=task:t")

    failure = page.locator("#detail .part", has_text="Last failure")
    await expect(failure).to_have_text("Last failurew1 ran out of time during attempt 2 of Slow")


@pytest.mark.parametrize(
    ("fates", "words", "tone"),
    [
        (["done", "done"], "2 of 2 tasks done.", "done"),
        (["dead", None], "0 of 2 tasks done, 1 dead and 1 blocked.", "trouble"),
        ([None, None], "0 of 2 tasks done, 1 blocked and 1 unfinished.", "trouble"),
        (["cancelled", "cancelled"], "0 of 2 tasks done and 2 cancelled.", "trouble"),
        (["done", "cancelled"], "1 of 2 tasks done and 1 cancelled.", "plain"),
    ],
)
async def test_only_a_run_that_did_it_all_ends_with_a_tick(run, page_for, fates, words, tone):
    await run.operator.task_post([{"id": "a", "title": "A"}, {"id": "b", "title": "B", "after": ["a"]}])
    worker = await run.agent("w1")
    for task, fate in zip("ab", fates, strict=True):
        if fate == "cancelled":
            await run.operator.task_cancel(task)
        elif fate:
            claim = await worker.task_claim()
            await (worker.task_complete(claim) if fate == "done" else worker.task_fail(claim, "No.", retry=False))
    await run.operator.run_end()

    page = await page_for(await operator_url(run))

    await expect(page.locator("#sentence")).to_contain_text(words)
    await expect(page.locator("#sentence .glyph")).to_have_class(f"glyph {tone}")


async def test_the_dial_counts_blocked_tasks_beside_all_the_others(run, page_for):
    tasks = [{"id": name, "title": name} for name in ("done", "dead", "claimed", "cancelled", "ready")]
    await run.operator.task_post([*tasks, *[{"title": "Later", "after": ["dead"]}] * 7])
    worker = await run.agent("w1")
    await worker.task_complete(await worker.task_claim(task="done"))
    await worker.task_fail(await worker.task_claim(task="dead"), "No.", retry=False)
    await worker.task_claim(task="claimed")
    await run.operator.task_cancel("cancelled")
    page = await watched(page_for, await operator_url(run))
    assert "7 blocked" in await words_on(page)

    for task in ("claimed", "ready"):
        await run.operator.task_cancel(task)
    await catches_up(page, run)

    words = await words_on(page)
    assert words[words.index("blocked") - 1] == "7"


async def test_a_budget_in_tokens_is_drawn_in_tokens(new_run, page_for):
    run = await new_run(budget_tokens=10_000)
    _, runtime = await runtime_of(run, "w1")
    await runtime.spend_settle(await runtime.spend_reserve(0, 2_500))

    page = await watched(page_for, await operator_url(run) + "&tab=spend")

    assert "2,500 tokens" in await words_on(page, "timeline")
    await expect(page.locator("#budget")).to_have_text("2,500 of 10,000 tokens")
    await expect(page.locator("#panel-spend")).not_to_contain_text("$")


@pytest.mark.parametrize(("asked", "refusing"), [((10, 900), "of 1,000 tokens"), ((5_000_000, 10), r"of \$5.00")])
async def test_with_both_limits_the_header_marks_the_one_that_refuses_work(new_run, page_for, asked, refusing):
    run = await new_run(budget_microusd=5_000_000, budget_tokens=1_000)
    _, runtime = await runtime_of(run, "w1")
    await runtime.spend_settle(await runtime.spend_reserve(20_000, 400))
    page = await page_for(await operator_url(run), viewport=LAPTOP)
    await expect(page.locator("#budget .figures")).to_have_text(["$0.02 of $5.00", "400 of 1,000 tokens"])

    with pytest.raises(Refused):
        await runtime.spend_reserve(*asked)

    await expect(page.locator("#budget .figures", has_text="refusing work")).to_have_text([re.compile(refusing)])
    await run.operator.budget_set(microusd=9_000_000, tokens=9_000)
    await expect(page.locator("#budget")).to_have_text("$0.02 of $9.00400 of 9,000 tokens")


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["its task is cancelled", "the run has ended"])
async def test_an_approval_waits_only_while_it_is_needed(shop, page_for, ending):  # noqa: F811
    shop.hire("workspace", approvals=["write"])
    shop.provider(lambda _: Reply(calls=[("write", {"path": "a.txt", "text": "A."})]))
    async with shop.start("Write it.") as swarm:
        async for event in swarm.events():
            if event.kind == "task_extended":
                break
        page = await watched(page_for, shop.stack.json("view", shop.run)["url"] + "&tab=approvals")

        await expect(page.locator("#tab-approvals")).to_have_text("Approvals 1")
        await expect(page.locator("#sentence")).to_contain_text("ada wants to use write")
        words = await words_on(page)
        assert ("waiting" in words, "busy" in words) == (True, False)
        await expect(await open_tab(page, "Log")).to_contain_text("ada renewed its claim on")
        await expect(page.locator("body")).not_to_contain_text("720")

        await (swarm.client.task_cancel(event.record["task"]) if "task" in ending else swarm.client.run_end())

        await expect(page.locator("#tab-approvals")).to_have_text("Approvals")
        await expect(page).to_have_title(f"{shop.run} · Felix")
        await (await open_tab(page, "Approvals")).get_by_text("not needed").click()
        await expect(page.locator("#detail")).to_contain_text(f"none is needed: {ending}.")
        await expect(page.get_by_role("button", name="approve", exact=True)).to_have_count(0)
        asked = (await shop.records("approval_asked"))[0]["offset"]
        await page.goto(f"{page.url}&at={asked}")
        await expect(page.locator("#tab-approvals")).to_have_text("Approvals 1")
        await expect(page.get_by_role("button", name="approve", exact=True)).to_have_count(0)
        head = (await shop.records())[-1]["offset"]
        assert shop.stack.json("run", "show", shop.run, "--at", head)["pending_approvals"] == []
        with pytest.raises(Refused):
            await swarm.result()


@pytest.mark.slow
async def test_the_loss_of_an_agent_is_told_and_its_successor_names_it(new_run, page_for):
    run = await new_run(ttl_s=2)
    await run.operator.task_post([{"id": "t", "title": "Count"}])
    added = await run.operator.agent_add("first", "worker")
    page = await page_for(await operator_url(run))
    await said(process := run.spawn(DIES_IN_A_CALL, added["token"], added["runtime_token"]))

    process.kill()

    estimate = await run.record("spend_settled")
    await catches_up(page, run)
    await page.wait_for_function("() => felix.player.beat - felix.player.outline.beat[felix.player.offset] >= 1000")
    await expect(page.locator("#sentence")).to_have_text("first was lost: its heartbeats stopped")
    await (await run.agent("second")).task_claim()
    await expect(page.locator("#sentence")).to_have_text("second claimed Count for attempt 2, taking over from first")
    await page.goto(f"{page.url}&at={estimate['offset']}")
    await expect(page.locator("#sentence")).to_contain_text(
        "first lost contact during a call, and was charged an estimate"
    )
