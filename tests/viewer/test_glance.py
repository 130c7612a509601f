"""A long run shows its present before its history has been read."""

import json

import pytest
from playwright.async_api import expect

from tests.viewer.pages import catches_up, operator_url

TASKS = 20_000


async def holding_back_the_outline(page_for, url):
    """A page, and what lets its history arrive."""
    page, held = await page_for("about:blank"), []

    def relay(socket):
        server = socket.connect_to_server()
        socket.on_message(lambda text: held.append((server, text)) if is_held(text) else server.send(text))

    def is_held(text):
        return json.loads(text)["op"] == "outline" and json.loads(text)["from"] == 1

    await page.route_web_socket("**/ws", relay)
    await page.goto(url)
    return page, lambda: [server.send(text) for server, text in held]


@pytest.mark.slow
async def test_the_present_is_shown_and_kept_up_until_the_history_takes_its_place(new_run, page_for):
    run = await new_run(rate=0)
    await run.operator.task_post([{"id": "first", "title": "<b>Count</b> the herons"}, *[{"title": "More"}] * TASKS])
    await run.operator.budget_set(2_000_000)
    worker = await run.agent("w1")
    claim = await worker.task_claim()
    page, let_through = await holding_back_the_outline(page_for, await operator_url(run))

    await expect(page.locator("#latest-tasks .row").first).to_contain_text("<b>Count</b> the heronsfirstclaimed by w1")
    await expect(page.locator("#history")).to_be_visible()
    await expect(page.locator("#budget")).to_contain_text("$2")
    await page.keyboard.press("Space")
    await worker.task_complete(claim, "Seven.")
    await expect(page.locator("#latest-tasks")).to_contain_text("done by w1")
    await expect(page.locator("html")).to_have_attribute("data-glance", str((await run.operator.run_show())["offset"]))
    figures = await page.locator("#progress").text_content()

    let_through()
    await catches_up(page, run)
    await expect(page.locator("#mode")).to_have_text("Live")
    await expect(page.locator("#progress")).to_have_text(figures)
    await expect(page.locator("#latest-tasks")).to_be_hidden()
    await page.locator("#tab-log").click()
    await expect(page.locator("#panel-log")).to_be_visible()


async def test_a_link_to_an_earlier_moment_never_shows_the_present(new_run, page_for):
    run = await new_run(rate=0)
    await run.operator.task_post([{"title": "More"}] * TASKS)
    page = await page_for(f"{await operator_url(run)}&at=5")

    await expect(page.locator("html")).to_have_attribute("data-offset", "5")
    assert await page.locator("html").get_attribute("data-glance") is None
