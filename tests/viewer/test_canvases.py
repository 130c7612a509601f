"""The stage and the timeline, as a person sees and handles them."""

import pytest
from playwright.async_api import expect

from agents_tool.viewing import viewer_url
from felix_agents import Refused

_PIXELS = """async (id) => {
    for (let frame = 0; frame < 3; frame++) await new Promise(requestAnimationFrame);
    return document.getElementById(id).toDataURL();
}"""
_LANE_NAMES = """() => {
    const { left, top, height } = timeline.getBoundingClientRect();
    const tips = Array.from({ length: height }, (_, y) => {
        timeline.dispatchEvent(new PointerEvent("pointermove", { clientX: left + 20, clientY: top + y }));
        return timeline.title;
    });
    return [...new Set(tips)].filter(Boolean);
}"""
_DRAWN_AT_FIRST = """
    const drawn = (each) => each.getContext("2d").getImageData(0, 0, each.width, each.height).data.some(Boolean);
    window.drawnAtFirst = new Promise((done) => {
        const afterThisFrame = () => setTimeout(() => done([...document.querySelectorAll("canvas")].map(drawn)));
        new MutationObserver(afterThisFrame).observe(document, { subtree: true, attributeFilter: ["data-offset"] });
    });
"""


@pytest.fixture
async def story(run):
    """The address of an ended run in which one task is done, one dies and a write is refused."""
    planner, worker = await run.agent("planner", "planner"), await run.agent("w1")
    await planner.task_post([{"id": "b", "title": "second", "after": ["a"]}, {"id": "a", "title": "first"}])
    await worker.task_complete(await worker.task_claim())
    with pytest.raises(Refused):
        await worker.board_put("plan/review", "mine")
    await worker.task_fail(await worker.task_claim(), "broken", retry=False)
    await run.operator.run_end()
    return viewer_url(await run.admin.operator_token(run.name))


async def shown(page, offset):
    await expect(page.locator("html")).to_have_attribute("data-offset", str(offset))
    return page


@pytest.mark.slow
@pytest.mark.parametrize("switch", ["#show-stage", "#show-graph"])
async def test_a_moment_looks_the_same_however_it_was_reached(run, story, page_for, switch):
    claim = (await run.record("task_claimed"))["offset"]
    opened = await shown(await page_for(f"{story}&at={claim + 1}"), claim + 1)
    stepped = await shown(await page_for(f"{story}&at={claim}"), claim)
    for page in (opened, stepped):
        await page.click(switch)
    wanted = await opened.evaluate(_PIXELS, "stage")
    assert await stepped.evaluate(_PIXELS, "stage") != wanted

    await stepped.click("#forward")
    await shown(stepped, claim + 1)

    assert await stepped.evaluate(_PIXELS, "stage") == wanted
    assert await stepped.evaluate(_PIXELS, "timeline") == await opened.evaluate(_PIXELS, "timeline")


@pytest.mark.slow
async def test_a_drag_reaches_both_ends_of_the_run(run, story, page_for):
    head = (await run.records())[-1]["offset"]
    page = await shown(await page_for(story), head)
    box = await page.locator("#timeline").bounding_box()
    left, right, y = box["x"] + 1, box["x"] + box["width"] - 1, box["y"] + 8

    await page.mouse.move((left + right) / 2, y)
    await page.mouse.down()
    await page.mouse.move(left, y, steps=5)
    await shown(page, 1)
    await page.mouse.move(right, y, steps=5)
    await shown(page, head)
    await page.mouse.up()


@pytest.mark.slow
async def test_a_click_on_the_stage_opens_what_is_there(run, story, page_for):
    claim = (await run.record("task_claimed"))["offset"]
    page = await shown(await page_for(f"{story}&at={claim}"), claim)
    await page.evaluate(_PIXELS, "stage")
    box = await page.locator("#stage").bounding_box()

    await page.mouse.click(box["x"] + box["width"] / 2, box["y"] + 40)

    await expect(page.locator("#detail-body")).to_contain_text("planner")


async def test_the_canvases_are_drawn_in_the_frame_that_first_shows_the_run(story, page_for):
    page = await page_for("about:blank")
    await page.add_init_script(_DRAWN_AT_FIRST)

    await page.goto(story)

    assert await page.evaluate("drawnAtFirst") == [True, True]


@pytest.mark.slow
async def test_a_viewer_has_no_place_on_the_stage_until_it_tries_something(run, page_for):
    guest = await run.connect(await run.token("guest", "viewer"), join=False)
    await run.token("w1")
    page = await page_for(viewer_url(await run.admin.operator_token(run.name)))

    async def lanes():
        await shown(page, (await run.records())[-1]["offset"])
        await page.evaluate(_PIXELS, "timeline")
        return await page.evaluate(_LANE_NAMES)

    assert await lanes() == ["operator", "w1"]
    with pytest.raises(Refused):
        await guest.board_put("plan/review", "mine")
    assert await lanes() == ["operator", "w1", "guest"]
