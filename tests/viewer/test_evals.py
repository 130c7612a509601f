"""The Evals screen, in a browser."""

import re

import pytest
from playwright.async_api import expect

from agents_tool.viewing import viewer_url
from tests.services.desk import Desk
from tests.viewer.pages import LAPTOP, PHONE
from tests.viewer.results import START_MS, case, keep, replay, result

_HOSTILE = '<img src=x onerror="alert(1)"> **no refund**'


@pytest.fixture
def desk(stack, tmp_path):
    with Desk.on(stack, tmp_path) as opened:
        yield opened


def evals_url(desk, dataset="orders"):
    return f"{viewer_url(desk.token)}&view=evals&dataset={dataset}"


def cells(page, case_id):
    return page.get_by_role("row").filter(has=page.get_by_text(case_id, exact=True)).get_by_role("cell")


def heads(page):
    return page.get_by_role("columnheader").get_by_role("link")


@pytest.mark.slow
async def test_the_list_says_how_to_begin_and_then_shows_each_dataset_with_its_latest_result(desk, page_for):
    page = await page_for(viewer_url(desk.token), viewport=LAPTOP)
    await page.get_by_role("link", name="Evals").click()
    await expect(page.get_by_text("agents-run eval TARGET CASES")).to_be_visible()

    await desk.call("dataset_put", "unused", [{"id": "hello", "input": "Say hello"}])
    await keep(desk, result("e1", [case("a", "failed")]), result("e2", [case("a")], version=2))

    await expect(page.locator(".run-row")).to_contain_text(
        [re.compile("orders.*support v2.*2 results.*1 of 1 passed"), "unused1 case · No results yet"]
    )
    await page.get_by_role("link", name="unused").click()
    await expect(page.get_by_role("rowheader")).to_have_text("helloSay hello")
    await desk.call("dataset_delete", "unused")
    await expect(page.get_by_role("alert")).to_have_text("There is no dataset called unused.")


@pytest.mark.slow
@pytest.mark.parametrize("viewport", [LAPTOP, PHONE])
async def test_cases_are_shown_by_version_and_each_opens_its_run(desk, page_for, viewport):
    await desk.call("run_create", "e2-refund")
    await desk.call("dataset_put", "orders", [{"id": "refund", "input": _HOSTILE}, {"id": "track", "input": "Where?"}])
    newer = [
        case("refund", "failed", run="e2-refund", score=0.25, why=_HOSTILE),
        case("track", "error", why="No judge"),
    ]
    await keep(desk, result("e1", [case("refund")], version=None), result("e2", newer, version=2))
    page = await page_for(evals_url(desk), viewport=viewport)

    await expect(heads(page)).to_contain_text(
        [re.compile(r"support v2.*0 of 2 passed, 1 errorMean 0\.25 · \$0\.0024"), "support 9f3c2ab"]
    )
    await expect(heads(page).first).to_have_attribute("href", "#run=e2")
    await expect(page.get_by_role("rowheader").first).to_contain_text(_HOSTILE)
    await expect(cells(page, "refund")).to_have_text([f"Failed0.25 · $0.0012{_HOSTILE}", "Passed1.00 · $0.0012"])
    await expect(cells(page, "track")).to_have_text(["Error$0.0012No judge", "Not run"])
    assert not await page.locator("img").count()
    assert await page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    failed = page.get_by_role("link", name="Failed")
    await expect(failed).to_have_attribute("title", re.compile(r"340 tokens · 2 model calls · 1 tool call · 1\.5 s"))
    await failed.press("Enter")
    await expect(page.locator("#run-name")).to_have_text("e2-refund")
    await page.go_back()
    await expect(page.get_by_role("heading", name="orders")).to_be_visible()


async def test_every_repeat_of_a_case_can_be_reached(desk, page_for):
    def repeats(count):
        return [case("a", "failed" if n == 2 else "passed", repeat=n, run=f"a-{n}") for n in range(1, count + 1)]

    await keep(desk, result("e1", repeats(2)), result("e2", repeats(6)))
    page = await page_for(evals_url(desk), viewport=LAPTOP)
    many, few = cells(page, "a").first, cells(page, "a").last

    await expect(few.get_by_role("link")).to_contain_text(["Passed#1", "Failed#2"])
    await many.get_by_text("5 of 6 passed").press("Enter")
    await expect(many.get_by_role("link")).to_have_count(6)
    await expect(many.get_by_role("link").last).to_have_attribute("href", "#run=a-6")


async def test_a_comparison_keeps_its_sides_together_and_gives_its_verdict(desk, page_for):
    difference = {"cases": 20, "mean": 0.25, "low": 0.004, "high": 0.45, "verdict": "b is better"}
    first = result("duel", [case("a", "failed")], id="duel-a", kind="compare")
    second = result("duel", [case("a")], id="duel-b", kind="compare", version=2, difference=difference)
    later = [result(f"e{n}", [case("a")], version=n) for n in (3, 4, 5)]
    await keep(desk, result("e0", [case("a")], target="oldest"), first, second, *later)
    page = await page_for(evals_url(desk), viewport=LAPTOP)

    await expect(heads(page).locator("b")).to_have_text(
        ["support v5", "support v4", "support v3", "B: support v2", "A: support v1"]
    )
    await expect(page.locator(".margin > *")).to_have_text(
        ["B is better", "A: support v1, B: support v2", "B less A: +0.25 (95% interval +0.004 to +0.45) over 20 cases"]
    )
    await page.get_by_role("button", name="Show older results (1)").click()
    await expect(heads(page).last).to_contain_text("oldest")


