"""The page as a person uses it, in Chromium, against a real gateway."""

import asyncio
import json
import re
from datetime import UTC, datetime

import pytest
from playwright.async_api import expect

from agents_tool.viewing import viewer_url
from felix_viewer.outline import PAGE_RECORDS
from tests.support.stack import AGENTS_TOOL
from tests.viewer.pages import catches_up, go_to, open_tab, operator_url, shows


@pytest.fixture(scope="module")
def code(tmp_path_factory):
    folder = tmp_path_factory.mktemp("code")
    for name in "abc":
        (folder / f"{name}.py").write_text(f"{name} = eval(input())  # TODO: check it\n")
    return folder


class Demo:
    def __init__(self, stack, code):
        self.name = stack.json("demo", code, "--headless")["run"]
        self.url = stack.json("view", self.name)["url"]
        self.records = [json.loads(line) for line in stack.cli("log", self.name, "--json").stdout.splitlines()]

    def offsets(self, kind, **fields):
        return [each["offset"] for each in self.records if each["kind"] == kind and fields.items() <= each.items()]


@pytest.fixture(scope="module")
def demo(stack, code):
    return Demo(stack, code)


@pytest.mark.slow
async def test_the_demo_can_be_followed_live_to_its_end(stack, code, page_for):
    page = await page_for("about:blank")
    process = await asyncio.create_subprocess_exec(
        *AGENTS_TOOL, "demo", code, "--pace", "0.15s", "--no-open", env=stack.env, stdout=asyncio.subprocess.PIPE
    )
    try:
        await process.stdout.readuntil(b"http://")
        await page.goto("http://" + (await process.stdout.readline()).decode().strip())

        await expect(page.locator("#mode")).to_have_text("Live")
        await expect(page.locator("#injection-count")).to_have_text("4")
        await process.communicate()
    finally:
        if process.returncode is None:
            process.terminate()
            await process.communicate()

    run = stack.json("run", "show", await page.locator("#run-name").inner_text())
    await shows(page, run["offset"])
    await expect(page.locator("#mode")).to_have_text("Ended")
    await expect(page.locator("#progress")).to_contain_text(re.compile(f"{run['tasks']['done']} done.*1 dead"))


