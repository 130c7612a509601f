"""Needs you, and the forms with which a person acts."""

import json
import re

import pytest
from playwright.async_api import expect

from agents_tool.viewing import viewer_url
from felix_agents import Refused
from tests.viewer.pages import LAPTOP, PHONE, admin_url, open_tab, operator_url, runtime_of

WRITE = json.dumps({"path": "notes.md", "text": "".join(f'Line {number} says "hi".\n' for number in range(400))})
OPTIONS = ["Keep the old schema, and translate each request at the edge for as long as old clients call. " * 2, "Drop"]


async def needy(run):
    """One of each need. Returns the worker's clients."""
    worker, runtime = await runtime_of(run, "w1")
    await run.operator.task_post(
        [{"id": "broken", "title": "Migrate the orders"}, {"id": "notes", "title": "Write up"}]
    )
    await worker.task_fail(await worker.task_claim(task="broken"), "The table is locked.", retry=False)
    await worker.task_claim(task="notes")
    await runtime.approval_ask("a", WRITE, tool="write", task="notes")
    await worker.call("message_send", to="role:operator", body="Which branch?", ask=True)
    await run.operator.budget_set(microusd=100_000)
    with pytest.raises(Refused):
        await runtime.spend_reserve(250_000)
    return worker, runtime


def need(page, text):
    return page.locator(".need", has_text=text)


@pytest.mark.slow
async def test_an_admin_deals_with_every_need_of_every_run_on_one_screen(own_stack, new_run, page_for):
    first, second, ended = [await new_run(own_stack) for _ in range(3)]
    for run in (first, ended):
        await needy(run)
    await ended.operator.run_end()
    _, runtime = await runtime_of(second, "w2")
    page = await page_for(admin_url(own_stack), viewport=LAPTOP)
    await expect(page).to_have_title("(4) Felix")
    await expect(page.get_by_role("link", name=first.name)).to_contain_text("4 waiting for you")

    await page.get_by_role("button", name="Needs you").click()
    await runtime.approval_ask("q", "Which schema?", options=OPTIONS)

    await expect(page).to_have_title("(5) Felix")
    await expect(page.locator(".need")).to_contain_text(
        ['Line 1 says "hi".', "Which branch?", "$0.00 of $0.10", "The table is locked.", "Which schema?"]
    )
    await need(page, "Which branch?").get_by_role("textbox").fill("main")
    await page.get_by_role("link", name="Migrate the orders").click()
    await expect(page.locator("#detail")).to_contain_text("The table is locked.")
    await expect(page).to_have_title(f"(5) {first.name} · Felix")
    await page.keyboard.press("n")
    await need(page, "Which branch?").get_by_role("button", name="Send").click()
    await first.record("message_sent", by="operator", body="main")
    # The cards move up as one goes, and a click that is under way then would miss its button.
    await expect(page.locator(".need")).to_have_count(4)
    await page.get_by_role("button", name="Drop").click()
    await second.record("approval_decided", answer="Drop")
    await expect(page.locator(".need")).to_have_count(3)
    await page.get_by_role("button", name="approve", exact=True).click()
    await first.record("approval_decided", answer="approve")
    await expect(page.locator(".need")).to_have_count(2)
    await page.get_by_label("New limit in dollars").fill("two")
    await page.get_by_role("button", name="Raise").click()
    await expect(need(page, "budget").get_by_role("alert")).to_have_text("Type an amount such as $1.00.")
    await page.get_by_label("New limit in dollars").fill("0.2")
    await page.keyboard.press("Enter")
    await expect(need(page, "up to $0.25").get_by_role("alert")).to_have_text(
        "The call needs a limit of $0.25 or more."
    )
    await page.get_by_label("New limit in dollars").fill("$2.50")
    await page.keyboard.press("Enter")
    await first.record("budget_set", microusd=2_500_000)
    await expect(page.locator(".need")).to_have_count(1)
    await page.get_by_role("button", name="Cancel it").click()
    await first.record("task_cancelled", task="broken")

    await expect(page.locator("#sheet")).to_contain_text("Nothing needs you")
    await expect(page).to_have_title(f"{first.name} · Felix")


async def test_a_runs_token_sees_its_own_needs_and_a_viewer_can_act_on_none(run, new_run, page_for):
    await needy(run)
    await needy(await new_run())
    page = await page_for(viewer_url(await run.token("guest", "viewer")) + "&view=needs", viewport=PHONE)

    await expect(page).to_have_title(f"(4) {run.name} · Felix")
    await expect(page.locator(".need")).to_have_count(4)
    await expect(page.locator(".need form")).to_have_count(0)
    assert await page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    assert [each["code"] for each in await run.records("refused")] == ["budget_exhausted"]


async def test_the_tabs_fit_with_their_counts(run, page_for):
    await needy(run)

    page = await page_for(await operator_url(run), viewport=LAPTOP)

    await expect(page.get_by_role("tab")).to_contain_text(["Messages 1", "Approvals 1"])
    await expect(page.get_by_role("tab", name="Log")).to_be_in_viewport(ratio=1)


