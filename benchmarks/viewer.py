"""The page in headless Chromium: first picture, seeks, memory, frame time, and how soon a new record shows."""

import asyncio
import json
import random
import shutil
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack

from playwright.async_api import Browser, Page, async_playwright

from benchmarks.measures import peak_memory_mb, spread
from benchmarks.noop_worker import TEXT
from benchmarks.stack import fill, new_run
from felix_agents import Agent, connect
from felix_broker.local.home import Home

# Each resolves after the frame that shows its result has been drawn.
_DRAWN = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"
_SHOWN = f"""async (offset) => {{
  while (Number(document.documentElement.dataset.offset ?? 0) < offset) await {_DRAWN};
  return [performance.now(), Date.now()];
}}"""
_FIRST_PICTURE = f"""async () => {{
  const {{ dataset }} = document.documentElement;
  while (!dataset.glance && !dataset.offset) await {_DRAWN};
  return performance.now();
}}"""
_SEEK = f"""async (offset) => {{
  const started = performance.now();
  await felix.player.seek(offset);
  do await {_DRAWN}; while (Number(document.documentElement.dataset.offset) !== offset);
  return performance.now() - started;
}}"""
_TURNS_SHOWN = f"""async (count) => {{
  while (document.querySelectorAll(".turn.assistant").length < count) await {_DRAWN};
  return performance.now();
}}"""
_SCROLL = f"""async () => {{
  const [turns, gaps] = [document.getElementById("turns"), []];
  for (let last = performance.now(); gaps.length < 600; last += gaps.at(-1)) {{
    turns.scrollBy(0, -120);
    await {_DRAWN};
    gaps.push(performance.now() - last);
  }}
  return gaps;
}}"""
_TURNS = 500


async def measure(home: Home) -> AsyncIterator[str]:
    async with (
        async_playwright() as playwright,
        await playwright.chromium.launch(executable_path=shutil.which("chromium")) as browser,
    ):
        async with new_run(home, "live") as operator:
            async for line in _live(browser, home, operator):
                yield line
        async with new_run(home, "talk") as operator:
            async for line in _conversation(browser, home, operator):
                yield line
        for records in (100_000, 1_000_000):
            async with new_run(home, f"records-{records}") as operator:
                await fill(operator, records)
                async for line in _scrub(browser, home, operator):
                    yield line


async def _open(browser: Browser, home: Home, operator: Agent, name: str, fields: str = "") -> Page:
    running, token = home.running(), (await operator.agent_add(name, "viewer"))["token"]
    assert running is not None
    page = await browser.new_page(viewport={"width": 1440, "height": 900})
    await page.goto(f"{running.http_url}/#run={operator.identity.run}&token={token}{fields}", wait_until="commit")
    return page


async def _scrub(browser: Browser, home: Home, operator: Agent) -> AsyncIterator[str]:
    head, dice = (await operator.run_show())["offset"], random.Random(1)
    for viewer in ("first", "second"):
        page = await _open(browser, home, operator, viewer)
        first_ms, (whole_ms, _) = await page.evaluate(_FIRST_PICTURE), await page.evaluate(_SHOWN, head)
        yield f"{head:,} records, {viewer} viewer: first picture at {first_ms:,.0f} ms, timeline at {whole_ms:,.0f} ms"
        if viewer == "first":
            await page.close()
    yield f"    seeks: {spread([await page.evaluate(_SEEK, dice.randint(1, head)) for _ in range(100)])}"
    processes = await (await browser.new_browser_cdp_session()).send("SystemInfo.getProcessInfo")
    peaks = [peak_memory_mb(each["id"]) for each in processes["processInfo"] if each["type"] == "renderer"]
    yield f"    the page's process peaked at {max(peaks):.0f} MB"
    await page.close()


async def _conversation(browser: Browser, home: Home, operator: Agent) -> AsyncIterator[str]:
    """Each turn thinks, replies, and edits a file or reads one of 6 KB."""
    await operator.task_post([{"id": "long", "title": "A long job"}])
    added, words = await operator.agent_add("w", "worker"), "Some words that a model might say. " * 12
    async with connect(added["token"]) as worker, connect(added["runtime_token"]) as runtime:
        claim = await worker.task_claim()
        for turn in range(_TURNS):
            code = "".join(f"    total_{turn} += prices[{line}]\n" for line in range(200))
            edit = {"path": "a.py", "old": code[:300], "new": code[:300].replace("+=", "-=")}
            tool, arguments, result = ("read", {"path": "a.py"}, code) if turn % 2 else ("edit", edit, "Wrote a.py.")
            parts: list[object] = [{"part_kind": kind, "content": words} for kind in ("thinking", "text")]
            parts.append({"part_kind": "tool-call", "tool_name": tool, "args": arguments, "tool_call_id": f"c{turn}"})
            reservation, response = (
                await runtime.spend_reserve(task="long"),
                json.dumps([{"kind": "response", "parts": parts}]),
            )
            await runtime.model_call_log(reservation.id, "m", prompt="[]", response=response, claim=claim, microusd=0)
            await runtime.tool_call_log(
                tool, arguments=json.dumps(arguments), result=result, claim=claim, call=f"c{turn}"
            )
        page = await _open(browser, home, operator, "reader", "&conversation=long")
        yield f"a conversation of {_TURNS} turns is whole after {await page.evaluate(_TURNS_SHOWN, _TURNS):,.0f} ms"
        yield f"    from frame to frame while it is scrolled: {spread(await page.evaluate(_SCROLL))}"
        head, dice = (await operator.run_show())["offset"], random.Random(1)
        yield f"    steps of the playhead: {spread([await page.evaluate(_SEEK, head - step) for step in range(100)])}"
        yield f"    seeks: {spread([await page.evaluate(_SEEK, dice.randint(1, head)) for _ in range(100)])}"
        await page.close()


async def _live(browser: Browser, home: Home, operator: Agent) -> AsyncIterator[str]:
    page, delays_ms = await _open(browser, home, operator, "watcher"), list[float]()
    await page.evaluate(_SHOWN, 1)
    for n in range(50):
        await asyncio.sleep(0.1)
        shown = asyncio.create_task(page.evaluate(_SHOWN, (await operator.run_show())["offset"] + 1))
        await asyncio.sleep(0.02)
        sent_ms = time.time() * 1000
        await operator.board_put(f"shared/{n}", "x")
        delays_ms.append((await shown)[1] - sent_ms)
    yield f"from sending a command to its record on screen: {spread(delays_ms)}"

    async def work(agent: Agent) -> None:
        while claim := await agent.task_claim():
            await asyncio.sleep(random.uniform(0.2, 0.8))
            await agent.task_complete(claim, TEXT)

    async with AsyncExitStack() as parts:
        tokens = [(await operator.agent_add(f"w{n}", "worker"))["token"] for n in range(100)]
        workers = [await parts.enter_async_context(connect(token)) for token in tokens]
        await operator.task_post([{"title": f"Task {n}", "body": TEXT} for n in range(2_000)])
        await browser.start_tracing(page=page, categories=["devtools.timeline"])
        await asyncio.gather(*map(work, workers))
        events = json.loads(await browser.stop_tracing())["traceEvents"]
    frames = [event for event in events if event["name"] == "FireAnimationFrame" and "tdur" in event]
    for clock, field in (("on the processor", "tdur"), ("by the wall clock", "dur")):
        yield f"100 workers, script time of {len(frames)} frames {clock}: {spread([e[field] / 1000 for e in frames])}"
    await page.close()
