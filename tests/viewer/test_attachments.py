"""A file that an agent attached, on the page."""

import asyncio
from pathlib import Path

import pytest
from playwright.async_api import expect

from tests.sandbox.conftest import shop  # noqa: F401


@pytest.mark.slow
async def test_a_picture_is_shown_and_any_file_can_be_downloaded(shop, browser, page_for):  # noqa: F811
    picture = await (await browser.new_page(viewport={"width": 320, "height": 200})).screenshot()
    files = {"chart.png": picture, "<b>.svg": b"<svg xmlns='http://www.w3.org/2000/svg'><script>steal()</script></svg>"}
    for name, data in files.items():
        (shop.project / name).write_bytes(data)
    shop.hire("attach")
    await shop.play(*(("attach", {"path": name}) for name in files))
    url = shop.stack.json("view", shop.run)["url"]

    for listed, data in zip(shop.stack.json("attachment", "list", shop.run), files.values(), strict=True):
        page = await page_for(f"{url}&at={listed['id']}")
        await expect(page.locator("html")).to_have_attribute("data-offset", str(listed["id"]))
        await page.locator("#sentence").click()
        async with page.expect_download() as saving:
            await page.get_by_role("button", name=f"Download {listed['name']}").click()

        assert await asyncio.to_thread(Path(await (await saving.value).path()).read_bytes) == data
        if data is picture:
            await expect(page.get_by_alt_text("chart.png")).to_have_js_property("naturalWidth", 320)
        else:
            await expect(page.locator("img.attached")).to_have_count(0)
