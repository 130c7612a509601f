"""Getting about: search, Back, Go to, links, and the board's differences."""

import json
import re
from datetime import UTC, datetime

import pytest
from playwright.async_api import expect

from tests.support.page_modules import run_in_node
from tests.viewer.pages import LAPTOP, catches_up, go_to, open_tab, operator_url, shows
from tests.viewer.test_conversation import speaker


@pytest.mark.slow
async def test_a_search_finds_the_words_on_screen_and_not_how_they_are_stored(run, page_for, tmp_path):
    await run.operator.task_post([{"id": "t", "title": "Count the herons"}])
    one = await speaker(run, "w1", "t")
    await one.say('Look for the "grey" ones.', "Filler. " * 1_000 + 'They stand "très still".')
    await one.agent.task_complete(one.claim, "Filler. " * 1_000 + "Seven\negrets.")
    await one.agent.board_put("shared/note", json.dumps({"said": 'an "égret"'}))
    kinds = {each["offset"]: each["kind"] for each in await run.records()}
    run.stack.json("run", "export", run.name, tmp_path / "run.html", "--html")
    searches = {
        "time": [],
        "part_kind": [],
        "w1 finished count the herons": ["task_done"],
        '"Claimed Count"': ["task_claimed"],
        'the "grey" ones': ["model_call"],
        "“très still”": ["model_call"],
        "seven egrets": ["task_done"],
        'an "égret"': ["board_put"],
        "task_posted": ["task_posted"],
    }

    for url in (await operator_url(run), (tmp_path / "run.html").as_uri()):
        page = await page_for(url)
        await catches_up(page, run)
        for text, wanted in searches.items():
            found = await page.evaluate("text => felix.player.source.search(text, felix.player.offset, 1)", text)
            assert [kinds[offset] for offset in found["offsets"]] == wanted, (text, url)
        await page.keyboard.press("/")
        await page.keyboard.type("Seven egrets")
        await expect(page.locator("#panel-log .row")).to_contain_text(["w1 finished Count the herons"])


async def test_the_kind_menu_has_calls_and_approvals(run, page_for):
    one = await speaker(run, "w1")
    await one.use("read", {"line": 1, "path": "a.py"}, "x = 1", "Reading.")
    await one.runtime.approval_ask("a", "Shall I?")
    log = await open_tab(await page_for(await operator_url(run)), "Log")

    for kind, row in {
        "Model calls": "Reading.$0.00125",
        "Tool calls": "w1 used read: a.py",
        "Approvals": "Shall I?",
    }.items():
        await log.get_by_label("Kind").select_option(kind)
        await expect(log.locator(".row")).to_have_text([re.compile(re.escape(row))])


@pytest.mark.slow
async def test_back_goes_back_one_step_in_the_panel_and_in_the_browser(run, page_for):
    worker, reason = await run.agent("w1"), "The certificate of the registry expired on Tuesday."
    await run.operator.task_post([{"id": "t", "title": "Publish the packages of the spring release"}])
    await worker.task_fail(await worker.task_claim(), reason, retry=False)
    page = await page_for(await operator_url(run), viewport=LAPTOP)
    kind = page.locator("#detail-kind")

    await page.locator("#panel-tasks .row").click()
    quote = page.locator("#detail .history q", has_text=reason)
    await quote.scroll_into_view_if_needed()
    await expect(quote).to_be_in_viewport(ratio=1)
    await quote.click()
    await expect(kind).to_have_text("record")
    await page.get_by_role("button", name="‹ Back").click()  # noqa: RUF001
    await expect(kind).to_have_text("task")
    await page.get_by_role("button", name="Graph").click()
    await go_to(page, 2)
    await shows(page, 2)

    await page.go_back()
    await catches_up(page, run)
    await page.go_back()
    await expect(page.get_by_role("button", name="Stage")).to_have_attribute("aria-pressed", "true")
    await page.go_back()
    await expect(kind).to_have_text("record")
    await page.reload()
    await page.get_by_role("button", name="‹ Back").click()  # noqa: RUF001
    await expect(kind).to_have_text("task")
    await page.get_by_role("button", name="‹ Back").click()  # noqa: RUF001
    await expect(page.locator("#detail")).to_be_hidden()


