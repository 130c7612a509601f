import shutil
from contextlib import AsyncExitStack

import pytest
from playwright.async_api import async_playwright, expect

_PATIENCE_MS = 20_000
# The page shows a change in its next frame, and Playwright gives up at once on a locator that matches several elements.
# With frames this late, a test that does not wait for one fails on any machine, and not only on a busy one.
_LATE_FRAMES = """{
  const request = requestAnimationFrame;
  window.requestAnimationFrame = (draw) => setTimeout(() => request(draw), 250);
}"""


@pytest.fixture
async def browser():
    """The system's Chromium. Playwright's own browsers are never downloaded."""
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        pytest.fail("Chromium is not on PATH. Install it, or run scripts/test, which does so on Debian.", pytrace=False)
    expect.set_options(timeout=_PATIENCE_MS)
    async with async_playwright() as playwright, await playwright.chromium.launch(executable_path=path) as launched:
        yield launched


@pytest.fixture
async def page_for(browser):
    """Opens pages, each in a context of its own. Any console error or uncaught exception fails the test.

    With `outage=True`, websocket connections may fail. Other options go to Playwright's `new_context`.
    """
    errors = []
    async with AsyncExitStack() as contexts:

        async def open_page(url, *, outage=False, **context_options):
            def hear(message):
                if message.type == "error" and not (outage and message.text.startswith("WebSocket connection to")):
                    errors.append(f"{message.text} ({message.location['url'][:200]})")

            context = await contexts.enter_async_context(await browser.new_context(**context_options))
            context.set_default_timeout(_PATIENCE_MS)
            await context.add_init_script(_LATE_FRAMES)
            context.on("console", hear)
            context.on("weberror", lambda event: errors.append(event.error.stack or event.error.message))
            page = await context.new_page()
            await page.goto(url)
            return page

        yield open_page
    assert not errors, "The page reported errors:\n" + "\n".join(errors)
