import io
import re

import pytest
from playwright.async_api import expect

from felix_broker.core import limits
from felix_broker.core.errors import Refused
from felix_viewer.html_export import write_page


def hostile(place):
    return f'{place}</script><!--<script><img src=x onerror="window.hacked=1"><script>window.hacked=1</script>'


@pytest.mark.slow
async def test_an_export_replays_from_disk_and_shows_markup_as_text(run, stack, page_for, tmp_path):
    worker, artifact = await run.agent("w1"), "x " * 3_000 + hostile("artifact")
    await run.operator.task_post([{"id": "t1", "title": hostile("title")}])
    await worker.task_complete(await worker.task_claim(), artifact)
    await worker.board_put(hostile("shared/key"), hostile("value"))
    await worker.message_send("operator", hostile("message"))
    offsets = {record["kind"]: record["offset"] for record in await run.records()}
    file = tmp_path / "run.html"

    exported = stack.json("run", "export", run.name, file, "--html")

    assert (exported["records"], exported["artifacts"]) == (offsets["message_sent"], 1)
    assert not re.search(r"eyJ[\w-]+\.eyJ", file.read_text())
    page = await page_for(file.as_uri(), offline=True)
    for kind, places in {
        "task_posted": ["title"],
        "message_sent": ["message"],
        "task_done": ["artifact"],
        "board_put": ["shared/key", "value"],
    }.items():
        await expect(page.locator("html")).to_have_attribute("data-offset", re.compile("[1-9]"))
        await page.fill("#go-to", str(offsets[kind]))
        await page.press("#go-to", "Enter")
        await expect(page.locator("html")).to_have_attribute("data-offset", str(offsets[kind]))
        await page.click("#sentence")
        for place in places:
            await expect(page.locator("#detail-body")).to_contain_text(hostile(place))
    assert await page.evaluate("[window.hacked, document.images.length]") == [None, 0]


async def test_the_exports_policy_stops_a_script_that_got_in(run, stack, browser, tmp_path):
    file = tmp_path / "run.html"
    stack.json("run", "export", run.name, file, "--html")
    planted = '<script>window.hacked=1</script><script src="data:text/javascript,window.hacked=2"></script>'
    file.write_text(file.read_text().replace("</body>", f"{planted}</body>"))

    page = await browser.new_page()
    await page.goto(file.as_uri())

    await expect(page.locator("#run-name")).to_have_text(run.name)
    assert await page.evaluate("window.hacked") is None


async def test_a_run_too_large_for_a_page_is_refused_before_its_artifacts_are_fetched(run, monkeypatch):
    file = io.BytesIO()
    await write_page(run.operator, file)
    monkeypatch.setattr(limits, "HTML_EXPORT_BYTES", file.tell() + 10_000)
    await run.operator.artifact_put("x" * 20_000)

    with pytest.raises(Refused, match="without --html"):
        await write_page(run.operator, file := io.BytesIO())
    assert file.tell() < limits.HTML_EXPORT_BYTES
