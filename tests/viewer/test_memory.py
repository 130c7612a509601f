"""The Memory screen, and a recall on a run's log, in a browser."""

import pytest
from playwright.async_api import expect

from agents_tool.viewing import viewer_url
from tests.services.desk import Desk
from tests.viewer.pages import LAPTOP, PHONE

_HOSTILE = '<img src=x onerror="alert(1)"> The heron nests by the old mill.'


@pytest.fixture
async def desk(stack, tmp_path):
    with Desk.on(stack, tmp_path) as opened:
        await opened.call("run_create", "night")
        await opened.call("memory_attach", "night", "birds")
        await opened.call("memory_import", "birds", [{"text": f"Sparrow number {n}"} for n in range(40)])
        await opened.call("memory_add", "birds", "Own", caller=(await opened.call("key_create", "shop"))["caller"])
        async with opened.operator("night") as operator:
            await operator.memory_remember("birds", _HOSTILE, untrusted=True)
            await operator.memory_recall("birds", "herons")
        yield opened


@pytest.mark.parametrize("viewport", [LAPTOP, PHONE])
async def test_a_space_is_searched_shows_each_origin_and_forgets_after_asking(desk, page_for, viewport):
    page = await page_for(viewer_url(desk.token), viewport=viewport)
    await page.get_by_role("link", name="Memory").click()
    await page.get_by_role("link", name="birds").click()
    items = page.get_by_role("article")
    await expect(items).to_have_count(30)
    await page.get_by_role("button", name="Show more").click()
    await expect(items).to_have_count(41)
    assert await page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    await page.get_by_label("Whose items").select_option(label="Only for shop (1)")
    await expect(items).to_have_count(1)
    await page.go_back()
    await page.get_by_label("Search", exact=True).fill("nesting herons")
    await expect(items).to_have_count(1)
    for shown in (_HOSTILE, "operator in night", "Written after untrusted text"):
        await expect(items).to_contain_text(shown)
    await items.get_by_role("button", name="Forget").dblclick()
    await items.get_by_role("button", name="Forget").click()
    await items.get_by_role("button", name="Erase for good").click()

    await expect(page.get_by_text("Nothing fits")).to_be_visible()
    await expect(page.locator(".erased").get_by_role("link")).to_have_text("night")
    assert await desk.call("memory_search", "birds", "heron") == []


@pytest.mark.slow
async def test_a_recall_shows_what_the_agent_was_told(desk, page_for):
    page = await page_for(viewer_url(await desk.call("operator_token", "night")), viewport=LAPTOP)
    await page.get_by_role("tab", name="Log").click()

    await page.get_by_text("recalled 1 item from").first.click()

    await expect(page.locator(".remembered")).to_contain_text(_HOSTILE)
