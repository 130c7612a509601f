"""The Fork button, a fork's own page, and how the list of runs shows forks and cases."""

import pytest
from playwright.async_api import expect

from agents_tool.viewing import viewer_url
from felix_broker.core.names import SWARM_CASE
from tests.services.desk import Desk
from tests.viewer.pages import LAPTOP, PHONE, go_to, operator_url, shows

_ROWS = """() => {
  const shown = [...document.getElementById("transport").children].filter((each) => each.offsetHeight);
  const middles = shown.map((each) => each.getBoundingClientRect()).map(({ y, height }) => y + height / 2);
  return new Set(middles.map(Math.round)).size;
}"""


@pytest.fixture
def desk(stack, tmp_path):
    with Desk.on(stack, tmp_path) as opened:
        yield opened


def fork_button(page):
    return page.get_by_role("button", name="Fork", exact=True)


@pytest.mark.parametrize(("viewport", "rows"), [(LAPTOP, 1), (PHONE, 3)])
async def test_fork_shows_and_copies_the_command_for_the_moment_on_display(run, page_for, viewport, rows):
    await run.operator.task_post([{"id": "t1", "title": "One"}, {"id": "t2", "title": "Two"}])
    page = await page_for(await operator_url(run), viewport=viewport, permissions=["clipboard-read", "clipboard-write"])
    await go_to(page, 2)
    await shows(page, 2)
    assert await page.evaluate(_ROWS) == rows
    assert await page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    await fork_button(page).press("Enter")

    dialog, command = page.get_by_role("dialog", name="Fork"), f"agents-run fork {run.name} --at 2"
    for shown in (command, "Files are not rewound", "Tool calls after this point are made again", "Copied."):
        await expect(dialog).to_contain_text(shown)
    assert await page.evaluate("navigator.clipboard.readText()") == command
    await page.keyboard.press("ArrowLeft")
    await page.keyboard.press("Escape")
    await expect(fork_button(page)).to_be_focused()
    assert await page.evaluate("felix.player.wanted") == 2


async def test_without_a_clipboard_the_command_is_selected(run, page_for):
    page = await page_for(f"{await operator_url(run)}&at=1", viewport=LAPTOP)
    await page.evaluate("delete Navigator.prototype.clipboard")

    await fork_button(page).click()

    await expect(page.get_by_role("dialog")).to_contain_text("keeps its clipboard shut")
    assert (await page.evaluate("`${getSelection()}`")).strip() == f"agents-run fork {run.name} --at 1"


@pytest.mark.slow
async def test_no_fork_is_offered_of_a_thread_or_a_backlog(desk, run, page_for):
    await desk.deploy_function(name="echo")
    await desk.runner()
    thread = (await desk.turn("echo", "Hello"))["run"]
    await run.operator.board_put("swarm/backlog", "{}")

    for url in (f"{viewer_url(desk.token)}&run={thread}", await operator_url(run)):
        page = await page_for(url, viewport=LAPTOP)
        await expect(page.get_by_role("button", name="Copy link")).to_be_visible()
        await expect(fork_button(page)).to_be_hidden()


@pytest.mark.slow
@pytest.mark.parametrize("is_export", [False, True])
async def test_a_fork_has_its_own_name_at_every_offset(run, stack, page_for, tmp_path, is_export):
    worker, name = await run.agent("w1"), f"{run.name}-again"
    await run.operator.task_post([{"id": "t1", "title": "One"}])
    await worker.task_complete(await worker.task_claim(), "Done")
    at = (await run.record("task_claimed"))["offset"]
    await run.admin.run_fork(run.name, at, name)
    url = viewer_url(await run.admin.operator_token(name))
    if is_export:
        stack.json("run", "export", name, tmp_path / "fork.html", "--html")
        url = (tmp_path / "fork.html").as_uri()
    page = await page_for(url, viewport=LAPTOP)
    await expect(page.locator("#run-name")).to_have_text(name)

    for offset in range(1, await page.evaluate("felix.player.outline.head") + 1):
        await go_to(page, offset)
        await shows(page, offset)
        await expect(page.locator("#run-name")).to_have_text(name)
        if offset == at + 1:
            await expect(page.locator("#sentence")).to_contain_text(f"forked here from {run.name}")

    await expect(fork_button(page)).to_be_visible(visible=not is_export)
    assert f"run={name}" in page.url


async def test_the_list_marks_forks_and_leaves_out_cases_until_it_is_searched(desk, page_for):
    for name in ("night", "case-1", "case-2"):
        await desk.call("run_create", name)
    for name in ("case-1", "case-2"):
        async with desk.operator(name) as operator:
            await operator.board_put(SWARM_CASE, "{}")
    await desk.call("run_fork", "night", 2, "dawn")
    page = await page_for(viewer_url(desk.token), viewport=LAPTOP)
    rows, note = page.locator(".run-row"), page.get_by_text("2 runs of evals' cases are left out")

    await expect(note).to_be_visible()
    await expect(rows).to_have_count(2)
    await expect(rows.filter(has_text="dawn")).to_contain_text("fork of night at #2")
    await page.get_by_label("Find a run").fill("case")
    await expect(rows).to_contain_text(["case-2", "case-1"])
    await expect(note).to_be_hidden()