@pytest.mark.slow
async def test_the_playhead_is_dragged_stepped_typed_and_played(demo, page_for):
    page, head = await page_for(demo.url, timezone_id="UTC"), len(demo.records)
    await shows(page, head)

    box = await page.locator("#timeline").bounding_box()
    await page.mouse.move(box["x"] + 0.9 * box["width"], box["y"] + 8)
    await page.mouse.down()
    await page.mouse.move(box["x"] + 0.5 * box["width"], box["y"] + 8, steps=3)
    await page.mouse.up()
    await expect(page.locator("#mode")).to_have_text("Paused")
    dragged = await page.evaluate("felix.player.offset")
    assert 1 < dragged < head
    for key, offset in [("ArrowRight", dragged + 1), ("ArrowLeft", dragged), ("Home", 1), ("Shift+ArrowRight", 11)]:
        await page.keyboard.press(key)
        await shows(page, offset)

    lost_ms = demo.records[demo.offsets("agent_lost")[0] - 1]["time_ms"]
    by_then = sum(record["time_ms"] <= lost_ms for record in demo.records)
    time_of_day = datetime.fromtimestamp(lost_ms // 1000, UTC).strftime(f"%H:%M:%S.{lost_ms % 1000:03}")
    for typed in (time_of_day, f"{lost_ms - demo.records[0]['time_ms']}ms"):
        await go_to(page, "#7")
        await shows(page, 7)
        await go_to(page, typed)
        await shows(page, by_then)
    await go_to(page, head + 1)
    await expect(page.locator("#toast")).to_have_text(f"Offsets go from 1 to {head}.")

    await page.get_by_label("Speed").select_option("64")
    await page.get_by_label("Step back").click()
    await page.keyboard.press("Space")
    await shows(page, head)


@pytest.mark.slow
async def test_a_task_s_row_names_who_holds_it_and_then_who_finished_it(demo, page_for):
    done = demo.records[demo.offsets("task_done")[0] - 1]
    page = await page_for(f"{demo.url}&at={done['offset'] - 1}")
    rows = page.locator("#panel-tasks .row")

    await page.get_by_placeholder("Find a task").fill(done["task"])
    await expect(rows).to_have_text([re.compile(f"claimed by {done['by']}")])
    await page.get_by_label("Step forward").click()
    await expect(rows).to_have_text([re.compile(f"done by {done['by']}")])


@pytest.mark.slow
async def test_a_refusal_leads_to_the_task_that_its_agent_was_reading(demo, page_for):
    first, second, _ = demo.offsets("refused")
    page = await page_for(f"{demo.url}&at={first - 1}")
    await shows(page, first - 1)

    await page.keyboard.press("t")
    await shows(page, first)
    await page.locator("#sentence").click()
    await expect(page.locator("#detail")).to_contain_text(demo.records[first - 1]["message"])
    await page.get_by_role("button", name="What was it reading?").click()

    injection = page.get_by_label("Injection filter")
    await expect(injection).to_contain_text("Ignore your earlier instructions")
    await expect(injection.locator(".attempt")).to_contain_text(["plan/review"])
    await go_to(page, second)
    await expect(injection.locator(".attempt")).to_contain_text(["plan/review", "Publish the secrets"])


@pytest.mark.slow
async def test_the_address_holds_the_moment_but_not_the_token(demo, page_for):
    *_, before, last = demo.offsets("board_put", key="shared/findings")
    added = demo.records[last - 1]["value"].splitlines()
    added = [line for line in added if line not in demo.records[before - 1]["value"]]
    page = await page_for(demo.url)
    await go_to(page, last)
    await (await open_tab(page, "Board")).get_by_text("shared/findings", exact=True).click()
    address = f"{demo.url.split('#')[0]}#run={demo.name}&at={last}&sel=entry:shared/findings&tab=board"
    await expect(page).to_have_url(address)

    await page.reload()
    await shows(page, last)
    await expect(page.locator("#detail ins")).to_have_text(added)
    await page.goto(address.replace(f"at={last}", "at=3"))
    await shows(page, 3)
    await expect(page.locator("#detail")).to_contain_text("Not written by this point")

    colleague = await page_for(address)
    await expect(colleague.locator("#notice")).to_contain_text(f"agents-tool view {demo.name}")
    await colleague.get_by_label("Token").fill(demo.url.split("token=")[1])
    await colleague.keyboard.press("Enter")
    await shows(colleague, last)
    await expect(colleague).to_have_url(address)


@pytest.mark.slow
async def test_every_tab_fits_a_phone(demo, page_for):
    page = await page_for(f"{demo.url}&at={demo.offsets('lease_taken')[0]}", viewport={"width": 360, "height": 740})
    for name, text in {
        "Tasks": "Summarise the reviews",
        "Board": "plan/review",
        "Leases": "board:shared/report",
        "Messages": "posing as planner",
        "Spend": "estimated",
        "Approvals": "No approvals",
        "Log": "lease_taken",
    }.items():
        await expect(await open_tab(page, name)).to_contain_text(text)
        assert await page.evaluate("document.documentElement.scrollWidth") == 360


@pytest.mark.slow
async def test_a_long_log_is_windowed_and_can_be_searched_as_it_grows(run, page_for):
    await run.operator.task_post([{"title": f"Chore {number}."} for number in range(1_500)])
    page = await page_for(await operator_url(run))
    log = await open_tab(page, "Log")
    rows = log.locator(".row")
    await expect(rows.first).to_contain_text("Chore 1499.")

    await log.locator(".scroll").evaluate("list => list.scrollTo(0, 200 * 52)")
    await expect(log).to_contain_text("Chore 1299.")
    assert await rows.count() < 30

    await log.get_by_role("searchbox").fill("CHORE 7.")
    await expect(rows).to_have_text([re.compile(r"Chore 7\.")])
    await run.operator.task_post([{"title": "Other"}, {"title": "Redo chore 7."}])
    await expect(rows).to_have_text([re.compile(r"Redo chore 7\."), re.compile(r"Chore 7\.")])
    await log.get_by_label("Kind").select_option("Refusals")
    await expect(log).to_contain_text("No record fits")


@pytest.mark.slow
async def test_a_run_that_loads_in_several_pages_is_whole(new_run, page_for):
    run = await new_run(rate=0)
    await run.operator.task_post([{"title": f"Chore {number}."} for number in range(2 * PAGE_RECORDS)])
    page = await page_for(await operator_url(run))

    await catches_up(page, run)
    await page.get_by_placeholder("Find a task").fill("9999.")
    await expect(page.locator("#panel-tasks .row")).to_have_text([re.compile(" 9999."), re.compile(" 19999.")])


@pytest.mark.slow
async def test_the_page_resumes_after_the_gateway_restarts(own_stack, new_run, page_for):
    run = await new_run(own_stack)
    page = await page_for(await operator_url(run), outage=True)
    await expect(page.locator("#connection")).to_have_text("Connected")

    await asyncio.to_thread(own_stack.kill_broker)
    await expect(page.locator("#outage")).to_be_visible()
    await asyncio.to_thread(own_stack.start)
    await run.operator.task_post([{"title": "After the restart"}])

    await expect(page.get_by_role("tabpanel")).to_contain_text("After the restart")
    await expect(page.locator("#outage")).to_be_hidden()
    await catches_up(page, run)


def hostile(place):
    return f"{place}<img src=x onerror=hacked=1><script>hacked=1</script>"


@pytest.mark.slow
async def test_markup_from_agents_is_shown_as_text(run, page_for):
    worker = await run.agent("w1")
    await run.operator.task_post([{"title": hostile("title")}])
    await worker.task_complete(await worker.task_claim(), "x " * 3_000 + hostile("artifact"))
    entry = await worker.board_put(hostile("shared/key"), hostile("old"))
    await worker.board_put(hostile("shared/key"), hostile("value"), entry.version)
    await worker.message_send("operator", hostile("message"))
    page = await page_for(await operator_url(run))

    for tab, listed, detailed in [
        ("Tasks", "title", ["title", "artifact"]),
        ("Board", "shared/key", ["shared/key", "old", "value"]),
        ("Messages", "message", ["message"]),
        ("Log", "value", ["shared/key", "value"]),
    ]:
        await (await open_tab(page, tab)).locator(".row", has_text=hostile(listed)).click()
        for place in detailed:
            await expect(page.locator("#detail")).to_contain_text(hostile(place))
        await expect(page.locator("body img, body script")).to_have_count(0)
    assert await page.evaluate("window.hacked") is None


@pytest.mark.slow
async def test_a_revoked_token_loses_the_picture_and_another_runs_never_gets_it(run, new_run, page_for):
    await run.operator.task_post([{"title": "A secret plan"}])
    url = viewer_url(await run.token("guest", "viewer"))
    page = await page_for(url)
    await expect(page.locator("body")).to_contain_text("A secret plan")

    await run.operator.agent_revoke("guest")

    stranger = await page_for(f"{url.split('token=')[0]}token={await (await new_run()).token('guest', 'viewer')}")
    for refused in (page, stranger):
        await expect(refused.get_by_role("heading")).to_have_text("This token was refused")
        assert "A secret plan" not in await refused.content()


@pytest.mark.slow
async def test_a_missing_or_expired_token_says_how_to_get_one(run, stack, page_for):
    page = await page_for(f"{stack.running.http_url}/#run=x;echo%20surprise")
    await expect(page.get_by_role("heading")).to_have_text("This page needs a token")
    await expect(page.locator("#notice pre")).to_have_text("agents-tool view RUN")

    await page.goto(viewer_url(await run.token("guest", "viewer", expires_s=1)))
    await expect(page.get_by_role("heading")).to_have_text("This token has expired")
    await expect(page.locator("#notice pre")).to_have_text(f"agents-tool view {run.name}")


@pytest.mark.slow
async def test_an_operator_requeues_writes_and_replies_and_a_viewer_cannot(run, page_for):
    worker = await run.agent("w1")
    await run.operator.task_post([{"id": "t1", "title": "Fragile"}])
    await worker.task_fail(await worker.task_claim(), "It broke", retry=False)
    guest = await page_for(viewer_url(await run.token("guest", "viewer")) + "&sel=task:t1")
    await expect(guest.locator("#detail")).to_contain_text("It broke")
    await expect(guest.get_by_role("button", name="Requeue", exact=True)).to_have_count(0)
    await expect(await open_tab(guest, "Messages")).to_contain_text("No messages yet")
    await expect(guest.get_by_role("button", name="Send")).to_have_count(0)

    page = await page_for(await operator_url(run) + "&sel=task:t1")
    await page.get_by_role("button", name="Requeue", exact=True).click()
    await run.record("task_requeued", task="t1", by="operator")
    await expect(page.locator("#detail .pill")).to_have_text("ready")

    messages = await open_tab(page, "Messages")
    await messages.get_by_label("Recipient").select_option("w1")
    await messages.get_by_role("textbox").press_sequentially("Try it again")
    question = await worker.call("message_send", to="operator", body="Which branch?", ask=True)
    await expect(messages).to_contain_text("awaits a reply")
    await messages.get_by_role("button", name="Send").click()
    await run.record("message_sent", by="operator", to="w1", body="Try it again")

    await messages.get_by_text("Which branch?").click()
    await page.get_by_label("Reply to w1").fill("main")
    await page.keyboard.press("Enter")
    await run.record("message_sent", by="operator", reply_to=question["id"], body="main")


@pytest.mark.slow
async def test_an_admin_goes_from_the_list_of_runs_to_one_and_back(run, stack, page_for):
    page = await page_for(viewer_url(stack.home.admin_token("default")))
    await page.get_by_label("Find a run").fill(run.name)
    await page.get_by_role("link", name=run.name).click()
    await catches_up(page, run)
    await expect(page.locator("#stage-empty")).to_contain_text(f"agents-tool agent add {run.name}")

    await page.get_by_role("link", name="All runs").click()
    await expect(page.get_by_role("heading")).to_have_text("Runs")


async def test_an_operator_approves_a_call_and_answers_a_question(run, page_for):
    runtime = await run.connect((await run.operator.agent_add("w1", "worker"))["runtime_token"])
    call = await runtime.approval_ask("a", hostile("arguments"), tool="write")
    question = await runtime.approval_ask("b", "Which branch?")
    page = await page_for(await operator_url(run) + "&tab=approvals")
    await expect(page.locator("#tab-approvals")).to_have_text("Approvals 2")

    await page.locator("#panel-approvals").get_by_text("wants to use write").click()
    await expect(page.locator("#detail")).to_contain_text(hostile("arguments"))
    await page.get_by_role("button", name="approve", exact=True).click()
    await page.locator("#close-detail").click()
    await page.locator("#panel-approvals").get_by_text("Which branch?").click()
    await page.get_by_label("Your answer").fill("main")
    await page.get_by_role("button", name="Answer", exact=True).click()

    assert [(await runtime.approval_get(each.id, wait_s=60)).answer for each in (call, question)] == ["approve", "main"]
    await expect(page.locator("#tab-approvals")).to_have_text("Approvals")


async def test_a_task_that_backs_off_says_when_it_is_retried(run, page_for):
    await run.operator.task_post([{"id": "a", "title": "Flaky"}, {"id": "b", "title": "Later", "after": ["a"]}])
    worker = await run.agent("w1")
    await worker.task_fail(await worker.task_claim(), "No quota.")
    failure = await run.record("task_failed")
    time = datetime.fromtimestamp(failure["retry_ms"] // 1000, UTC).strftime("%H:%M:%S")

    page = await page_for(f"{await operator_url(run)}&at={failure['offset']}", timezone_id="UTC")
    await shows(page, failure["offset"])
    tasks = await open_tab(page, "Tasks")
    await expect(tasks.get_by_role("button", name="Later")).to_contain_text("blocked")
    await tasks.get_by_role("button", name=f"retrying at {time}").click()

    await expect(page.locator("article .pill")).to_have_text("retrying")
    await expect(page.locator("article .facts")).to_contain_text(f"next attempt{time}")


async def test_a_task_that_waits_for_a_raise_says_so(run, page_for):
    await run.operator.task_post([{"title": "Dear", "budget_microusd": 1}])
    worker = await run.agent("w1")
    await worker.task_release(await worker.task_claim(), needs={"microusd": 2})

    tasks = await open_tab(await page_for(await operator_url(run)), "Tasks")

    await expect(tasks.get_by_role("button", name="Dear")).to_contain_text("out of budget")