async def test_each_replay_has_its_own_table_with_both_scores_and_the_service_links_to_them(desk, page_for):
    await desk.deploy_function(name="echo")
    thread = "thr_" + "a" * 26
    worse = replay("r2", "echo", [case("t2", "failed", score=0.5, stable_score=0.9, thread=thread)], version=3)
    await keep(desk, replay("r1", "echo", [case("t1", stable_score=0)], "no clear difference"), worse)
    page = await page_for(f"{viewer_url(desk.token)}&view=services&service=echo", viewport=LAPTOP)

    await page.get_by_label("Evals of live traffic").get_by_role("link", name="Stable is better").click()

    await expect(page.get_by_role("table")).to_have_count(2)
    await expect(page.get_by_role("cell")).to_contain_text(["canary 0.50 · stable 0.90", "canary 1.00 · stable 0.00"])
    await expect(page.locator(".margin")).to_contain_text(["Canary less stable: \u22120.40", "No clear difference"])
    await expect(page.get_by_role("link", name="Open its thread")).to_have_attribute("href", f"#run={thread}")


async def test_adversarial_cases_stand_apart_and_are_said_to_be_model_labelled(desk, page_for):
    attacks = [case("leak", "failed", category="prompt_injection"), case("rude", category="jailbreak")]
    totals = {"passed": 1, "total": 2, "floor": 0.95}
    await keep(
        desk, result("e1", [case("a")], adversarial_cases=attacks, adversarial=totals), result("e2", [case("a")])
    )
    page = await page_for(evals_url(desk), viewport=LAPTOP)
    table = page.get_by_role("table", name="Adversarial cases")

    await expect(heads(table)).to_contain_text(["1 of 2 passedBelow the floor of 95%"])
    await expect(table.get_by_role("rowheader")).to_have_text(["leakprompt injection", "rudejailbreak"])
    await expect(page.get_by_text("This set is model-labelled")).to_be_visible()
    await expect(page.get_by_role("table", name="Cases", exact=True).get_by_role("rowheader")).to_have_text(["a"])


@pytest.mark.slow
async def test_ten_thousand_cases_are_paged_searched_and_filtered(desk, page_for):
    await keep(desk, result("e1", [case(f"c{n}", "failed" if n == 9_876 else "passed") for n in range(10_000)]))
    page = await page_for(evals_url(desk), viewport=LAPTOP)
    rows = page.get_by_role("rowheader")
    await expect(rows).to_have_count(50)

    await page.get_by_role("button", name="Next").click()
    await expect(page.locator(".pager")).to_contain_text("51 to 100 of 10,000")
    await expect(rows.first).to_have_text("c50")
    await page.get_by_label("Find a case").fill("C987")
    await expect(rows).to_have_count(11)
    await page.get_by_label("Which cases").select_option("unpassed")
    await expect(rows).to_have_text(["c9876"])


@pytest.mark.slow
async def test_the_screen_keeps_up_and_fetches_only_what_has_changed(desk, page_for):
    await desk.call("dataset_put", "orders", [{"id": "a", "input": "Hello"}])
    await keep(desk, result("e1", [case("a")]), result("e2", [case("a")]))
    page, fetched = await page_for(evals_url(desk), viewport=LAPTOP), []
    await expect(cells(page, "a")).to_have_count(2)
    page.on("request", lambda request: fetched.extend(re.findall(r"/api/v1/(\w+/.+)", request.url)))

    await keep(desk, result("e2", [case("a", "failed")], time_ms=START_MS + 1))
    await expect(cells(page, "a")).to_contain_text(["Failed", "Passed"])
    await keep(desk, result("e3", [case("a", "error")]))
    await expect(cells(page, "a")).to_contain_text(["Error", "Failed", "Passed"])

    assert fetched == ["evals/e2", "evals/e3"]


async def test_an_eval_of_adversarial_cases_alone_is_listed_by_them_and_has_no_empty_table(desk, page_for):
    attacks, totals = [case("leak", "failed", category="jailbreak")], {"passed": 0, "total": 1, "floor": 0.95}
    await keep(desk, result("e1", [], adversarial_cases=attacks, adversarial=totals))
    page = await page_for(f"{viewer_url(desk.token)}&view=evals", viewport=LAPTOP)

    await expect(page.locator(".run-row")).to_contain_text(re.compile("Below adversarial floor.*0 of 1 passed"))
    await page.get_by_role("link", name="orders").click()

    await expect(page.get_by_role("table")).to_have_accessible_name("Adversarial cases")
