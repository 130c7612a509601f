"""A plan that was mended is shown as it stood at the playhead."""

from playwright.async_api import expect

from tests.viewer.pages import catches_up, go_to, open_tab, operator_url, shows


async def test_a_task_is_shown_with_the_edits_up_to_the_playhead(run, page_for):
    worker = await run.agent("w1")
    tasks = [{"id": "draft", "title": "Draft"}, {"id": "send", "title": "Send it", "body": "old " * 2_000}]
    await run.operator.task_post(tasks)
    before = (await run.operator.run_show())["offset"]
    page = await page_for(await operator_url(run))
    await catches_up(page, run)

    await run.operator.task_update("send", title="Publish it", body="The new body.", after="draft", assignee="w1")
    await worker.task_complete(await worker.task_claim(task="draft"), "Rough.")
    await run.operator.task_redo("draft", "Smooth it.")
    await catches_up(page, run)
    await (await open_tab(page, "Tasks")).get_by_text("Publish it").click()

    detail = page.locator("article")
    for text in ("Publish it", "The new body.", "assignee", "draft-redo-1", "blocked"):
        await expect(detail).to_contain_text(text)
    await expect(detail).not_to_contain_text("old old")
    await go_to(page, before)
    await shows(page, before)
    for text in ("Send it", "old old", "ready"):
        await expect(detail).to_contain_text(text)
    await expect(detail).not_to_contain_text("Needs")
