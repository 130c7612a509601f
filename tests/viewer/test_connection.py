"""The page is live only while it hears that it is, and always of one run."""

import asyncio
import os
import re
import signal
from contextlib import contextmanager

import pytest
from playwright.async_api import expect

from felix_agents import connect
from tests.cluster.cluster import Cluster
from tests.cluster.gates import Gates
from tests.local.conftest import start_nodes  # noqa: F401
from tests.local.test_tls import certificate
from tests.support.stack import Stack
from tests.viewer.pages import admin_url, catches_up, go_to, operator_url, shows


@pytest.fixture(scope="module")
def fragile(tmp_path_factory):
    """A stack whose processes a test may freeze."""
    with Stack(tmp_path_factory.mktemp("fragile")) as stack:
        stack.start()
        yield stack


@pytest.fixture
def gate(stack):
    with Gates() as gates:
        yield gates.to(int(stack.running.http_url.rpartition(":")[2]))


def through(gate, stack, url):
    return url.replace(stack.running.http_url, f"http://127.0.0.1:{gate.port}")


@contextmanager
def frozen(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


async def is_live(page):
    await expect(page.locator("#connection")).to_have_text("Connected", timeout=60_000)
    await expect(page.locator("#mode")).to_have_text("Live")


async def is_cut_off(page):
    await expect(page.locator("#outage")).to_be_visible()
    await expect(page.locator("#connection")).to_have_text("Reconnecting")
    await expect(page.locator("#mode")).not_to_have_text("Live")


@pytest.mark.slow
@pytest.mark.parametrize("process", ["broker_pid", "nats_pid"])
async def test_a_frozen_process_is_not_called_live(fragile, new_run, page_for, process):
    run = await new_run(fragile)
    page, runs = await page_for(await operator_url(run), outage=True), await page_for(admin_url(fragile), outage=True)
    await is_live(page)
    await expect(runs.locator("#runs")).to_contain_text(run.name)

    with frozen(getattr(fragile.running, process)):
        await is_cut_off(page)
        await expect(runs.locator("#notice")).to_contain_text("The broker is not answering")

    await run.operator.task_post([{"title": "After the thaw"}])
    await is_live(page)
    await catches_up(page, run)
    await expect(runs.locator("#runs")).to_be_visible()


@pytest.mark.slow
async def test_a_connection_that_is_cut_without_closing_is_given_up_and_nothing_is_missed(run, gate, page_for):
    page = await page_for(through(gate, run.stack, await operator_url(run)), outage=True)
    await is_live(page)

    gate.losing = True
    await run.operator.task_post([{"title": "While it was cut"}])
    await is_cut_off(page)
    gate.losing = False

    await is_live(page)
    await expect(page.locator("#panel-tasks .row")).to_contain_text(["While it was cut"])
    await catches_up(page, run)


async def test_an_action_during_an_outage_says_that_it_was_not_sent_and_can_be_taken_after_it(run, gate, page_for):
    await run.operator.task_post([{"id": "t", "title": "Dropped"}])
    await run.operator.task_cancel("t")
    page = await page_for(through(gate, run.stack, await operator_url(run)) + "&sel=task:t", outage=True)
    await is_live(page)
    gate.refuse()
    await is_cut_off(page)

    await page.get_by_role("button", name="Requeue", exact=True).click()

    await expect(page.locator("#toast")).to_contain_text(re.compile("nothing was sent|may not have happened"))
    gate.open()
    await is_live(page)
    await expect(page.locator("#detail")).not_to_contain_text("not connected")
    await page.get_by_role("button", name="Requeue", exact=True).click()
    await run.record("task_requeued")


@pytest.mark.slow
async def test_a_run_that_is_made_again_under_its_name_is_not_spliced_onto_the_old(run, gate, page_for):
    await run.operator.task_post([{"title": "Of the old run"}])
    page = await page_for(through(gate, run.stack, f"{admin_url(run.stack)}&run={run.name}"), outage=True)
    await is_live(page)
    gate.refuse()
    await is_cut_off(page)

    await run.admin.run_delete(run.name)
    await run.create()
    await run.operator.task_post([{"title": f"Of the new run, {number}"} for number in range(5)])
    gate.open()

    await expect(page.get_by_role("heading")).to_have_text("This run was deleted")
    assert "Of the " not in await page.locator("body").inner_text()
    await page.get_by_role("button", name="Open the new run").click()
    await expect(page.locator("#panel-tasks .row")).to_contain_text(["Of the new run"] * 5)
    await expect(page.locator("body")).not_to_contain_text("Of the old run")


@pytest.mark.slow
async def test_a_seek_that_cannot_be_loaded_waits_and_leaves_the_playhead_free(new_run, gate, page_for):
    run = await new_run(rate=0)
    await run.operator.task_post([{"title": "Chore"}] * 5_500)
    head = (await run.operator.run_show())["offset"]
    page = await page_for(through(gate, run.stack, await operator_url(run)), outage=True)
    await shows(page, head)

    gate.losing = True
    await go_to(page, 1_500)
    await expect(page.locator("#outage")).to_contain_text("The playhead goes to #1,500 once that can be loaded.")
    await page.get_by_label("Step back").click()
    await shows(page, head - 1)
    await expect(page.locator("#outage")).not_to_contain_text("playhead")
    await go_to(page, 2_500)
    await expect(page.locator("#outage")).to_contain_text("#2,500")
    gate.losing = False

    await expect(page.locator("html")).to_have_attribute("data-offset", "2500", timeout=60_000)


@pytest.mark.slow
async def test_the_page_works_over_tls(idle_stack, start_nodes, new_run, page_for):  # noqa: F811
    stack, home = idle_stack, idle_stack.home
    start_nodes(stack.json("init", home.path, "--tls", "--hosts=localhost", "--ports=0"))
    stack.json("up", "--port", 0, *certificate(home.path / "gateway"))
    run = await new_run(stack)
    runtime = await run.connect((await run.operator.agent_add("w1", "worker"))["runtime_token"])
    asked = await runtime.approval_ask("a", "Long. " * 1_000 + "Sure?", options=["yes", "no"])
    url = f"{admin_url(stack)}&view=needs"
    assert url.startswith("https://")

    page = await page_for(url, ignore_https_errors=True)

    await page.get_by_role("button", name="yes").click()
    assert (await runtime.approval_get(asked.id, wait_s=60)).answer == "yes"
    await page.goto(await operator_url(run))
    await is_live(page)
    await catches_up(page, run)


@pytest.mark.slow
@pytest.mark.timeout(300)
async def test_on_a_cluster_the_page_follows_a_run_through_the_death_of_its_broker_and_of_a_node(tmp_path, page_for):
    with Cluster(tmp_path) as cluster:
        await cluster.start()
        async with cluster.admin() as admin:
            run_id = (await admin.run_create("spread"))["run_id"]
            async with connect(token := await admin.operator_token("spread"), join=False) as operator:
                await operator.task_post([{"id": "a", "title": "Before", "body": "Long. " * 1_000 + "The end."}])
                owner = await cluster.owner()
                url = f"http://127.0.0.1:{cluster.other_than(owner).port}/#run=spread&token={token}"
                page = await page_for(url, outage=True)
                await is_live(page)

                await asyncio.gather(owner.stop(), (await cluster.leader_of(f"felix_log_{run_id}")).stop())
                await operator.task_post([{"title": "After"}])

                await expect(page.locator("#panel-tasks .row")).to_contain_text(["Before", "After"], timeout=60_000)
                await is_live(page)
                await page.get_by_role("button", name="Before").click()
                await expect(page.locator("#detail")).to_contain_text("The end.", timeout=60_000)