async def test_the_title_counts_while_no_frame_is_drawn_and_wherever_the_playhead_is(run, page_for):
    worker = await run.agent("w1")
    page = await page_for(await operator_url(run) + "&at=1")
    await expect(page.locator("#mode")).to_have_text("Paused")
    await page.evaluate("() => { window.requestAnimationFrame = () => {}; }")

    await worker.call("message_send", to="operator", body="Anybody there?", ask=True)

    await expect(page).to_have_title(f"(1) {run.name} · Felix")


@pytest.mark.slow
@pytest.mark.parametrize("to", ["operator", "role:operator"])
async def test_a_question_is_counted_and_its_reply_survives_a_link(run, page_for, to):
    question = await (await run.agent("w1")).call("message_send", to=to, body="Which branch?", ask=True)
    page = await page_for(await operator_url(run), viewport=LAPTOP)
    await expect(page.locator("#tab-messages")).to_have_text("Messages 1")
    await expect(page.locator("#needs")).to_have_text("Needs you 1")

    await (await open_tab(page, "Messages")).get_by_text("Which branch?").click()
    await page.get_by_label("Reply to w1").fill("The one called")
    await page.locator("#detail .facts").get_by_role("button", name="w1").click()
    await expect(page.locator("#detail h2")).to_have_text("w1")
    await page.get_by_role("button", name="‹ Back").click()  # noqa: RUF001
    await page.get_by_label("Reply to w1").press("End")
    await page.keyboard.type(" main")
    await page.keyboard.press("Enter")

    await run.record("message_sent", reply_to=question["id"], body="The one called main")
    await expect(page.locator("#tab-messages")).to_have_text("Messages")
    await expect(page.locator("#needs")).to_have_text("Needs you")


async def test_a_long_write_is_readable_with_its_buttons_in_view_and_can_be_denied_with_a_note(run, page_for):
    _, runtime = await runtime_of(run, "w1")
    asked = await runtime.approval_ask("a", WRITE, tool="write")
    page = await page_for(f"{await operator_url(run)}&sel=record:{asked.id}", viewport=LAPTOP)

    await expect(page.locator("#detail ins").nth(1)).to_have_text('Line 1 says "hi".')
    for name in ("approve", "deny"):
        await expect(page.get_by_role("button", name=name, exact=True)).to_be_in_viewport(ratio=1)
    await page.get_by_label("A note").press("Enter")
    await page.get_by_label("A note").fill("Too long.")
    await page.get_by_role("button", name="deny").click()

    decided = await runtime.approval_get(asked.id, wait_s=60)
    assert (decided.answer, decided.note) == ("deny", "Too long.")
    await expect(page.locator("#detail")).to_contain_text("Decision")
    await page.goto(f"{page.url}&at={asked.id}")
    await expect(page.locator("#detail .part", has_text="Later")).to_contain_text("operator denied")
    await expect(page.locator("#detail form")).to_have_count(0)


async def test_long_options_wrap_and_enter_gives_an_answer(run, page_for):
    _, runtime = await runtime_of(run, "w1")
    choice = await runtime.approval_ask("a", "Which schema?", options=[*OPTIONS, "x" * 300])
    free = await runtime.approval_ask("b", "Why?")
    page = await page_for(f"{await operator_url(run)}&sel=record:{free.id}", viewport=LAPTOP)

    await page.get_by_label("Your answer").press_sequentially("Because")
    await page.keyboard.press("Shift+Enter")
    await page.keyboard.type("it is old.")
    await page.keyboard.press("Enter")

    assert (await runtime.approval_get(free.id, wait_s=60)).answer == "Because\nit is old."
    await page.goto(page.url.replace(f"record:{free.id}", f"record:{choice.id}"))
    await expect(page.locator(".option")).to_have_count(3)
    assert await page.locator(".option").evaluate_all(
        "all => all.every((each) => each.scrollWidth <= each.clientWidth && each.getBoundingClientRect().right < 1270)"
    )


@pytest.mark.slow
@pytest.mark.parametrize("delay_ms", [0, 900])
async def test_a_double_click_acts_once_and_never_on_the_next_item(run, page_for, delay_ms):
    worker, runtime = await runtime_of(run, "w1")
    await run.operator.task_post([{"id": "t", "title": "Fragile"}])
    await worker.task_fail(await worker.task_claim(), "It broke.", retry=False)
    for key in "ab":
        await runtime.approval_ask(key, '{"command": "ls"}', tool="exec")
    page = await page_for(await operator_url(run) + "&view=needs", viewport=LAPTOP)

    await page.get_by_role("button", name="approve", exact=True).first.dblclick(delay=delay_ms)
    await expect(page.get_by_role("button", name="approve", exact=True)).to_have_count(1)
    await expect(page.locator("#toast")).to_have_text("Approved.")
    await page.get_by_role("link", name="Fragile").click()
    await page.locator("#detail").get_by_role("button", name="Requeue", exact=True).dblclick()

    await expect(page.locator("#detail .pill")).to_have_text("ready")
    await expect(page.locator("#toast")).to_have_text("Requeued t.")
    await expect(page.locator("body")).not_to_contain_text(re.compile("already decided|Only a dead"))
    assert [len(await run.records(kind)) for kind in ("approval_decided", "task_requeued")] == [1, 1]
