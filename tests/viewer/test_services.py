"""The Services screen, in a browser."""

import asyncio

import pytest
from playwright.async_api import expect

from agents_tool.viewing import viewer_url
from tests.services.desk import Desk, reached
from tests.support.provider import Reply, Status
from tests.viewer.pages import LAPTOP, PHONE

_HOSTILE = '<img src=x onerror="alert(1)"> **hello**'
_BROKEN = "from felix_agents import AttemptError\n\ndef work(claim):\n    raise AttemptError('No', retry=False)\n"


@pytest.fixture
def desk(stack, tmp_path):
    with Desk.on(stack, tmp_path) as opened:
        yield opened


async def say(page, text):
    await page.get_by_label("Message", exact=True).fill(text)
    await page.keyboard.press("Enter")


@pytest.mark.slow
async def test_the_chat_box_streams_keeps_its_thread_stops_and_opens_its_run(desk, page_for):
    await desk.deploy_model("support", goal="Help with orders", budget=0.1, service={"daily_budget": 5})
    await desk.runner()
    page = await page_for(viewer_url(desk.token), viewport=LAPTOP)
    await page.get_by_role("link", name="Services").click()
    await page.get_by_role("link", name="support").click()
    said = page.get_by_role("log")
    await expect(page.get_by_role("button", name="Send")).to_be_in_viewport()

    await say(page, _HOSTILE)
    await expect(said).to_contain_text(f"You said: {_HOSTILE}Version 1 · $0.00011")
    hold = desk.hold()
    await say(page, "Count")
    await reached(hold)
    await expect(said).to_contain_text("one two")
    await page.get_by_role("button", name="Stop").click()
    await expect(said).to_contain_text("Stopped.")
    desk.respond = lambda _: Status(401, "That key is no good.")
    await say(page, "Again")
    await expect(said).to_contain_text("That key is no good.")

    assert desk.provider.requests[1].texts[0] == _HOSTILE and not await page.locator("img").count()
    await expect(page.get_by_label("Today")).to_contain_text("Turns today3Since 00:00 UTCFailed133.3%")
    await expect(page.get_by_label("Threads").get_by_role("link")).to_contain_text("admin · 3 turns")
    await page.get_by_role("link", name="Open its run").click()
    await expect(page.locator("#run-name")).to_contain_text("thr_")
    await page.go_back()
    await expect(page.get_by_role("heading", name="support")).to_be_visible()


@pytest.mark.slow
async def test_an_approval_in_a_thread_is_decided_in_needs_you(desk, page_for):
    tools = {"tools.py": 'def refund() -> str:\n    """Pays."""\n    return "Paid back."\n'}
    await desk.deploy_model("support", tools, {"tools": ["tools.py:refund"], "approvals": ["refund"]})
    desk.respond = lambda request: Reply(*request.tool_results) if request.tool_results else Reply("", [("refund", {})])
    await desk.runner()
    page = await page_for(f"{viewer_url(desk.token)}&view=services&service=support", viewport=LAPTOP)

    await say(page, "Refund me")
    await page.get_by_role("link", name="Decide it").click()
    await page.get_by_role("button", name="approve").click()
    await page.go_back()

    await expect(page.get_by_role("log")).to_contain_text("Paid back.")


@pytest.mark.parametrize("viewport", [LAPTOP, PHONE])
async def test_versions_and_schedules_are_managed_from_the_screen(desk, page_for, viewport):
    schedules = [{"name": "yearly", "cron": "@yearly", "timezone": "Europe/Berlin", "input": "Report"}]
    await desk.deploy_function(name="echo", schedules=schedules)
    await desk.deploy_function(name="echo", schedules=schedules, canary=10)
    page = await page_for(f"{viewer_url(desk.token)}&view=services&service=echo", viewport=viewport)
    versions, listed = page.get_by_label("Versions"), page.get_by_label("Schedules")
    await expect(page.get_by_text("No runner", exact=True)).to_be_visible()

    await page.get_by_label("The canary's share").select_option("25")
    await expect(versions).to_contain_text("Stable, 75%")
    await listed.get_by_role("button", name="Run now").click()
    await expect(page.get_by_label("Threads")).to_contain_text("Report")
    await listed.get_by_role("button", name="Pause").click()
    await expect(listed).to_contain_text("An admin paused it.")
    assert await page.evaluate("document.documentElement.scrollWidth") <= viewport["width"]
    await versions.get_by_role("button", name="Promote").click()
    await expect(versions).to_contain_text("Version 2Stable")

    shown = await desk.call("service_show", "echo")
    assert (shown["stable"], shown["canary"]) == (2, None)
    await desk.call("service_delete", "echo")


@pytest.mark.slow
async def test_a_canary_that_the_scan_rolled_back_is_said_to_be_until_it_gets_a_share_again(desk, page_for):
    await desk.deploy_function(name="echo")
    await desk.deploy_function(_BROKEN, name="echo", canary=100)
    await desk.runner()
    page = await page_for(f"{viewer_url(desk.token)}&view=services&service=echo", viewport=LAPTOP)
    versions, notice = page.get_by_label("Versions"), page.get_by_text("The canary, version 2, was rolled back.")

    await asyncio.gather(*(desk.post_turn("echo", f"Turn {n}") for n in range(45)))

    await expect(notice).to_be_in_viewport()
    await expect(versions).to_contain_text("Canary, rolled back")
    await expect(page.get_by_label("Anomalies")).to_contain_text("Version 2: 100.0% of its last")
    await expect(page.get_by_role("button", name="Send")).to_be_in_viewport(ratio=1)
    await page.get_by_label("The canary's share").select_option("5")
    await expect(versions).to_contain_text("Canary, 5%")
    await expect(notice).to_be_hidden()
    await expect(page.get_by_label("Anomalies")).to_contain_text("Rolled back")
