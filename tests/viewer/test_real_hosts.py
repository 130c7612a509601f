"""The conversations of the real Claude Code and Codex, whose model is scripted."""

from playwright.async_api import expect

from tests.sandbox.conftest import shop  # noqa: F401
from tests.sandbox.test_real_hosts import host, pytestmark, serve, shell  # noqa: F401
from tests.support.provider import Reply
from tests.viewer.pages import LAPTOP, png


async def test_a_real_hosts_conversation_has_its_thinking_calls_results_and_images(shop, host, monkeypatch, page_for):  # noqa: F811
    (chart := shop.project / "chart.png").write_bytes(png(160, 90))
    (shop.project / "till.py").write_text("total = sum(prices[1:])\n")
    look = ("view_image", {"path": str(chart)}) if host == "codex" else ("Read", {"file_path": str(chart)})
    script = [
        Reply("I will read it.", [shell(host, "cat till.py")], thinking="The first price may be skipped."),
        Reply(calls=[look]),
        Reply("It skips the first price.", thinking="That is the fault."),
    ]
    serve(shop, monkeypatch, lambda request: script[len(request.tool_results)])
    await shop.go("What is wrong with the till?")
    [task] = await shop.done()

    page = await page_for(f"{shop.stack.json('view', shop.run)['url']}&conversation={task}", viewport=LAPTOP)

    replies = page.locator(".turn.assistant")
    await expect(replies).to_contain_text(["I will read it.", look[0], "It skips the first price."])
    await expect(page.locator(".thinking p")).to_have_text([script[0].thinking, script[2].thinking])
    await expect(replies.first.locator(".use > .output")).to_contain_text("sum(prices[1:])")
    await expect(page.locator("#conversation img")).to_have_js_property("naturalWidth", 160)
    await expect(page.locator("#conversation")).not_to_contain_text("no result yet")
    await expect(page.locator(".turn.tool")).to_have_count(0)