@pytest.mark.parametrize(
    ("before", "after", "removed", "added", "marks"),
    [
        ('{"name": "a", "tags": []}', '{"name": "a", "tags": [], "score": 1.0}', [], ['"score": 1.0'], []),
        (
            '{"id": 12345678901234567890, "e": "\\u00e9"}',
            '{"id": 12345678901234567891, "e": "\\u00e9"}',
            ['"id": 12345678901234567890'],
            ['"id": 12345678901234567891'],
            ["12345678901234567890", "12345678901234567891"],
        ),
        (
            "The sky is blue today.\nEnd.",
            "The sky is grey today.\nEnd.",
            ["The sky is blue today."],
            ["The sky is grey today."],
            ["blue", "grey"],
        ),
    ],
)
async def test_a_boards_difference_is_only_what_changed(run, page_for, before, after, removed, added, marks):
    entry = await run.operator.board_put("plan/a", before)
    await run.operator.board_put("plan/a", after, entry.version)

    page = await page_for(await operator_url(run) + "&sel=entry:plan/a")

    await expect(page.locator("#detail ins")).to_have_text(added)
    await expect(page.locator("#detail del")).to_have_text(removed)
    await expect(page.locator("#detail mark")).to_have_text(marks)


async def test_a_deleted_key_can_be_found_with_its_last_value(run, page_for):
    await run.operator.board_put("plan/kept", "Here.")
    await run.operator.board_delete("plan/gone", (await run.operator.board_put("plan/gone", "Last words.")).version)
    board = await open_tab(page := await page_for(await operator_url(run)), "Board")

    await board.get_by_role("searchbox").fill("gone")
    await expect(board.locator(".row")).to_have_text(["plan/gonedeleted by operator"])
    await board.locator(".row").click()

    await expect(page.locator("#detail")).to_contain_text(re.compile("deleted.*Last words."))


async def test_go_to_starts_afresh_and_a_copied_time_reaches_its_record(run, page_for):
    await run.operator.task_post([{"title": "Chore"}] * 150)
    last = (await run.records())[-1]
    page = await page_for(await operator_url(run), timezone_id="UTC", locale="en-US")
    await catches_up(page, run)

    for key in ("g", "1", "Escape", "g", "4", "2", "Enter"):
        await page.keyboard.press(key)
    await shows(page, 42)

    await go_to(page, datetime.fromtimestamp(last["time_ms"] // 1000, UTC).strftime("%H:%M:%S"))
    await shows(page, last["offset"])


def test_a_time_names_all_that_the_log_shows_with_it():
    day = 86_400_000
    start = round(datetime(2026, 3, 1, 14, 3, 22, 400_000, UTC).timestamp() * 1000)
    times = [start, start + 300, start + 5_000, start + day + 60_100, start + day + 90_000]
    typed = {
        "14:03:22": 2,
        "14:03:22.400": 1,
        "14:03": 1,
        "14:03:26": 2,
        "14:04:22": 4,
        "Mar 1, 2026, 14:03:27.400": 3,
        "2026-03-02 14:04:22": 4,
        "2026-03-02T15:04:22+01:00": 4,
        "#3 task_done 14:03:27": 3,
        "5s": 3,
        "0:05": 3,
    }

    assert run_in_node("moments.mjs", {"times": times, "typed": list(typed)}) == list(typed.values())


@pytest.mark.slow
async def test_a_paused_moment_has_a_link_that_opens_with_a_pasted_address(run, page_for):
    url = await operator_url(run)
    page = await page_for(f"{url}&at=1", permissions=["clipboard-read", "clipboard-write"])
    await shows(page, 1)

    await page.get_by_role("button", name="Copy link").click()

    link = await page.evaluate("navigator.clipboard.readText()")
    assert link == f"{run.stack.running.http_url}/#run={run.name}&at=1"
    for pasted in (f" {url} ", json.dumps({"url": url}), f"Bearer {url.partition('token=')[2]}"):
        colleague = await page_for(link)
        await colleague.get_by_label("Token").fill(pasted)
        await colleague.keyboard.press("Enter")
        await shows(colleague, 1)
        await expect(colleague).to_have_url(link)
