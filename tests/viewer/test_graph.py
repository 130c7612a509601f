"""The graph hides no dependency, and says what is in a task's way."""

import re

import pytest
from playwright.async_api import expect

from tests.viewer.pages import LAPTOP, PHONE, catches_up, drawn, operator_url, watched, words_on


def chain(name, length):
    return [
        {"id": f"{name}-{step}", "title": f"{name}.{step}", "after": [f"{name}-{step - 1}"] * (step > 0)}
        for step in range(length)
    ]


@pytest.mark.slow
@pytest.mark.parametrize(("length", "viewport"), [(6, LAPTOP), (9, LAPTOP), (20, LAPTOP), (6, PHONE), (9, PHONE)])
async def test_a_chain_is_drawn_with_every_edge(run, page_for, length, viewport):
    await run.operator.task_post(chain("c", length))
    page = await watched(page_for, await operator_url(run) + "&view=graph", viewport=viewport)

    picture = await drawn(page)

    assert len(picture["tips"]) == length - 1
    assert {f"c.{step}" for step in range(length)} <= {each["text"] for each in picture["texts"]}


async def test_steps_that_share_a_block_are_marked_as_steps(run, page_for):
    await run.operator.task_post(chain("c", 200))
    page = await watched(page_for, await operator_url(run) + "&view=graph")

    words = await words_on(page)

    assert "Each column has 32 steps, which need one another. Zoom in to part them." in words
    assert any(each.startswith("steps 1–32") for each in words)  # noqa: RUF001


@pytest.mark.slow
async def test_the_last_of_many_tasks_names_its_root_cause_and_lights_the_way_to_it(new_run, page_for):
    run = await new_run(rate=0)
    last = {"id": "last", "title": "Ship it", "after": [f"c{each}-49" for each in range(20)]}
    await run.operator.task_post([task for each in range(40) for task in chain(f"c{each}", 50)])
    await run.operator.task_post([last])
    worker, dying = await run.agent("w1"), {"c17-9", "c25-3", "c30-30", "c33-0", "c39-48"}
    while claims := await worker.task_claim_many(40):
        for claim in claims:
            await (
                worker.task_fail(claim, "The disk is full.", retry=False)
                if claim.task in dying
                else worker.task_complete(claim)
            )
    page = await watched(page_for, await operator_url(run) + "&view=graph&sel=task:last")
    await catches_up(page, run)

    in_the_way = page.locator("#detail .part", has_text="In the way")
    await expect(in_the_way.locator(".cause")).to_have_text(["c17.9 is dead: The disk is full."])
    await expect(in_the_way).to_contain_text("It waits for 41 unfinished tasks.")
    await expect(in_the_way).to_be_in_viewport(ratio=1)
    await expect(page.locator("#detail .part", has_text="Needs").locator(".row").first).to_contain_text("c17.49")
    assert {each["strength"] for each in (await drawn(page))["tips"]} == {1, 0.3}

    await in_the_way.get_by_role("button", name="c17.9").click()
    await expect(page.locator("#detail h2")).to_have_text("c17.9")
    assert "c17.9" not in await words_on(page)
    for _ in range(4):
        await page.get_by_label("Zoom in").click()
        await drawn(page)
    assert {"c17.8", "c17.9", "c17.10"} <= set(await words_on(page))

    def place(picture, title):
        return next(each for each in picture["texts"] if each["text"] == title)

    before, box = place(await drawn(page), "c17.10"), await page.locator("#stage").bounding_box()
    await page.mouse.move(box["x"] + before["x"], box["y"] + before["y"])
    await page.mouse.down()
    await page.mouse.move(box["x"] + before["x"] - 90, box["y"] + before["y"], steps=3)
    await page.mouse.up()
    assert place(await drawn(page), "c17.10")["x"] == pytest.approx(before["x"] - 90, abs=1)
    await expect(page.locator("#detail h2")).to_have_text("c17.9")
    await page.mouse.click(box["x"] + before["x"] - 90, box["y"] + before["y"])
    await expect(page.locator("#detail h2")).to_have_text("c17.10")
    picture = await drawn(page)
    assert [place(picture, title)["strength"] for title in ("c17.8", "c17.9", "c17.10", "c16.9")] == [0.3, 1, 1, 0.3]

    await page.mouse.wheel(0, 2_000)
    await expect(page.get_by_role("button", name="Fit")).to_be_disabled()

    await drawn(page)
    await page.mouse.click(*(point := (box["x"] + 200, box["y"] + 250)))
    await expect(page.locator("#detail h2")).not_to_have_text("c17.10")
    title = await page.locator("#detail h2").inner_text()
    for _ in range(4):
        await page.mouse.wheel(0, -280)
        await drawn(page)
    assert title in await words_on(page)
    await page.mouse.move(point[0] + 1, point[1])
    await expect(page.locator("#stage")).to_have_attribute("title", re.compile(f"^{title}: "))


async def test_with_nothing_dead_what_is_in_the_way_is_what_is_being_worked_on(run, page_for):
    await run.operator.task_post([*chain("a", 3), {"id": "end", "title": "End", "after": ["a-2", "a-0"]}])
    await (await run.agent("w1")).task_claim()

    page = await watched(page_for, await operator_url(run) + "&view=graph&sel=task:end")

    await expect(page.locator(".cause")).to_have_text(["a.0 is claimed by w1"])
    assert len((await drawn(page))["tips"]) == 4
