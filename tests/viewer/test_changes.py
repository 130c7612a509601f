"""A backlog on the page, from a real one."""

import re

import pytest
from playwright.async_api import expect

from tests.backlog.conftest import night  # noqa: F401
from tests.support.provider import Reply
from tests.viewer.pages import LAPTOP, PHONE, go_to

CODER = """
case "$FELIX_CHANGE$FELIX_ROUND" in
  spell1) sed -i 's/Helo/Hallo/' README; echo "Tried a word." ;;
  spell2) sed -i 's/Hallo/Hello/' README; echo "Spelt it properly." ;;
  doomed*) echo broken > doomed.txt ;;
  *) echo "$FELIX_CHANGE" > "$FELIX_CHANGE.txt" ;;
esac
"""
CHECK = "if grep -n -e Hallo -e broken README *.txt 2>/dev/null | grep .; then echo 'Not English.'; exit 1; fi"


def cards(page, column):
    return page.get_by_role("region", name=column, exact=True).locator(".change")


@pytest.mark.slow
async def test_a_backlog_moves_through_its_columns_and_a_change_shows_its_rounds(night, page_for, tmp_path):  # noqa: F811
    night.begin(README="Helo, world.\nGoodbye.\n")
    night.list("spell", "doomed", {"id": "after-doom", "after": ["doomed"]}, {"id": "later", "after": ["spell"]})
    night.provider(lambda _: Reply('{"verdict": "approve", "reasons": "It does what was asked."}'))
    reviewer = {"reviewer": {"model": "anthropic:claude-sonnet-4-6"}}
    night.plan(CODER, CHECK, jobs=2, agents=reviewer, reviewer="reviewer", rounds=2, approvals=["merge"])
    async with night.start() as swarm:
        await night.approval(swarm)
        page = await page_for(night.stack.json("view", night.run)["url"], viewport=LAPTOP)
        await page.get_by_role("button", name="Changes").click()
        await expect(cards(page, "Review")).to_contain_text([re.compile(r"Make spell.*round 2.*\$0\.0.*your approval")])
        await expect(cards(page, "Waiting").last).to_contain_text("after spell")
        waiting = await page.evaluate("felix.player.offset")

        await cards(page, "Review").click()
        second, first = (page.locator(".round", has_text=f"Round {number}") for number in (2, 1))
        await expect(second.locator("del mark, ins mark")).to_have_text(["Helo", "Hello"])
        await expect(second.locator(".step")).to_contain_text(
            ["Spelt it properly.", "passed", "It does what was asked."]
        )
        await expect(first.locator(".step")).to_contain_text(
            ["Tried a word.", re.compile("check failed.*Hallo.*Not English", re.DOTALL)]
        )
        await expect(page.get_by_role("button", name="approve", exact=True)).to_be_in_viewport(ratio=1)
        await first.get_by_role("button", name="Show the diff").click()
        await expect(first.locator("ins")).to_have_text(["Hallo, world."])
        await page.get_by_role("button", name="approve", exact=True).click()
        await swarm.client.approval_decide((await night.approval(swarm, 2)).id, "approve")
        changes = await night.ended(swarm)

    await expect(cards(page, "Landed")).to_contain_text([changes[each]["commit"][:7] for each in ("spell", "later")])
    await expect(cards(page, "Not landed")).to_contain_text(["a check failed", "skipped"])
    await expect(page.locator("#sheet h1")).to_have_text(f"2 of 4 changes landed on {night.branch}")
    spent = f"spent${changes['spell']['spent_microusd'] / 1e6:.6f}".rstrip("0")
    await expect(page.locator("#detail .facts")).to_contain_text(spent)
    await second.get_by_role("button", name="Conversation").click()
    await expect(page.locator(".turn.assistant")).to_contain_text("reasons: It does what was asked.")
    await page.go_back()
    await go_to(page, waiting)
    await expect(cards(page, "Landed")).to_have_count(0)

    night.stack.json("run", "export", night.run, tmp_path / "run.html", "--html")
    export = await page_for(f"{(tmp_path / 'run.html').as_uri()}#view=changes", viewport=PHONE, offline=True)
    await cards(export, "Not landed").first.click()
    await expect(export.locator("#detail ins")).to_have_text(["broken"])
    assert await export.evaluate("document.documentElement.scrollWidth") == PHONE["width"]


@pytest.mark.slow
async def test_a_round_that_a_person_sent_back_says_so_and_a_stopped_backlog_is_not_at_work(night, page_for):  # noqa: F811
    night.list("coffee")
    night.plan(rounds=1, approvals=["merge"])
    async with night.start() as swarm:
        await night.approval(swarm)
        page = await page_for(night.stack.json("view", night.run)["url"] + "&view=needs", viewport=LAPTOP)
        await page.get_by_role("link", name="Read its diff").click()
        await expect(page.locator("#detail ins")).to_have_text(["coffee"])
        await page.get_by_label("A note").fill("Use decaf.")
        await page.keyboard.press("Enter")
        await night.ended(swarm)

    await expect(page.locator(".step").last).to_have_text("Decisionsent back by operatorUse decaf.")
    await expect(cards(page, "Not landed")).to_be_in_viewport(ratio=1)
    await page.get_by_role("button", name="Requeue", exact=True).click()
    await expect(cards(page, "Not landed")).to_contain_text("requeued for the next run")
    await expect(page.locator("#sheet header")).to_contain_text("No runner is at work on it.")


async def test_only_the_runners_entries_make_a_backlog(run, page_for):
    planner = await run.agent("planner", "planner")
    await run.operator.grant_add("planner", "board.write", "swarm/**")
    await run.operator.board_put("swarm/backlog", '{"branch": "felix/x", "changes": ["a", "b"]}')
    await run.operator.board_put("swarm/changes/a", '{"title": "Honest"}')
    await planner.board_put("swarm/changes/b", '{"title": "Forged", "status": "landed"}')

    page = await page_for(run.stack.json("view", run.name)["url"] + "&view=changes")

    await expect(page.locator(".change")).to_contain_text(["Honest"])
    await expect(page.locator("#sheet h1")).to_have_text("0 of 2 changes landed on felix/x")
